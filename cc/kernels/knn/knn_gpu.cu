#include "cc/kernels/knn/brute.cuh"
#include "cc/kernels/knn/knn.h"
#include "cc/kernels/spatial/walk.cuh"

namespace flexops {
namespace {

template <typename T, int kSlots>
struct NearestSearch {
  // As many as leave room for the list of the best in registers.
  static constexpr int kResidentBlocks = (kSlots > 16 ? 3 : 4) / (sizeof(T) / 4);

  struct Collector : Best<T, kSlots> {
    // Each lane inserts only its own candidates, in step with the others.
    template <typename At>
    FLEXOPS_DEVICE void Take(uint32_t close, At at) {
      for (; close != 0; close &= close - 1) this->Offer(at(__ffs(close) - 1));
    }
  };

  FLEXOPS_DEVICE Collector Start(const Query& query) const {
    return {{{results, query.present, query.row}, results.squared_radius, query.points}};
  }

  FLEXOPS_DEVICE void Finish(Collector& best, const Query& query) const {
    const ResultRow<T> row(results, query.present, query.row);
    best.Finish(row);
    if (query.active && results.self_query) row.PutFirst(query.index);
  }

  Results<T> results;
};

template <typename T>
Status SearchTrees(const Gpu& gpu, const KnnArgs<T>& args, const Results<T>& results) {
  SortedSearch<T> sorted;
  FLEXOPS_RETURN_IF_ERROR(
      SortForSearch(gpu, args.points, args.queries, args.self_query, args.dims, sorted));
  return WithSlots(args.k, [&](auto slots) {
    return WalkTrees(gpu, sorted, NearestSearch<T, decltype(slots)::value>{results});
  });
}

// Building a tree takes a few dozen launches, and it prunes only once a cloud has many more
// points than a cell has corners.
template <typename T>
bool UseTree(const KnnArgs<T>& args) {
  constexpr int64_t kMinPoints = 4096;
  if (args.method != KnnMethod::kAuto) return args.method == KnnMethod::kTree;
  return args.dims < 24 && args.points.LargestSize() >= Max(kMinPoints, int64_t{256} << args.dims);
}

template <typename T>
Status FindNeighbors(const Gpu& gpu, const KnnArgs<T>& args) {
  if (args.queries.total() == 0) return {};
  const Results<T> results = {args.k, SquaredRadius(args.radius), args.self_query, args.indices,
                              args.distances};
  // A PointKey has 31 bits for its cloud.
  if (UseTree(args) && args.points.count <= INT32_MAX) return SearchTrees(gpu, args, results);
  return SearchByBruteForce(gpu, args, results);
}

}  // namespace

FLEXOPS_DEFINE_POSITION_FUNCTORS(Knn, Gpu, FindNeighbors)

}  // namespace flexops
