#include "cc/kernels/knn/brute.cuh"
#include "cc/kernels/knn/knn.h"
#include "cc/kernels/knn/walk.cuh"

namespace flexops {
namespace {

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
