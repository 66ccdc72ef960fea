// Every value type as a double and back, written apart from the kernels' own conversions.
#ifndef TESTS_GPU_NUMBERS_H_
#define TESTS_GPU_NUMBERS_H_

#include <algorithm>
#include <cmath>

#include "cc/kernels/common/types.h"

namespace flexops {

template <typename T>
constexpr bool kIs16BitFloat = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <typename T>
struct Format16 {
  static constexpr int kMantissa = std::is_same_v<T, Float16> ? 10 : 7;
  static constexpr int kBias = (1 << (14 - kMantissa)) - 1;
  static constexpr int kInfinityBits = (2 * kBias + 1) << kMantissa;
};

template <typename T>
double ToDouble(T value) {
  if constexpr (kIs16BitFloat<T>) {
    using F = Format16<T>;
    const int bits = value.bits & 0x7fff, exponent = std::max(bits >> F::kMantissa, 1);
    if (bits > F::kInfinityBits) return NAN;
    const double magnitude = bits == F::kInfinityBits
                                 ? INFINITY
                                 : std::ldexp(bits - ((exponent - 1) << F::kMantissa),
                                              exponent - F::kBias - F::kMantissa);
    return value.bits & 0x8000 ? -magnitude : magnitude;
  } else {
    return value;
  }
}

// Rounds to the nearest, and ties to even.
template <typename T>
T FromDouble(double value) {
  if constexpr (kIs16BitFloat<T>) {
    using F = Format16<T>;
    if (std::isnan(value)) return {0x7fff};
    const double magnitude = std::min(std::abs(value), 1e300);
    const int exponent = std::max(std::ilogb(magnitude), 1 - F::kBias);
    const int bits = ((exponent + F::kBias - 1) << F::kMantissa) +
                     std::lrint(std::ldexp(magnitude, F::kMantissa - exponent));
    return {static_cast<uint16_t>(std::min(bits, F::kInfinityBits) | std::signbit(value) << 15)};
  } else {
    return static_cast<T>(value);
  }
}

// The gap between 1 and the next value.
template <typename T>
constexpr double Epsilon() {
  if constexpr (kIs16BitFloat<T>) {
    return 1.0 / (1 << Format16<T>::kMantissa);
  } else {
    return std::numeric_limits<T>::epsilon();
  }
}

}  // namespace flexops

#endif  // TESTS_GPU_NUMBERS_H_
