// Four consecutive values, moved by one instruction where they are aligned.
#ifndef CC_KERNELS_COMMON_QUAD_CUH_
#define CC_KERNELS_COMMON_QUAD_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cc/kernels/common/launch.cuh"

namespace flexops {

template <typename T>
struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Quad {
  FLEXOPS_DEVICE T& operator[](int i) { return values[i]; }
  FLEXOPS_DEVICE const T& operator[](int i) const { return values[i]; }

  T values[4];
};

template <typename T>
FLEXOPS_DEVICE T Widen(T value) {
  return value;
}
FLEXOPS_DEVICE float Widen(Float16 value) { return __half2float(__ushort_as_half(value.bits)); }
FLEXOPS_DEVICE float Widen(BFloat16 value) { return __uint_as_float(uint32_t{value.bits} << 16); }
template <typename T, typename A = decltype(Widen(T()))>
FLEXOPS_DEVICE Quad<A> Widen(Quad<T> quad) {
  return {{Widen(quad[0]), Widen(quad[1]), Widen(quad[2]), Widen(quad[3])}};
}

template <typename T, typename A>
FLEXOPS_DEVICE T Narrow(A value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  } else {
    return value;
  }
}

template <typename T>
FLEXOPS_DEVICE bool IsWholeQuad(const T* values, int64_t count) {
  return count >= 4 && reinterpret_cast<uintptr_t>(values) % alignof(Quad<T>) == 0;
}

// The first `count` values (none, if it is negative); the others are 0.
template <typename T>
FLEXOPS_DEVICE Quad<T> LoadStored(const T* values, int count, bool whole) {
  Quad<T> stored = {};
  if (whole) {
    stored = *reinterpret_cast<const Quad<T>*>(values);
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) stored[i] = values[i];
    }
  }
  return stored;
}

// Likewise, widened.
template <typename T>
FLEXOPS_DEVICE auto LoadQuad(const T* values, int64_t count) {
  return Widen(
      LoadStored(values, Min<int64_t>(Max<int64_t>(count, 0), 4), IsWholeQuad(values, count)));
}

// Whether every row of a matrix is made of aligned quads, and its length in bytes fits 32 bits.
template <typename T>
bool HasWholeQuads(const T* matrix, int64_t columns) {
  return columns > 0 && columns % 4 == 0 && columns <= UINT32_MAX / int64_t{sizeof(T)} &&
         reinterpret_cast<uintptr_t>(matrix) % alignof(Quad<T>) == 0;
}

// The same four columns of any row of a matrix, with the alignment decided once. With kWhole, the
// host has seen that the matrix HasWholeQuads, and reading a row takes two instructions.
template <typename T, bool kWhole = false>
class QuadColumn {
 public:
  FLEXOPS_DEVICE QuadColumn(const T* matrix, int64_t columns, int64_t first_column)
      : first_(matrix + first_column),
        stride_(columns),
        count_(Min<int64_t>(columns - first_column, 4)),
        whole_(columns % 4 == 0 && IsWholeQuad(first_, count_)) {}

  FLEXOPS_DEVICE auto operator[](uint32_t row) const { return Widen(Stored(row)); }

  FLEXOPS_DEVICE Quad<T> Stored(uint32_t row) const {
    if constexpr (kWhole) {
      const uint32_t row_bytes = stride_ * sizeof(T);
      return *reinterpret_cast<const Quad<T>*>(reinterpret_cast<const char*>(first_) +
                                               uint64_t{row} * row_bytes);
    } else {
      return LoadStored(first_ + row * stride_, count_, whole_);
    }
  }

 private:
  const T* first_;
  int64_t stride_;
  int count_;
  bool whole_;
};

// Stores the first `count` values, rounded to T.
template <typename T, typename A>
FLEXOPS_DEVICE void StoreQuad(const Quad<A>& quad, T* values, int64_t count) {
  const Quad<T> stored = {
      {Narrow<T>(quad[0]), Narrow<T>(quad[1]), Narrow<T>(quad[2]), Narrow<T>(quad[3])}};
  if (IsWholeQuad(values, count)) {
    *reinterpret_cast<Quad<T>*>(values) = stored;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) values[i] = stored[i];
  }
}

template <typename A>
FLEXOPS_DEVICE void AddTo(const Quad<A>& values, Quad<A>& sums) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] += values[i];
}

template <typename A>
FLEXOPS_DEVICE Quad<A> Divided(Quad<A> sums, int64_t divisor) {
  if (divisor > 1) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] /= static_cast<A>(divisor);
  }
  return sums;
}

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_QUAD_CUH_
