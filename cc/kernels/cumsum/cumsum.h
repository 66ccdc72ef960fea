// Running sums along one axis.
//
// Every float type is summed in double and rounded only when stored. Integers wrap around, so
// their T is the unsigned type. An exclusive sum leaves its own term out and never subtracts it.
// The order of additions depends on the shape and the splits alone.
#ifndef CC_KERNELS_CUMSUM_CUMSUM_H_
#define CC_KERNELS_CUMSUM_CUMSUM_H_

#include "cc/kernels/common/functor.h"

namespace flexops {

template <typename T>
using RunningSum = std::conditional_t<std::is_integral_v<T>, T, double>;

// The summed axis and those before it, as one run of rows that is cut wherever the sum restarts.
struct Segments {
  struct Segment {
    int64_t base;    // the first row of its repetition of the axis
    int64_t number;  // within that repetition
    int64_t begin, end;
  };

  constexpr int64_t rows() const { return outer * length; }

  constexpr Segment At(int64_t base, int64_t number) const {
    if (splits == nullptr) return {base, 0, base, base + length};
    return {base, number, base + splits[number], base + splits[number + 1]};
  }

  constexpr Segment Around(int64_t row) const {
    const int64_t offset = row % length;
    int64_t low = 0;
    for (int64_t high = count; high - low > 1;) {
      const int64_t middle = low + (high - low) / 2;
      (splits[middle] <= offset ? low : high) = middle;
    }
    return At(row - offset, low);
  }

  // May be empty.
  constexpr Segment After(const Segment& segment) const {
    if (segment.number + 1 < count) return At(segment.base, segment.number + 1);
    return At(segment.base + length, 0);
  }

  int64_t outer;                    // the product of the earlier axes
  int64_t length;                   // of the summed axis
  int64_t count = 1;                // of segments along it
  const int64_t* splits = nullptr;  // unless there is one, [count + 1], checked and in host memory
};

template <typename T>
struct CumsumArgs {
  Segments segments;
  int64_t columns;  // the product of the later axes
  bool exclusive, reverse;
  const T* values;  // [segments.rows, columns]
  T* sums;          // likewise
};
FLEXOPS_DECLARE_FUNCTOR(Cumsum);

#define FLEXOPS_DEFINE_CUMSUM_FUNCTORS(Device, implementation)     \
  FLEXOPS_DEFINE_FEATURE_FUNCTORS(Cumsum, Device, implementation)  \
  FLEXOPS_DEFINE_FUNCTOR(Cumsum, Device, uint32_t, implementation) \
  FLEXOPS_DEFINE_FUNCTOR(Cumsum, Device, uint64_t, implementation)

}  // namespace flexops

#endif  // CC_KERNELS_CUMSUM_CUMSUM_H_
