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
#include "cc/kernels/common/float16_simd.h"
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

template <typename A>
using Tag = hn::ScalableTag<A>;
template <typename A>
using Vec = hn::Vec<Tag<A>>;
template <typename A>
constexpr int kLanes = hn::MaxLanes(Tag<A>());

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

// These touch no memory beyond `count` values. Lanes that are not loaded are 0. A partial load
// is slow, so where surplus lanes do no harm, pass all that is left of the array as `count`.
template <typename D>
HWY_INLINE hn::Vec<D> LoadSome(D d, const hn::TFromD<D>* values, int64_t count) {
  if (HWY_LIKELY(count >= int64_t{hn::MaxLanes(D())})) return hn::LoadU(d, values);
  return hn::LoadN(d, values, count);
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
    return FromBits(T(), LoadSome(BitsTag(), &values->bits, count));
  }
}

// StoreSome, rounded to T.
template <typename T, typename A = Accumulator<T>>
HWY_INLINE void StoreNarrow(Vec<A> vector, T* values, int64_t count = kLanes<A>) {
  if constexpr (std::is_same_v<T, A>) {
    StoreSome(vector, Tag<A>(), values, count);
  } else {
    StoreSome(ToBits(T(), vector), BitsTag(), &values->bits, count);
  }
}

// Prefetches the rows of one cloud's array that later list entries name.
template <typename T>
class RowPrefetcher {
 public:
  RowPrefetcher(const Lists& lists, int64_t cloud, const T* cloud_rows, int64_t columns)
      : indices_(lists.indices),
        end_(lists.Begin(cloud, (cloud + 1) * lists.rows)),
        rows_(reinterpret_cast<const char*>(cloud_rows)),
        row_bytes_(columns * sizeof(T)),
        pays_(lists.sources * row_bytes_ > kCachedBytes) {}

  // Call with the entries about to be read.
  HWY_INLINE void Ahead(int64_t begin, int64_t end) const {
    if (!pays_) return;
    const int64_t stop = std::min(end + kDistance, end_);
    WithConstant<kMaxLines>(std::min<int64_t>(CeilDiv(row_bytes_, 64), kMaxLines),
                            [&](auto lines) FLEXOPS_INLINE_LAMBDA {
                              for (int64_t i = std::max(begin + kDistance, end); i < stop; ++i) {
                                const char* const row =
                                    rows_ + std::max(indices_[i], 0) * row_bytes_;
                                FLEXOPS_UNROLL
                                for (int line = 0; line < decltype(lines)::value; ++line)
                                  hwy::Prefetch(row + 64 * line);
                              }
                            });
  }

 private:
  static constexpr int64_t kCachedBytes = 1 << 19;
  static constexpr int kDistance = 32;  // in list entries
  static constexpr int kMaxLines = 4;   // the hardware follows longer rows by itself

  const int32_t* indices_;
  int64_t end_;
  const char* rows_;
  int64_t row_bytes_;
  bool pays_;
};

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
