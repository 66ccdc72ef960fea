// Branch-free sorting of (d², index) keys, with one independent list in each lane.
#ifndef CC_KERNELS_SPATIAL_SORTING_NETWORK_SIMD_H_
#define CC_KERNELS_SPATIAL_SORTING_NETWORK_SIMD_H_

#include "cc/kernels/common/simd.h"

FLEXOPS_SIMD_BEGIN

// Indices as wide as the distances, so that masks serve both.
template <typename T>
using IndexTag = hn::RebindToSigned<Tag<T>>;
template <typename T>
using IndexVec = hn::Vec<IndexTag<T>>;

// One candidate for each lane's query.
template <typename T>
struct Candidates {
  // GCC would assign the struct through the stack, 16 bytes at a time.
  HWY_INLINE void Set(const Candidates& other) {
    squared = other.squared;
    index = other.index;
  }

  Vec<T> squared;
  IndexVec<T> index;
};

// Keys<T> holds the candidates of 1 / kParts of the lanes, in a form that is quick to order.
template <typename T>
struct Keys;

// A float and its index fit in a double that orders as the pair does, so one minimum and one
// maximum order two keys.
template <>
struct Keys<float> {
  static constexpr int kParts = 2;
  static constexpr int PartOf(int lane) { return lane / 2 % 2; }
  // Keeps the doubles normal; even +inf stays below their infinity.
  static constexpr int32_t kBias = 1 << 20;

  static HWY_INLINE void Pack(const Candidates<float>& candidates, Keys* parts) {
    const IndexTag<float> di;
    const auto high = hn::Add(hn::BitCast(di, candidates.squared), hn::Set(di, kBias));
    parts[0].bits = hn::BitCast(Tag<double>(), hn::InterleaveLower(di, candidates.index, high));
    parts[1].bits = hn::BitCast(Tag<double>(), hn::InterleaveUpper(di, candidates.index, high));
  }

  static HWY_INLINE Candidates<float> Unpack(const Keys* parts) {
    const IndexTag<float> di;
    const auto a = hn::BitCast(di, parts[0].bits), b = hn::BitCast(di, parts[1].bits);
    const auto even = hn::InterleaveLower(di, a, b), odd = hn::InterleaveUpper(di, a, b);
    const auto high = hn::Sub(hn::InterleaveUpper(di, even, odd), hn::Set(di, kBias));
    return {hn::BitCast(Tag<float>(), high), hn::InterleaveLower(di, even, odd)};
  }

  static HWY_INLINE void Order(Keys& low, Keys& high) {
    const auto smaller = hn::Min(low.bits, high.bits);
    high.bits = hn::Max(low.bits, high.bits);
    low.bits = smaller;
  }

  Vec<double> bits;
};

// Where (squared, index) ranks before `other`. Non-negative floats order as their bits do.
template <typename T>
HWY_INLINE auto RanksBefore(Vec<T> squared, IndexVec<T> index, const Candidates<T>& other) {
  const IndexTag<T> di;
  const auto wins_tie = hn::VecFromMask(di, hn::Lt(index, other.index));
  return hn::Lt(hn::BitCast(di, squared), hn::Sub(hn::BitCast(di, other.squared), wins_tie));
}

template <>
struct Keys<double> {
  static constexpr int kParts = 1;
  static constexpr int PartOf(int) { return 0; }

  static HWY_INLINE void Pack(const Candidates<double>& candidates, Keys* parts) {
    parts->pair.Set(candidates);
  }
  static HWY_INLINE Candidates<double> Unpack(const Keys* parts) {
    return {parts->pair.squared, parts->pair.index};
  }

  static HWY_INLINE void Order(Keys& low, Keys& high) {
    const Candidates<double> a = low.pair, b = high.pair;
    const auto swap = RanksBefore<double>(b.squared, b.index, a);
    low.pair = {hn::Min(a.squared, b.squared), hn::IfThenElse(swap, b.index, a.index)};
    high.pair = {hn::Max(a.squared, b.squared), hn::IfThenElse(swap, a.index, b.index)};
  }

  Candidates<double> pair;
};

// Batcher's odd-even merge of the two sorted halves of keys[kFirst, kFirst + kCount).
template <int kFirst, int kCount, int kStep = 1, typename K>
HWY_INLINE void MergeHalves(K* keys) {
  if constexpr (2 * kStep >= kCount) {
    K::Order(keys[kFirst], keys[kFirst + kStep]);
  } else {
    MergeHalves<kFirst, kCount, 2 * kStep>(keys);
    MergeHalves<kFirst + kStep, kCount, 2 * kStep>(keys);
    FLEXOPS_UNROLL
    for (int i = kStep; i + kStep < kCount; i += 2 * kStep) {
      K::Order(keys[kFirst + i], keys[kFirst + i + kStep]);
    }
  }
}

template <int kFirst, int kCount, typename K>
HWY_INLINE void Sort(K* keys) {
  if constexpr (kCount > 1) {
    Sort<kFirst, kCount / 2>(keys);
    Sort<kFirst + kCount / 2, kCount / 2>(keys);
    MergeHalves<kFirst, kCount>(keys);
  }
}

// Sorts kCount keys that first rise and then fall.
template <int kCount, typename K>
HWY_INLINE void SortBitonic(K* keys) {
  if constexpr (kCount > 1) {
    FLEXOPS_UNROLL
    for (int i = 0; i < kCount / 2; ++i) K::Order(keys[i], keys[i + kCount / 2]);
    SortBitonic<kCount / 2>(keys);
    SortBitonic<kCount / 2>(keys + kCount / 2);
  }
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SPATIAL_SORTING_NETWORK_SIMD_H_
