// What the files that are compiled once per instruction set share. They put all their code
// between FLEXOPS_SIMD_BEGIN and FLEXOPS_SIMD_END, and include every header before that.
#ifndef CC_KERNELS_COMMON_SIMD_H_
#define CC_KERNELS_COMMON_SIMD_H_

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "cc/kernels/common/cpu.h"
#include "cc/kernels/common/lists.h"
#include "cc/kernels/common/types.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"

#define FLEXOPS_SIMD_BEGIN \
  HWY_BEFORE_NAMESPACE();  \
  namespace flexops {      \
  namespace HWY_NAMESPACE {

#define FLEXOPS_SIMD_END \
  }                      \
  }                      \
  HWY_AFTER_NAMESPACE();

// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define FLEXOPS_UNROLL _Pragma("GCC unroll 64")
#define FLEXOPS_INLINE_LAMBDA __attribute__((always_inline))

namespace flexops {

#if HWY_TARGET == HWY_AVX3
using ThisCpu = CpuDevice<SimdLevel::kAvx512>;
#elif HWY_TARGET == HWY_AVX2
using ThisCpu = CpuDevice<SimdLevel::kAvx2>;
#elif HWY_TARGET == HWY_SSE2
using ThisCpu = CpuDevice<SimdLevel::kBaseline>;
#else
#error "Highway does not support one of SSE2, AVX2 and AVX-512 with this compiler"
#endif

}  // namespace flexops

FLEXOPS_SIMD_BEGIN

namespace hn = hwy::HWY_NAMESPACE;

template <typename A>
using Tag = hn::ScalableTag<A>;
template <typename A>
using Vec = hn::Vec<Tag<A>>;
template <typename A>
constexpr int kLanes = hn::MaxLanes(Tag<A>());
template <typename A>
constexpr A kInfinity = std::numeric_limits<A>::infinity();

constexpr int kRegisters = HWY_TARGET == HWY_AVX3 ? 32 : 16;

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Calls use(Constant<value>()) for a value in [1, kMax].
template <int kMax, typename Use>
HWY_INLINE void WithConstant(int value, Use&& use) {
  if constexpr (kMax > 1) {
    if (value < kMax) return WithConstant<kMax - 1>(value, use);
  }
  use(Constant<kMax>());
}

// Calls visit(cloud, begin, end) for each cloud's share of the rows [begin, end).
template <typename Visit>
HWY_INLINE void ForEachCloud(const Lists& lists, int64_t begin, int64_t end, Visit&& visit) {
  for (int64_t cloud = begin / lists.rows; begin < end; ++cloud) {
    const int64_t stop = std::min(end, (cloud + 1) * lists.rows);
    visit(cloud, begin, stop);
    begin = stop;
  }
}

// Highway's type for the stored type T.
template <typename T>
using Lane =
    std::conditional_t<std::is_same_v<T, Float16>, hwy::float16_t,
                       std::conditional_t<std::is_same_v<T, BFloat16>, hwy::bfloat16_t, T>>;

// These touch no memory beyond `count` values. Lanes that are not loaded are 0.
template <typename D>
HWY_INLINE hn::Vec<D> LoadSome(D d, const hn::TFromD<D>* values, int64_t count) {
  return count >= int64_t{hn::MaxLanes(D())} ? hn::LoadU(d, values) : hn::LoadN(d, values, count);
}

template <typename D>
HWY_INLINE void StoreSome(hn::Vec<D> vector, D d, hn::TFromD<D>* values, int64_t count) {
  if (count >= int64_t{hn::MaxLanes(D())}) return hn::StoreU(vector, d, values);
  hn::StoreN(vector, d, values, count);
}

// LoadSome, widened to accumulators.
template <typename T, typename A = Accumulator<T>>
HWY_INLINE Vec<A> LoadWide(const T* values, int64_t count = kLanes<A>) {
  if constexpr (std::is_same_v<T, A>) {
    return LoadSome(Tag<A>(), values, count);
  } else {
    const auto bits = LoadSome(hn::Rebind<uint16_t, Tag<A>>(), &values->bits, count);
    return hn::PromoteTo(Tag<A>(), hn::BitCast(hn::Rebind<Lane<T>, Tag<A>>(), bits));
  }
}

// StoreSome, rounded to T.
template <typename T, typename A = Accumulator<T>>
HWY_INLINE void StoreNarrow(Vec<A> vector, T* values, int64_t count = kLanes<A>) {
  if constexpr (std::is_same_v<T, A>) {
    StoreSome(vector, Tag<A>(), values, count);
  } else {
    const hn::Rebind<uint16_t, Tag<A>> bits;
    const auto narrow = hn::DemoteTo(hn::Rebind<Lane<T>, Tag<A>>(), vector);
    StoreSome(hn::BitCast(bits, narrow), bits, &values->bits, count);
  }
}

HWY_INLINE void PrefetchBytes(const void* data, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += 64) hwy::Prefetch(static_cast<const char*>(data) + i);
}

// Adds whole vectors: both arrays are padded beyond `count`.
template <typename A>
HWY_INLINE void AddTo(const A* values, int64_t count, A* sums) {
  const Tag<A> d;
  for (int64_t i = 0; i < count; i += kLanes<A>) {
    hn::StoreU(hn::Add(hn::LoadU(d, sums + i), hn::LoadU(d, values + i)), d, sums + i);
  }
}

// Stores `count` accumulators, each divided by `divisor`, as T. Reads whole vectors.
template <typename T, typename A>
HWY_INLINE void StoreRow(const A* sums, int64_t count, int64_t divisor, T* row) {
  const auto by = hn::Set(Tag<A>(), divisor);
  for (int64_t c = 0; c < count; c += kLanes<A>) {
    const auto sum = hn::LoadU(Tag<A>(), sums + c);
    StoreNarrow(divisor > 1 ? hn::Div(sum, by) : sum, row + c, count - c);
  }
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_COMMON_SIMD_H_
