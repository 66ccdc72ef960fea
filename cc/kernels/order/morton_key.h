// A point's place on the Morton curve through its cloud's bounding cube, for both devices.
#ifndef CC_KERNELS_ORDER_MORTON_KEY_H_
#define CC_KERNELS_ORDER_MORTON_KEY_H_

#include <cmath>

#include "cc/kernels/common/types.h"

namespace flexops {

constexpr int kMortonKeyBits = 49;  // 16 for each axis, and one that marks a point as not finite

template <typename T>
FLEXOPS_HOST_DEVICE bool IsFinitePoint(const T* point) {
  return std::isfinite(point[0]) && std::isfinite(point[1]) && std::isfinite(point[2]);
}

// The box around the finite points that were added.
template <typename T>
struct Bounds {
  FLEXOPS_HOST_DEVICE void Add(const T* point) {
    if (IsFinitePoint(point)) Add(point, point);
  }
  FLEXOPS_HOST_DEVICE void Add(const T* lows, const T* highs) {
    for (int axis = 0; axis < 3; ++axis) {
      low[axis] = lows[axis] < low[axis] ? lows[axis] : low[axis];
      high[axis] = highs[axis] > high[axis] ? highs[axis] : high[axis];
    }
  }

  // Halved, a difference cannot overflow.
  FLEXOPS_HOST_DEVICE T HalfOffset(const T* point, int axis) const {
    return point[axis] / 2 - low[axis] / 2;
  }
  FLEXOPS_HOST_DEVICE T HalfEdge() const {
    T longest = 0;
    for (int axis = 0; axis < 3; ++axis) {
      longest = HalfOffset(high, axis) > longest ? HalfOffset(high, axis) : longest;
    }
    return longest;
  }

  T low[3] = {kInfinity<T>, kInfinity<T>, kInfinity<T>};
  T high[3] = {-kInfinity<T>, -kInfinity<T>, -kInfinity<T>};
};

// Each step moves half of every run of bits up, until two zeros follow each of the 16 bits.
constexpr uint64_t SpreadBits(uint64_t bits) {
  bits = (bits | bits << 16) & 0x0000FF0000FF;
  bits = (bits | bits << 8) & 0x00F00F00F00F;
  bits = (bits | bits << 4) & 0x0C30C30C30C3;
  return (bits | bits << 2) & 0x249249249249;
}

// `half_edge` is that of the bounds.
template <typename T>
FLEXOPS_HOST_DEVICE uint64_t MortonKey(const T* point, const Bounds<T>& bounds, T half_edge) {
  if (!IsFinitePoint(point)) return uint64_t{1} << (kMortonKeyBits - 1);
  if (half_edge == 0) return 0;
  const auto spread = [&](int axis) {
    return SpreadBits(static_cast<int32_t>(bounds.HalfOffset(point, axis) / half_edge * 0xFFFF));
  };
  return spread(0) << 2 | spread(1) << 1 | spread(2);
}

}  // namespace flexops

#endif  // CC_KERNELS_ORDER_MORTON_KEY_H_
