// The k best candidates so far, for one query in each lane.
#ifndef CC_KERNELS_KNN_BEST_SIMD_H_
#define CC_KERNELS_KNN_BEST_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/knn/knn.h"
#include "cc/kernels/spatial/sorting_network_simd.h"

FLEXOPS_SIMD_BEGIN

// Up to this k, candidates are inserted one by one.
constexpr int kMaxInsertedK = 4;
// Up to this k, they are merged by sorting networks, whose cost grows as k². Beyond it, each
// lane gathers its own and selects among them.
constexpr int kMaxMergedK = 256;

template <typename T>
class Best {
 public:
  using Index = hn::TFromD<IndexTag<T>>;
  static constexpr int kMaxOffers = 32;  // in one call

  // The scratch memory that one instance needs for up to k neighbours, a multiple of 64.
  static int64_t Bytes(int64_t k) {
    const int64_t sorted = RoundUp(std::min<int64_t>(k, kMaxMergedK), kBlock) * kParts * sizeof(K);
    const int64_t entries = k > kMaxMergedK ? kLanes<T> * Capacity(k) * sizeof(Entry) : 0;
    return RoundUp(std::max(sorted, entries), 64);
  }

  HWY_INLINE void Reset(int64_t k, T squared_radius, char* scratch) {
    k_ = k;
    sorted_ = reinterpret_cast<K*>(scratch);
    entries_ = reinterpret_cast<Entry*>(scratch);
    pending_count_ = 0;
    worst_.Set(Missing(squared_radius));
    if (k > kMaxMergedK) {
      std::fill_n(counts_, kLanes<T>, 0);
      return;
    }
    for (int64_t slot = 0; slot < RoundUp(k, kBlock); ++slot) {
      K::Pack(worst_, sorted_ + slot * kParts);
    }
  }

  // Only candidates that rank before this can be among the best. It lags behind the offers.
  const Candidates<T>& worst() const { return worst_; }

  // Offers candidates(i) for i < count, which is at most kMaxOffers.
  // A count that is a Constant unrolls the loop.
  template <typename Count, typename Make>
  HWY_INLINE void Offer(Count count, Make&& candidates) {
    const auto for_each = [&](auto&& use) FLEXOPS_INLINE_LAMBDA {
      if constexpr (std::is_integral_v<Count>) {
        for (int i = 0; i < count; ++i) use(candidates(i));
      } else {
        FLEXOPS_UNROLL
        for (int i = 0; i < Count::value; ++i) use(candidates(i));
      }
    };
    if (k_ == 1) {
      K best[kParts];
      FLEXOPS_UNROLL
      for (int i = 0; i < kParts; ++i) best[i] = sorted_[i];
      for_each([&](const Candidates<T>& offered) FLEXOPS_INLINE_LAMBDA {
        K moving[kParts];
        K::Pack(offered, moving);
        FLEXOPS_UNROLL
        for (int i = 0; i < kParts; ++i) K::Order(best[i], moving[i]);
      });
      FLEXOPS_UNROLL
      for (int i = 0; i < kParts; ++i) sorted_[i] = best[i];
      return worst_.Set(K::Unpack(best));
    }
    const Vec<T> limit = worst_.squared;
    Candidates<T>* next = pending_ + pending_count_;
    for_each([&](const Candidates<T>& offered) FLEXOPS_INLINE_LAMBDA {
      next->Set(offered);
      next += !hn::AllFalse(Tag<T>(), hn::Le(offered.squared, limit));
    });
    pending_count_ = next - pending_;
    if (pending_count_ >= (k_ <= kMaxInsertedK ? 1 : kBlock)) Absorb();
  }

