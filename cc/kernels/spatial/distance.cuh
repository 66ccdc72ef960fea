// Exact distances, and the order of neighbours.
#ifndef CC_KERNELS_SPATIAL_DISTANCE_CUH_
#define CC_KERNELS_SPATIAL_DISTANCE_CUH_

#include "cc/kernels/spatial/clouds.h"
#include "cc/kernels/spatial/morton.cuh"

namespace flexops {

// The intrinsics keep the compiler from fusing the multiplication and the addition.
FLEXOPS_DEVICE float AddSquare(float sum, float x) { return __fadd_rn(sum, __fmul_rn(x, x)); }
FLEXOPS_DEVICE double AddSquare(double sum, double x) { return __dadd_rn(sum, __dmul_rn(x, x)); }
FLEXOPS_DEVICE float SquareRoot(float x) { return __fsqrt_rn(x); }
FLEXOPS_DEVICE double SquareRoot(double x) { return __dsqrt_rn(x); }

template <typename T>
FLEXOPS_DEVICE bool IsReal(const T* point, int64_t dims) {
  bool real = true;
  for (int64_t axis = 0; axis < dims; ++axis) real &= point[axis] - point[axis] == 0;
  return real;
}

template <typename T>
struct Candidate {
  FLEXOPS_DEVICE bool operator<(const Candidate& other) const {
    if constexpr (sizeof(T) == 4) {  // non-negative floats order as their bits do
      return (uint64_t{BitsOf(squared)} << 32 | static_cast<uint32_t>(index)) <
             (uint64_t{BitsOf(other.squared)} << 32 | static_cast<uint32_t>(other.index));
    } else {
      return squared < other.squared || (squared == other.squared && index < other.index);
    }
  }

  T squared;
  int32_t index;
};

}  // namespace flexops

#endif  // CC_KERNELS_SPATIAL_DISTANCE_CUH_
