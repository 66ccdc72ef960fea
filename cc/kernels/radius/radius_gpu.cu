// One walk through the trees counts each query's neighbours, a second stores them, and then the
// rows are sorted.
#include "cc/kernels/cumsum/cumsum.h"
#include "cc/kernels/radius/radius.h"
#include "cc/kernels/radius/sort_rows.cuh"
#include "cc/kernels/spatial/walk.cuh"

namespace flexops {
namespace {

// What a query wants. `Ball{}` is closed: nothing ranks before it.
template <typename T>
struct Ball {
  FLEXOPS_DEVICE Candidate<T> worst() const { return {squared_radius, index_limit}; }
  FLEXOPS_DEVICE bool closed() const { return index_limit == 0; }

  T squared_radius;
  int32_t index_limit;
};

template <typename T>
struct Radii {
  FLEXOPS_DEVICE Ball<T> Around(const Query& query) const {
    const T radius = values[per_query ? query.row : 0];
    return radius >= 0 ? Ball<T>{LargestSquareWithin(radius), kMissing} : Ball<T>{};
  }

  const T* values;
  bool per_query;
};

// What the host waits for. Integer atomics give the same totals in any order.
struct Totals {
  unsigned long long reported;  // edges, by the queries that have many
  int64_t edges;
  int longest;
  int bad_query = INT32_MAX;  // the first whose radius is negative or NaN
  double bad_radius;
};

template <typename T>
struct CountSearch {
  static constexpr int kResidentBlocks = 24 / sizeof(T);
  static constexpr int kReportEvery = 4096;

  struct Collector : Ball<T> {
    template <typename At>
    FLEXOPS_DEVICE void Take(uint32_t close, At) {
      if (this->closed()) return;
      const int before = count;
      count += __popc(close);
      if (count / kReportEvery == before / kReportEvery) return;
      // The result will be refused once this many have been counted, so the rest need not be.
      if (atomicAdd(&search.totals->reported, kReportEvery) > search.max_edges) {
        static_cast<Ball<T>&>(*this) = {};
      }
    }

    const CountSearch& search;
    int count = 0;
  };

  FLEXOPS_DEVICE Collector Start(const Query& query) const { return {radii.Around(query), *this}; }

  FLEXOPS_DEVICE void Finish(Collector& collector, const Query& query) const {
    if (query.present) counts[query.row] = collector.count;
    if (collector.count > kRun) atomicMax(&totals->longest, collector.count);
  }

  Radii<T> radii;
  uint64_t max_edges;
  uint64_t* counts;
  Totals* totals;
};

template <typename T>
struct StoreSearch {
  static constexpr int kResidentBlocks = 24 / sizeof(T);

  struct Collector : Ball<T> {
    template <typename At>
    FLEXOPS_DEVICE void Take(uint32_t close, At at) {
      if (this->closed()) return;
      for (; close != 0; close &= close - 1) {
        const Candidate<T> found = at(__ffs(close) - 1);
        *next.distances++ = found.squared;
        *next.indices++ = TieRank(found.index, found.index == self);
      }
    }

    Edges<T> next;
    int32_t self;
  };

  FLEXOPS_DEVICE Collector Start(const Query& query) const {
    const int64_t first = splits[query.row];
    return {radii.Around(query),
            {edges.indices + first, edges.distances + first},
            self_query ? query.index : -1};
  }

  FLEXOPS_DEVICE void Finish(Collector&, const Query&) const {}

  Radii<T> radii;
  bool self_query;
  const int64_t* splits;
  Edges<T> edges;
};

struct StartTotals {
  FLEXOPS_DEVICE void operator()(int64_t) const { *totals = {}, *after_last_count = 0; }

  Totals* totals;
  uint64_t* after_last_count;
};

template <typename T>
struct CheckRadius {
  FLEXOPS_DEVICE void operator()(int64_t query) const {
    if (!(radii[query] >= 0)) atomicMin(&totals->bad_query, static_cast<int>(query));
  }

  Totals* totals;
  const T* radii;
};

template <typename T>
struct FinishTotals {
  FLEXOPS_DEVICE void operator()(int64_t) const {
    totals->edges = *last_split;
    if (totals->bad_query != INT32_MAX) totals->bad_radius = radii[totals->bad_query];
  }

  Totals* totals;
  const T* radii;
  const int64_t* last_split;
};

// Writes the splits, and waits for the totals.
template <typename T>
Status CountEdges(const Gpu& gpu, const RadiusSearchArgs<T>& args, const SortedSearch<T>& sorted,
                  Totals& totals) {
  const int64_t rows = args.queries.total();
  const CountSearch<T> search = {{args.radii, args.radius_per_query},
                                 static_cast<uint64_t>(args.max_edges),
                                 gpu.Allocate<uint64_t>(rows + 1),
                                 gpu.Allocate<Totals>(1)};
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, 1, StartTotals{search.totals, search.counts + rows}));
  FLEXOPS_RETURN_IF_ERROR(
      ForEach(gpu, args.radius_per_query ? rows : 1, CheckRadius<T>{search.totals, args.radii}));
  FLEXOPS_RETURN_IF_ERROR(WalkTrees(gpu, sorted, search));
  FLEXOPS_RETURN_IF_ERROR(Cumsum<Gpu, uint64_t>()(gpu, {{1, rows + 1},
                                                        1,
                                                        /*exclusive=*/true,
                                                        false,
                                                        search.counts,
                                                        reinterpret_cast<uint64_t*>(args.splits)}));
  FLEXOPS_RETURN_IF_ERROR(
      ForEach(gpu, 1, FinishTotals<T>{search.totals, args.radii, args.splits + rows}));
  FLEXOPS_RETURN_IF_ERROR(CudaStatus(cudaMemcpyAsync(&totals, search.totals, sizeof(totals),
                                                     cudaMemcpyDeviceToHost, StreamOf(gpu))));
  return CudaStatus(cudaStreamSynchronize(StreamOf(gpu)));
}

template <typename T>
Status SearchRadius(const Gpu& gpu, const RadiusSearchArgs<T>& args) {
  // A PointKey has 31 bits for its cloud.
  if (args.points.count > INT32_MAX) {
    return InvalidArgument("a GPU searches fewer than 2^31 clouds, got ", args.points.count);
  }
  SortedSearch<T> sorted;
  FLEXOPS_RETURN_IF_ERROR(
      SortForSearch(gpu, args.points, args.queries, args.self_query, args.dims, sorted));
  Totals totals = {};
  FLEXOPS_RETURN_IF_ERROR(CountEdges(gpu, args, sorted, totals));
  if (totals.bad_query != INT32_MAX) return BadRadius<T>(args, totals.bad_query, totals.bad_radius);
  const Edges<T> result = args.allocate(totals.edges);
  if (totals.edges == 0) return {};
  return SortRows(
      gpu, args.queries.total(), args.splits, totals.edges, totals.longest, result,
      [&](Edges<T> unsorted) {
        return WalkTrees(
            gpu, sorted,
            StoreSearch<T>{
                {args.radii, args.radius_per_query}, args.self_query, args.splits, unsorted});
      });
}

}  // namespace

FLEXOPS_DEFINE_POSITION_FUNCTORS(RadiusSearch, Gpu, SearchRadius)

}  // namespace flexops
