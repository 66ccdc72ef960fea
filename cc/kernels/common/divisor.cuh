// Division by a number that the host knows. A GPU has no instruction that divides integers.
#ifndef CC_KERNELS_COMMON_DIVISOR_CUH_
#define CC_KERNELS_COMMON_DIVISOR_CUH_

#include "cc/kernels/common/launch.cuh"

namespace flexops {

// Multiplies by the reciprocal, rounded up, which is exact for every dividend in [0, 2^63).
class Divisor {
 public:
  explicit Divisor(int64_t value) : value_(value) {
    if (value > 1) shift_ = 64 - __builtin_clzll(value - 1);
    if (value > 0) reciprocal_ = (__uint128_t{1} << (63 + shift_)) / value + 1;
  }

  constexpr int64_t value() const { return value_; }
  FLEXOPS_DEVICE int64_t Quotient(int64_t dividend) const {
    return __umul64hi(2 * static_cast<uint64_t>(dividend), reciprocal_) >> shift_;
  }
  FLEXOPS_DEVICE int64_t Remainder(int64_t dividend) const {
    return dividend - Quotient(dividend) * value_;
  }

 private:
  int64_t value_;
  uint64_t reciprocal_ = 0;
  int shift_ = 0;
};

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_DIVISOR_CUH_