  // Writes the first `lanes` lanes' neighbours to the rows given.
  HWY_INLINE void Finish(int lanes, int32_t* const* indices, T* const* distances) {
    if (k_ > kMaxMergedK) return FinishEntries(lanes, indices, distances);
    if (pending_count_ > 0) {
      while (pending_count_ < kBlock) pending_[pending_count_++].Set(Missing(kInfinity<T>));
      Absorb();
    }
    const IndexTag<T> di;
    const int64_t k = k_;
    // Four slots at a time are turned from one vector for each slot into one run for each lane.
    for (int64_t first = 0; first < k; first += 4) {
      IndexVec<T> index[4];
      Vec<T> distance[4];
      FLEXOPS_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Candidates<T> found = K::Unpack(sorted_ + (first + i) * kParts);
        const auto missing = hn::Eq(found.index, hn::Set(di, kMissing));
        index[i] = hn::Or(found.index, hn::VecFromMask(di, missing));
        distance[i] = hn::IfThenElse(hn::RebindMask(Tag<T>(), missing),
                                     hn::Set(Tag<T>(), kInfinity<T>), hn::Sqrt(found.squared));
      }
      HWY_ALIGN Index index_runs[kLanes<T>][4];
      HWY_ALIGN T distance_runs[kLanes<T>][4];
      hn::StoreInterleaved4(index[0], index[1], index[2], index[3], di, index_runs[0]);
      hn::StoreInterleaved4(distance[0], distance[1], distance[2], distance[3], Tag<T>(),
                            distance_runs[0]);
      WithConstant<4>(std::min<int64_t>(k - first, 4), [&](auto run) FLEXOPS_INLINE_LAMBDA {
        for (int lane = 0; lane < lanes; ++lane) {
          int32_t narrow[4];
          FLEXOPS_UNROLL
          for (int i = 0; i < 4; ++i) narrow[i] = index_runs[lane][i];
          std::memcpy(indices[lane] + first, narrow, run * sizeof(int32_t));
          std::memcpy(distances[lane] + first, distance_runs[lane], run * sizeof(T));
        }
      });
    }
  }

 private:
  using K = Keys<T>;
  using Entry = std::pair<T, int32_t>;
  static constexpr int kParts = K::kParts;
  static constexpr int kBlock = 8;

  static int64_t Capacity(int64_t k) { return k + k / 2; }

  static HWY_INLINE Candidates<T> Missing(T squared) {
    return {hn::Set(Tag<T>(), squared), hn::Set(IndexTag<T>(), kMissing)};
  }

  HWY_NOINLINE void Absorb() {
    if (k_ > kMaxMergedK) return AppendEntries();
    if (k_ <= kMaxInsertedK) {
      WithConstant<kMaxInsertedK>(k_, [&](auto k) FLEXOPS_INLINE_LAMBDA { Insert<k>(); });
    }
    while (pending_count_ >= kBlock) {
      pending_count_ -= kBlock;
      Merge(pending_ + pending_count_);
    }
    worst_.Set(K::Unpack(sorted_ + (k_ - 1) * kParts));
  }

  template <int kK>
  HWY_INLINE void Insert() {
    K best[kK * kParts];
    FLEXOPS_UNROLL
    for (int i = 0; i < kK * kParts; ++i) best[i] = sorted_[i];
    for (int offer = 0; offer < pending_count_; ++offer) {
      K moving[kParts];
      K::Pack(pending_[offer], moving);
      FLEXOPS_UNROLL
      for (int i = 0; i < kK * kParts; ++i) K::Order(best[i], moving[i % kParts]);
    }
    FLEXOPS_UNROLL
    for (int i = 0; i < kK * kParts; ++i) sorted_[i] = best[i];
    pending_count_ = 0;
  }

  // Merges kBlock candidates into the sorted slots, from the worst block to the best.
  HWY_INLINE void Merge(const Candidates<T>* candidates) {
    const int64_t last_block = (k_ - 1) / kBlock;
    FLEXOPS_UNROLL
    for (int part = 0; part < kParts; ++part) {
      K keys[2 * kBlock];
      FLEXOPS_UNROLL
      for (int i = 0; i < kBlock; ++i) {
        K parts[kParts];
        K::Pack(candidates[i], parts);
        keys[i] = parts[part];
      }
      Sort<0, kBlock>(keys);
      K* block = sorted_ + last_block * kBlock * kParts + part;
      // The worse half of these and the last block drops out.
      FLEXOPS_UNROLL
      for (int i = 0; i < kBlock; ++i) {
        K dropped = block[(kBlock - 1 - i) * kParts];
        K::Order(keys[i], dropped);
      }
      SortBitonic<kBlock>(keys);
      for (int64_t remaining = last_block; remaining > 0; --remaining) {
        K* const better = block - kBlock * kParts;
        FLEXOPS_UNROLL
        for (int i = 0; i < kBlock; ++i) keys[kBlock + i] = better[i * kParts];
        MergeHalves<0, 2 * kBlock>(keys);
        FLEXOPS_UNROLL
        for (int i = 0; i < kBlock; ++i) block[i * kParts] = keys[kBlock + i];
        block = better;
      }
      FLEXOPS_UNROLL
      for (int i = 0; i < kBlock; ++i) block[i * kParts] = keys[i];
    }
  }

  HWY_NOINLINE void AppendEntries() {
    HWY_ALIGN T worst_squared[kLanes<T>], squared[kLanes<T>];
    HWY_ALIGN Index worst_index[kLanes<T>], index[kLanes<T>];
    hn::Store(worst_.squared, Tag<T>(), worst_squared);
    hn::Store(worst_.index, IndexTag<T>(), worst_index);
    for (int offer = 0; offer < pending_count_; ++offer) {
      hn::Store(pending_[offer].squared, Tag<T>(), squared);
      hn::Store(pending_[offer].index, IndexTag<T>(), index);
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        Entry* const entries = entries_ + lane * Capacity(k_);
        const Entry entry(squared[lane], index[lane]);
        entries[counts_[lane]] = entry;
        counts_[lane] += entry < Entry(worst_squared[lane], worst_index[lane]);
        if (counts_[lane] < Capacity(k_)) continue;
        std::nth_element(entries, entries + k_ - 1, entries + counts_[lane]);
        counts_[lane] = k_;
        worst_squared[lane] = entries[k_ - 1].first;
        worst_index[lane] = entries[k_ - 1].second;
      }
    }
    pending_count_ = 0;
    worst_ = {hn::Load(Tag<T>(), worst_squared), hn::Load(IndexTag<T>(), worst_index)};
  }

  HWY_NOINLINE void FinishEntries(int lanes, int32_t* const* indices, T* const* distances) {
    AppendEntries();
    for (int lane = 0; lane < lanes; ++lane) {
      Entry* const entries = entries_ + lane * Capacity(k_);
      const int64_t found = std::min(k_, counts_[lane]);
      std::nth_element(entries, entries + found, entries + counts_[lane]);
      std::sort(entries, entries + found);
      for (int64_t slot = 0; slot < k_; ++slot) {
        indices[lane][slot] = slot < found ? entries[slot].second : -1;
        distances[lane][slot] = slot < found ? std::sqrt(entries[slot].first) : kInfinity<T>;
      }
    }
  }

  Candidates<T> worst_;
  Candidates<T> pending_[kBlock + kMaxOffers];
  int pending_count_;
  int64_t k_;
  K* sorted_;       // [slots, kParts], up to kMaxMergedK
  Entry* entries_;  // [lanes, Capacity], beyond it
  int64_t counts_[kLanes<T>];
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_KNN_BEST_SIMD_H_
