#include <optional>
#include <vector>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/knn/knn.h"
#include "cc/kernels/knn/prefilter_simd.h"
#include "cc/kernels/knn/search_simd.h"
#include "cc/kernels/spatial/forest_simd.h"

FLEXOPS_SIMD_BEGIN
namespace {

constexpr int64_t kQueriesPerTask = 256;

// A tree prunes once a cloud has many more points than a cell has corners, and repays its
// construction once there are enough queries.
template <typename T>
bool UseTree(const KnnArgs<T>& args) {
  constexpr int64_t kMinQueries = 64;
  if (args.method != KnnMethod::kAuto) return args.method == KnnMethod::kTree;
  return args.queries.LargestSize() >= kMinQueries && args.dims < 24 &&
         args.points.LargestSize() >= int64_t{16} << args.dims;
}

template <typename T>
void WriteNoNeighbors(const KnnArgs<T>& args, int64_t row) {
  std::fill_n(args.indices + row * args.k, args.k, -1);
  std::fill_n(args.distances + row * args.k, args.k, kInfinity<T>);
}

// One cloud's share of the work: a range of its query records, and of its output rows.
struct Task {
  int64_t cloud, first;
};

template <typename T, int kDims>
void Search(const Cpu& cpu, const KnnArgs<T>& args) {
  using Group = QueryGroup<T, kDims>;
  const bool use_tree = UseTree(args);
  Forest<T, kDims> points(cpu, args.points, args.dims);
  std::optional<Forest<T, kDims>> other_queries;
  if (!args.self_query) other_queries.emplace(cpu, args.queries, args.dims);
  const Forest<T, kDims>& queries = other_queries ? *other_queries : points;
  std::optional<WideForest<T, kDims>> trees;
  if (use_tree) {
    points.Order(cpu);
    trees.emplace(cpu, points, args.points.count);
    // Queries that share a vector should be close, so they get a tree's order too.
    if (other_queries) other_queries->Order(cpu);
  }

  constexpr int kGroups = kDims ? 1 : Prefilter<T>::kGroups;
  const int64_t per_task = use_tree ? kQueriesPerTask : kGroups * kLanes<T>;
  std::vector<Task> tasks;
  for (int64_t cloud = 0; cloud < args.queries.count; ++cloud) {
    for (int64_t first = 0; first < args.queries.Size(cloud); first += per_task) {
      tasks.push_back({cloud, first});
    }
  }

  const int64_t largest_k = std::min(args.k, args.points.LargestSize());
  std::optional<Prefilter<T>> prefilter;
  if constexpr (kDims == 0) {
    // It keeps several rows for each cloud, so masses of empty ones would take gigabytes.
    const bool mostly_empty = args.points.count > args.points.total();
    if (!use_tree && !mostly_empty && Prefilter<T>::Pays(args.dims, largest_k)) {
      prefilter.emplace(cpu, points, args, tasks.size());
    }
  }
  const int64_t group_bytes = Group::Bytes(args.dims, largest_k);
  const auto scratch = cpu.AllocatePerWorker<char>(tasks.size(), kGroups * group_bytes);
  const T squared_radius = SquaredRadius(args.radius);

  cpu.ParallelFor(tasks.size(), [&](int64_t task, int worker) {
    const auto [cloud, first] = tasks[task];
    const auto &root = points.Root(cloud), &query_root = queries.Root(cloud);
    const int64_t size = args.queries.Size(cloud), k = std::min(largest_k, root.count);
    if (k == 0 || query_root.count < size) {
      for (int64_t i = first; i < std::min(size, first + per_task); ++i) {
        const int64_t row = query_root.begin + i;
        const T* const query = args.queries.coordinates + row * args.dims;
        const bool real =
            std::all_of(query, query + args.dims, [](T x) { return std::isfinite(x); });
        if (k == 0 || !real) WriteNoNeighbors(args, row);
      }
    }
    if (k == 0) return;

    const int64_t first_row = query_root.begin - args.queries.FirstIndex(cloud);
    const int64_t end = std::min(query_root.count, first + per_task);
    const auto tree = trees ? trees->TreeOf(cloud) : typename WideForest<T, kDims>::Tree();
    Group groups[kGroups];
    for (int64_t next = first; next < end;) {
      int count = 0;
      for (; count < kGroups && next < end; ++count, next += kLanes<T>) {
        groups[count].Start(args, queries.Record(query_root.begin + next),
                            std::min<int64_t>(end - next, kLanes<T>), first_row, k, squared_radius,
                            scratch[worker] + count * group_bytes);
      }
      if constexpr (kDims == 0) {
        if (prefilter) prefilter->Scan(cloud, groups, count, k, worker);
      }
      for (int g = 0; g < count; ++g) {
        if (use_tree) {
          groups[g].Walk(tree, args.self_query);
        } else if (!prefilter) {
          groups[g].Scan(points.Record(root.begin), root.count);
        }
        groups[g].Finish(args);
      }
    }
  });
}

template <typename T>
Status FindNeighbors(const Cpu& cpu, const KnnArgs<T>& args) {
  if (args.queries.total() == 0) return {};
  const ScopedFlushSubnormals exact(false);
  if (args.dims <= 3) {
    Search<T, 3>(cpu, args);
  } else {
    Search<T, 0>(cpu, args);
  }
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(Knn, ThisCpu, HWY_NAMESPACE::FindNeighbors)
}  // namespace flexops
