// Batches of clouds, as search, sampling and voxels take them.
#ifndef CC_KERNELS_SPATIAL_CLOUDS_H_
#define CC_KERNELS_SPATIAL_CLOUDS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "cc/kernels/common/cpu.h"
#include "cc/kernels/common/types.h"

namespace flexops {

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

// The largest d² whose rounded square root is at most `radius`. Subnormals must not be flushed.
template <typename T>
FLEXOPS_HOST_DEVICE T LargestSquareWithin(T radius) {
  T squared = radius * radius;
  while (squared > 0 && std::sqrt(squared) > radius) squared = std::nextafter(squared, T{0});
  while (squared < kInfinity<T> && std::sqrt(std::nextafter(squared, kInfinity<T>)) <= radius) {
    squared = std::nextafter(squared, kInfinity<T>);
  }
  return squared;
}

// The same on any CPU thread.
template <typename T>
T SquaredRadius(T radius) {
  const ScopedFlushSubnormals exact(false);
  return LargestSquareWithin(radius);
}

}  // namespace flexops

#endif  // CC_KERNELS_SPATIAL_CLOUDS_H_
