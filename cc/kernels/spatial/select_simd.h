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
template <int kCount, typename T>
HWY_INLINE Selected<T> SelectAmongFew(const T* keys, int count, int rank) {
  const Tag<T> d;
  const hn::RebindToSigned<Tag<T>> di;
  constexpr int kVectors = kCount / kLanes<T>;
  Vec<T> mine[kVectors];
  hn::Vec<decltype(di)> smaller[kVectors];
  FLEXOPS_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const int first = std::min(v * kLanes<T>, count);
    mine[v] = hn::LoadNOr(hn::Set(d, kInfinity<T>), d, keys + first, count - first);
    smaller[v] = hn::Zero(di);
  }
  for (int i = 0; i < count; ++i) {
    const auto other = hn::Set(d, keys[i]);
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      smaller[v] = hn::Sub(smaller[v], hn::BitCast(di, hn::VecFromMask(d, hn::Lt(other, mine[v]))));
    }
  }
  // The key sought is the largest that has at most `rank` below it.
  auto value = hn::Set(d, -kInfinity<T>);
  auto below = hn::Zero(di);
  FLEXOPS_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const auto too_high = hn::Gt(smaller[v], hn::Set(di, rank));
    value = hn::IfThenElse(hn::RebindMask(d, too_high), value, hn::Max(value, mine[v]));
    below = hn::Max(below, hn::IfThenZeroElse(too_high, smaller[v]));
  }
  return {hn::ReduceMax(d, value), hn::ReduceMax(di, below)};
}

// The key that sorting would put at `rank`. Keys are finite. Overwrites `keys` and `spare`,
// which both hold `count` values.
template <typename T>
HWY_INLINE Selected<T> Select(T* keys, T* spare, int64_t count, int64_t rank) {
  const Tag<T> d;
  constexpr int kFew = 4 * kLanes<T>;
  constexpr int kMaxRounds = 64;  // beyond it, the keys are arranged against our pivots
  int64_t dropped_below = 0;
  for (int round = 0; count > kFew; ++round) {
    const T a = keys[count / 7], b = keys[count / 2], c = keys[count - 1 - count / 5];
    T pivot = std::max(std::min(a, b), std::min(std::max(a, b), c));
    if (round >= kMaxRounds) {
      std::nth_element(keys, keys + rank, keys + count);
      pivot = keys[rank];
    }
    const auto pivots = hn::Set(d, pivot);
    int64_t low = 0, high = 0, i = 0;
    for (; i + kLanes<T> <= count; i += kLanes<T>) {
      const auto some = hn::LoadU(d, keys + i);
      low += StoreChosen(some, hn::Lt(some, pivots), d, keys + low);
      high += StoreChosen(some, hn::Gt(some, pivots), d, spare + high);
    }
    for (; i < count; ++i) {
      const T key = keys[i];
      keys[low] = spare[high] = key;
      low += key < pivot;
      high += key > pivot;
    }
    if (rank >= low && rank < count - high) return {pivot, dropped_below + low};
    const bool go_high = rank >= low;
    const int64_t dropped = go_high ? count - high : 0;
    dropped_below += dropped;
    rank -= dropped;
    count = go_high ? high : low;
    if (go_high) std::swap(keys, spare);
  }
  Selected<T> selected = count <= kFew / 2 ? SelectAmongFew<kFew / 2>(keys, count, rank)
                                           : SelectAmongFew<kFew>(keys, count, rank);
  selected.smaller += dropped_below;
  return selected;
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SPATIAL_SELECT_SIMD_H_
