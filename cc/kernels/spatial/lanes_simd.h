// Squared distances from one point in each lane of a vector, as every search computes them.
#ifndef CC_KERNELS_SPATIAL_LANES_SIMD_H_
#define CC_KERNELS_SPATIAL_LANES_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/spatial/forest_simd.h"

FLEXOPS_SIMD_BEGIN

template <typename T, int kDims>
class PointLanes {
 public:
  // `axes` is [dims, lanes]. Where the number of axes is known, they move into registers.
  HWY_INLINE PointLanes(RecordLayout<T, kDims> layout, const T* axes)
      : layout_(layout), axes_(axes) {
    FLEXOPS_UNROLL
    for (int axis = 0; axis < kDims; ++axis) held_[axis] = Load(axis);
  }

  // The point's coordinates are `step` values apart.
  HWY_INLINE Vec<T> SquaredTo(const T* point, int64_t step = 1) const {
    return SumSquares([&](int64_t axis) FLEXOPS_INLINE_LAMBDA {
      return hn::Sub(hn::Set(Tag<T>(), point[axis * step]), Axis(axis));
    });
  }

  // Rounding is monotonic, so this is at most the computed d² of any point in the box.
  HWY_INLINE Vec<T> SquaredToBox(const T* low, const T* high, int64_t step) const {
    return SumSquares([&](int64_t axis) FLEXOPS_INLINE_LAMBDA {
      const auto raised = hn::Max(Axis(axis), Low(low, axis * step));
      return hn::Sub(hn::Min(raised, Low(high, axis * step)), Axis(axis));
    });
  }
  HWY_INLINE Vec<T> SquaredToBox(const T* box) const {
    return SquaredToBox(box, box + layout_.stride(), 1);
  }

  // And this is at least that.
  HWY_INLINE Vec<T> SquaredToFarthestCorner(const T* box) const {
    return SumSquares([&](int64_t axis) FLEXOPS_INLINE_LAMBDA {
      return hn::Max(hn::Sub(Axis(axis), Low(box, axis)), hn::Sub(High(box, axis), Axis(axis)));
    });
  }

 private:
  HWY_INLINE Vec<T> Load(int64_t axis) const {
    return hn::Load(Tag<T>(), axes_ + axis * kLanes<T>);
  }
  HWY_INLINE Vec<T> Axis(int64_t axis) const { return kDims ? held_[axis] : Load(axis); }
  HWY_INLINE Vec<T> Low(const T* box, int64_t axis) const { return hn::Set(Tag<T>(), box[axis]); }
  HWY_INLINE Vec<T> High(const T* box, int64_t axis) const {
    return Low(box + layout_.stride(), axis);
  }

  template <typename Offset>
  HWY_INLINE Vec<T> SumSquares(Offset&& offset) const {
    const auto first = offset(0);
    auto sum = hn::Mul(first, first);
    const int64_t dims = layout_.dims();
#pragma GCC unroll 2
    for (int64_t axis = 1; axis < dims; ++axis) {
      const auto next = offset(axis);
      sum = hn::Add(sum, hn::Mul(next, next));
    }
    return sum;
  }

  RecordLayout<T, kDims> layout_;
  const T* axes_;
  Vec<T> held_[std::max(kDims, 1)];
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SPATIAL_LANES_SIMD_H_
