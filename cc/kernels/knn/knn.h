// Exact k nearest neighbours.
//
// Neighbours are ranked by (d², index), where d² is summed in axis order in T, with no fused
// multiply-add and with subnormals kept, so every method and device gives the same indices.
// A point with a NaN or infinite coordinate is no neighbour and has none. A missing neighbour
// has index -1 and distance +inf.
#ifndef CC_KERNELS_KNN_KNN_H_
#define CC_KERNELS_KNN_KNN_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"
#include "cc/kernels/spatial/clouds.h"

namespace flexops {

enum class KnnMethod { kAuto, kTree, kBrute };

template <typename T>
struct KnnArgs {
  Clouds<T> points, queries;
  bool self_query;  // `queries` is `points`, and each point is its own first neighbour
  int64_t dims, k;
  T radius;  // the largest distance returned
  KnnMethod method;
  int32_t* indices;  // [queries.total, k]
  T* distances;      // [queries.total, k], Euclidean
};
FLEXOPS_DECLARE_FUNCTOR(Knn);

// The gradient of the distances. It is 0 where a distance is 0 or infinite. `neighbors` may be
// ragged if the batch is 1; an entry that lies in none of its lists then adds nothing.
template <typename T>
struct KnnGradArgs {
  const T* points;   // [batch, neighbors.sources, dims]
  const T* queries;  // [batch, neighbors.rows, dims]
  int64_t dims;
  Lists neighbors;     // what a search returned
  Lists slots;         // for each point, where in its cloud's `neighbors` it stands
  const T* distances;  // [neighbors.size]
  const T* distances_grad;
  T* points_grad;
  T* queries_grad;
};
FLEXOPS_DECLARE_FUNCTOR(KnnGrad);

}  // namespace flexops

#endif  // CC_KERNELS_KNN_KNN_H_
