// Exact k nearest neighbours.
//
// Neighbours are ranked by (d², index), where d² is summed in axis order in T, with no fused
// multiply-add and with subnormals kept, so every method and device gives the same indices.
// A point with a NaN or infinite coordinate is no neighbour and has none. A missing neighbour
// has index -1 and distance +inf.
#ifndef CC_KERNELS_KNN_KNN_H_
#define CC_KERNELS_KNN_KNN_H_

#include <cmath>
#include <limits>

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

enum class KnnMethod { kAuto, kTree, kBrute };

// Stands for -1 during a search: it loses every tie, and no point has it.
constexpr int32_t kMissing = std::numeric_limits<int32_t>::max();

// A batch of clouds, one after another: equal ones, or packed ones of any sizes.
template <typename T>
struct Clouds {
  constexpr int64_t Begin(int64_t cloud) const { return splits ? splits[cloud] : cloud * size; }
  constexpr int64_t Size(int64_t cloud) const { return Begin(cloud + 1) - Begin(cloud); }
  constexpr int64_t total() const { return Begin(count); }
  // Indices into packed clouds count from the start of the whole array.
  constexpr int64_t FirstIndex(int64_t cloud) const { return splits ? splits[cloud] : 0; }
  int64_t LargestSize() const {
    int64_t largest = splits ? 0 : size;
    for (int64_t i = 0; splits && i < count; ++i) largest = std::max(largest, Size(i));
    return largest;
  }

  const T* coordinates;  // [total, dims]
  int64_t count;
  int64_t size;           // of each cloud, unless packed
  const int64_t* splits;  // if packed, [count + 1], checked and in host memory; else null
};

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

// The gradient of the distances. It is 0 where a distance is 0 or infinite.
template <typename T>
struct KnnGradArgs {
  const T* points;   // [batch, neighbors.sources, dims]
  const T* queries;  // [batch, neighbors.rows, dims]
  int64_t dims;
  Lists neighbors;     // what Knn returned
  Lists slots;         // for each point, where in its cloud's `neighbors` it stands
  const T* distances;  // [batch, neighbors.rows, k]
  const T* distances_grad;
  T* points_grad;
  T* queries_grad;
};
FLEXOPS_DECLARE_FUNCTOR(KnnGrad);

// The largest d² whose rounded square root is at most `radius`.
template <typename T>
T SquaredRadius(T radius) {
  const ScopedFlushSubnormals exact(false);
  T squared = radius * radius;
  while (squared > 0 && std::sqrt(squared) > radius) squared = std::nextafter(squared, T{0});
  while (squared < kInfinity<T> && std::sqrt(std::nextafter(squared, kInfinity<T>)) <= radius) {
    squared = std::nextafter(squared, kInfinity<T>);
  }
  return squared;
}

}  // namespace flexops

#endif  // CC_KERNELS_KNN_KNN_H_
