#ifndef CC_KERNELS_COMMON_TYPES_H_
#define CC_KERNELS_COMMON_TYPES_H_

#include <cstdint>
#include <limits>
#include <type_traits>

#ifdef __CUDACC__
#define FLEXOPS_HOST_DEVICE __host__ __device__
#else
#define FLEXOPS_HOST_DEVICE
#endif

namespace flexops {

// Storage only: kernels widen these to float.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// The type in which features of type T are summed.
template <typename T>
using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;

// An array of float or double, whatever the features' type is.
template <typename Void>
struct BasicPositions {
  // Calls `use` with the typed pointer.
  template <typename Use>
  auto Visit(Use&& use) const {
    if (is_double) return use(As<double>());
    return use(As<float>());
  }

  template <typename P>
  constexpr auto As() const {
    return static_cast<std::conditional_t<std::is_const_v<Void>, const P, P>*>(data);
  }

  Void* data;
  bool is_double;
};
using Positions = BasicPositions<const void>;
using MutablePositions = BasicPositions<void>;

template <typename A>
constexpr A kInfinity = std::numeric_limits<A>::infinity();

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_TYPES_H_
