// 64-bit keys that never contradict MortonOrder, so that a radix sort does nearly all of its work.
//
// A key is built like a floating-point number. After the point's group and the signs of its
// coordinates, it says at which digit the point departs from a pivot in its cloud, and to which
// side. The interleaved digits from there on fill the rest. So keys are fine near the pivot and
// coarse far from it, and an outlier takes no precision from the other points.
#ifndef CC_KERNELS_SPATIAL_MORTON_KEY_CUH_
#define CC_KERNELS_SPATIAL_MORTON_KEY_CUH_

#include "cc/kernels/spatial/distance.cuh"

namespace flexops {

// Any point would give the right order. The middle one is seldom a placeholder, and the halving
// gets past padding at the end. Null if none of those tried is finite.
template <typename T>
FLEXOPS_DEVICE const T* PivotOf(const T* cloud, int64_t size, int64_t dims) {
  for (int64_t i = size / 2;; i /= 2) {
    if (IsReal(cloud + i * dims, dims)) return cloud + i * dims;
    if (i == 0) return nullptr;
  }
}

// The binary digits of |value| from `level` down, as HighestDifference counts levels, from the top
// bit on. No digit above `level` is kept.
template <typename T>
FLEXOPS_DEVICE uint64_t DigitsFrom(int level, T value) {
  constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  const uint64_t bits = BitsOf(std::abs(value));
  const int exponent = Max<int>(bits >> kMantissa, 1);
  const uint64_t significand = bits - (static_cast<uint64_t>(exponent - 1) << kMantissa);
  const int shift = 63 - (level - exponent);
  if (shift <= -64 || shift >= 64) return 0;
  return shift >= 0 ? significand << shift : significand >> -shift;
}

// The key of a finite point, from the top bit on and without its group. There are few enough bits
// that the axes after the 64th play no part.
template <typename T>
FLEXOPS_DEVICE uint64_t MortonKey(const T* point, const T* pivot, int64_t dims) {
  constexpr int kLevelBits = sizeof(T) == 4 ? 10 : 13;  // for up to 277 or 2,098, and a sign
  const int axes = Min<int64_t>(dims, 64);
  uint64_t key = 0;
  int level = -1, departure = 0;
  for (int axis = 0; axis < axes; ++axis) {
    const bool negative = point[axis] < 0;
    key |= uint64_t{!negative} << (63 - axis);
    // Signs have been told apart already, so on the other side of 0 the pivot is 0.
    const T from = pivot && (pivot[axis] < 0) == negative ? pivot[axis] : 0;
    const int difference = HighestDifference(std::abs(point[axis]), std::abs(from));
    if (difference > level) departure = point[axis] < from ? -difference : difference;
    level = Max(level, difference);
  }
  const int free_bits = 64 - axes - kLevelBits;
  if (free_bits < 0) return key;
  key |= static_cast<uint64_t>(departure + (1 << (kLevelBits - 1))) << free_bits;
  for (int axis = 0; axis < axes; ++axis) {
    uint64_t digits = DigitsFrom(level, point[axis]);
    if (point[axis] < 0) digits = ~digits;
    for (int bit = free_bits - 1 - axis; bit >= 0; bit -= axes, digits <<= 1) {
      key |= digits >> 63 << bit;
    }
  }
  return key;
}

}  // namespace flexops

#endif  // CC_KERNELS_SPATIAL_MORTON_KEY_CUH_
