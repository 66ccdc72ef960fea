// Vectorised quickselect.
#ifndef CC_KERNELS_SPATIAL_SELECT_SIMD_H_
#define CC_KERNELS_SPATIAL_SELECT_SIMD_H_

#include "cc/kernels/common/simd.h"

FLEXOPS_SIMD_BEGIN

// Stores the chosen lanes side by side, and returns their number. May write a whole vector.
template <typename D>
HWY_INLINE int StoreChosen(hn::Vec<D> vector, hn::Mask<D> chosen, D d, hn::TFromD<D>* to) {
#if HWY_TARGET == HWY_SSE2
  // It has no instruction that shuffles by a table, nor one that counts bits.
  constexpr int kCount = hn::MaxLanes(D());
  HWY_ALIGN hn::TFromD<D> values[kCount];
  hn::Store(vector, d, values);
  const unsigned bits = hn::BitsFromMask(d, chosen);
  int count = 0;
  FLEXOPS_UNROLL
  for (int lane = 0; lane < kCount; ++lane) {
    to[count] = values[lane];
    count += bits >> lane & 1;
  }
  return count;
#else
  hn::StoreU(hn::Compress(vector, chosen), d, to);
  return hn::CountTrue(d, chosen);
#endif
}

template <typename T>
struct Selected {
  T value;
  int64_t smaller;  // how many keys are below it
};

// Ranks a few keys by comparing all pairs, which needs no branch.
template <typename T>
class FewKeys {
 public:
  static constexpr int kMax = 32;

  // Reads kMax keys, and ignores those beyond `count`.
  HWY_INLINE FewKeys(const T* keys, int count) {
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto real = hn::Lt(hn::Iota(di, v * kLanes<T>), hn::Set(di, count));
      keys_[v] = hn::IfThenElse(hn::RebindMask(d, real), hn::LoadU(d, keys + v * kLanes<T>),
                                hn::Set(d, kInfinity<T>));
      smaller_[v] = hn::Zero(di);
    }
    for (int i = 0; i < count; ++i) {
      const auto other = hn::Set(d, keys[i]);
      FLEXOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const auto above = hn::RebindMask(di, hn::Lt(other, keys_[v]));
        smaller_[v] = hn::Sub(smaller_[v], hn::VecFromMask(di, above));
      }
    }
  }

  // The key sought is the largest that has at most `rank` below it. A rank before the first gives
  // -inf.
  HWY_INLINE Selected<T> At(int rank) const {
    auto value = hn::Set(d, -kInfinity<T>);
    auto below = hn::Zero(di);
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto too_high = hn::Gt(smaller_[v], hn::Set(di, rank));
      value = hn::IfThenElse(hn::RebindMask(d, too_high), value, hn::Max(value, keys_[v]));
      below = hn::Max(below, hn::IfThenZeroElse(too_high, smaller_[v]));
    }
    return {hn::ReduceMax(d, value), hn::ReduceMax(di, below)};
  }

 private:
  static constexpr int kVectors = kMax / kLanes<T>;
  static constexpr Tag<T> d{};
  static constexpr hn::RebindToSigned<Tag<T>> di{};

  Vec<T> keys_[kVectors];
  hn::Vec<hn::RebindToSigned<Tag<T>>> smaller_[kVectors];
};

struct Kept {
  int64_t below, count;
};

// Copies the keys in [low, high] to `kept`, and may write one vector more.
template <typename T>
HWY_NOINLINE Kept KeepBetween(const T* keys, int64_t count, T low, T high, T* kept) {
  const Tag<T> d;
  const hn::RebindToSigned<Tag<T>> di;
  const auto lows = hn::Set(d, low), highs = hn::Set(d, high);
  auto below = hn::Zero(di);
  T* next = kept;
  const auto keep = [&](Vec<T> some) FLEXOPS_INLINE_LAMBDA {
    const auto is_below = hn::Lt(some, lows);
    below = hn::Sub(below, hn::VecFromMask(di, hn::RebindMask(di, is_below)));
    next += StoreChosen(some, hn::AndNot(is_below, hn::Le(some, highs)), d, next);
  };
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes<T> <= count; i += kLanes<T>) keep(hn::LoadU(d, keys + i));
  keep(hn::LoadNOr(hn::NaN(d), d, keys + i, count - i));
  return {hn::ReduceSum(di, below), next - kept};
}

// The key that sorting would put at `rank`. Keys are finite, and `scratch` holds 4 * count values.
// Each round keeps the keys between two of a sample, which most likely enclose the one sought.
template <typename T>
Selected<T> Select(const T* keys, int64_t count, int64_t rank, T* scratch) {
  constexpr int kFew = FewKeys<T>::kMax;
  constexpr int kMargin = 4;      // in the sample's ranks
  constexpr int kMaxRounds = 64;  // beyond it, the keys are arranged against our samples
  T *kept = scratch, *other = scratch + 2 * count;
  HWY_ALIGN T few[kFew] = {};
  int64_t dropped_below = 0;
  for (int round = 0, margin = kMargin; count > kFew; ++round) {
    // Steps of the golden ratio spread evenly, and fall in with no period of the data.
    FLEXOPS_UNROLL
    for (uint32_t i = 0; i < kFew; ++i) few[i] = keys[uint64_t{i * 0x9e3779b9u} * count >> 32];
    const FewKeys<T> sample(few, kFew);
    const int expected = rank * kFew / count;
    T low = sample.At(expected - margin).value, high = sample.At(expected + margin).value;
    if (HWY_UNLIKELY(round >= kMaxRounds)) {
      std::nth_element(kept, kept + rank, std::copy_n(keys, count, kept));
      low = high = kept[rank];
    }
    Kept found = KeepBetween(keys, count, low, high, kept);
    if (rank < found.below) {
      found = KeepBetween(keys, count, -kInfinity<T>, std::nextafter(low, -kInfinity<T>), kept);
    } else if (rank >= found.below + found.count) {
      found = KeepBetween(keys, count, std::nextafter(high, kInfinity<T>), kInfinity<T>, kept);
    } else if (low == high) {
      return {low, dropped_below + found.below};
    }
    // Among masses of equal keys, only a single pivot is sure to drop some.
    margin = found.count > count - count / 8 ? 0 : kMargin;
    dropped_below += found.below;
    rank -= found.below;
    count = found.count;
    keys = kept;
    std::swap(kept, other);
  }
  std::copy_n(keys, count, few);
  Selected<T> selected = FewKeys<T>(few, count).At(rank);
  selected.smaller += dropped_below;
  return selected;
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SPATIAL_SELECT_SIMD_H_
