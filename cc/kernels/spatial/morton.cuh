// Morton order on floating-point coordinates themselves. With no grid to quantise to, neither a
// far outlier nor map coordinates can crowd the points into a few cells.
#ifndef CC_KERNELS_SPATIAL_MORTON_CUH_
#define CC_KERNELS_SPATIAL_MORTON_CUH_

#include "cc/kernels/spatial/runs.cuh"

namespace flexops {

FLEXOPS_DEVICE uint32_t BitsOf(float value) { return __float_as_uint(value); }
FLEXOPS_DEVICE uint64_t BitsOf(double value) { return __double_as_longlong(value); }

// Rises with the highest binary digit in which two finite numbers differ; -1 if they are equal.
template <typename T>
FLEXOPS_DEVICE int HighestDifference(T a, T b) {
  constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  if (a == b) return -1;
  if ((a < 0) != (b < 0)) return INT32_MAX;
  const auto x = BitsOf(a) << 1 >> 1, y = BitsOf(b) << 1 >> 1;
  const int exponent = Max(x, y) >> kMantissa;
  return Max(exponent, 1) + Min(63 - __clzll(x ^ y), int{kMantissa});
}

// Negative, 0 or positive as the point `a` comes before, with or after `b`.
template <typename T>
FLEXOPS_DEVICE int CompareMorton(const T* a, const T* b, int64_t dims) {
  int highest = -1, order = 0;
  for (int64_t axis = 0; axis < dims; ++axis) {
    const int difference = HighestDifference(a[axis], b[axis]);
    if (difference > highest) order = a[axis] < b[axis] ? -1 : 1;
    highest = Max(highest, difference);
  }
  return order;
}

// A point of a batch, as it is sorted.
struct alignas(8) PointKey {
  FLEXOPS_DEVICE int64_t cloud() const { return group >> 1; }
  FLEXOPS_DEVICE bool real() const { return (group & 1) == 0; }

  uint32_t group;  // twice the cloud, plus 1 unless the point is finite
  int32_t index;   // as the ops return it
};

// By cloud; then finite points in Morton order, before the others; then by index.
template <typename T>
struct MortonOrder {
  FLEXOPS_DEVICE const T* Point(PointKey key) const {
    return coordinates + (key.cloud() * cloud_stride + key.index) * dims;
  }

  FLEXOPS_DEVICE bool operator()(PointKey a, PointKey b) const {
    if (a.group != b.group) return a.group < b.group;
    const int order = a.real() ? CompareMorton(Point(a), Point(b), dims) : 0;
    return order != 0 ? order < 0 : a.index < b.index;
  }

  const T* coordinates;
  int64_t dims;
  int64_t cloud_stride;  // in points; 0 for packed clouds, whose indices count through the batch
};

// Fills `sorted` with every point of the clouds, of which `leaves` are the runs.
template <typename T>
Status SortPoints(const Gpu& gpu, const Clouds<T>& clouds, const Runs<T, kWarp>& leaves,
                  MortonOrder<T> order, PointKey* sorted);

}  // namespace flexops

#endif  // CC_KERNELS_SPATIAL_MORTON_CUH_
