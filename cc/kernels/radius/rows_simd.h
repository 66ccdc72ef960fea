// Collects the neighbours of one vector of queries, and sorts each query's row.
#ifndef CC_KERNELS_RADIUS_ROWS_SIMD_H_
#define CC_KERNELS_RADIUS_ROWS_SIMD_H_

#include <numeric>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/radius/radius.h"
#include "cc/kernels/spatial/select_simd.h"
#include "cc/kernels/spatial/sorting_network_simd.h"

FLEXOPS_SIMD_BEGIN

// Rows are collected one after another. They are then turned so that each has a lane, where
// one sorting network orders them all.
template <typename T>
class Rows {
 public:
  using Index = hn::TFromD<IndexTag<T>>;

  // `lengths` has one for each lane, which is exactly what will be appended.
  HWY_INLINE explicit Rows(const Index* lengths) : lengths_(lengths) {
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      longest_ = std::max<int64_t>(longest_, lengths[lane]);
      edges_ += lengths[lane];
    }
    // A few long rows among short ones would waste most of the network's memory.
    in_lanes_ = longest_ <= kAlwaysInLanes || 4 * edges_ > longest_ * kLanes<T>;
    begins_[0] = 0;
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      begins_[lane + 1] = begins_[lane] + kLanes<T> + (in_lanes_ ? slots() : lengths[lane]);
      ends_[lane] = begins_[lane];
    }
  }

  int64_t edges() const { return edges_; }

  // The scratch memory that these rows need.
  int64_t Bytes() const { return 2 * RowBytes() + (in_lanes_ ? slots() * kParts * sizeof(K) : 0); }

  HWY_INLINE void Use(char* scratch) {
    squared_ = reinterpret_cast<T*>(scratch);
    indices_ = reinterpret_cast<T*>(scratch + RowBytes());
    keys_ = reinterpret_cast<K*>(scratch + 2 * RowBytes());
  }

  // Appends to a row those of candidates(i), for i < count, whose d² is at most `limit`.
  template <typename Make>
  HWY_INLINE void Append(int lane, Vec<T> limit, int count, Make&& candidates) {
    const Tag<T> d;
    T *const squared = squared_, *const indices = indices_;
    int64_t end = ends_[lane];
    for (int i = 0; i < count; ++i) {
      const Candidates<T> offered = candidates(i);
      const auto within = hn::Le(offered.squared, limit);
      StoreChosen(offered.squared, within, d, squared + end);
      end += StoreChosen(hn::BitCast(d, offered.index), within, d, indices + end);
    }
    ends_[lane] = end;
  }

  // Sorts the rows of the first `lanes` lanes, and writes them to their places in the result.
  HWY_INLINE void Finish(int lanes, const Edges<T>* places) {
    if (in_lanes_) SortInLanes();
    for (int lane = 0; lane < lanes; ++lane) {
      in_lanes_ ? Write(lane, places[lane]) : SortAndWrite(lane, places[lane]);
    }
  }

 private:
  using K = Keys<T>;
  static constexpr int kParts = K::kParts;
  static constexpr int kRun = 8;                // slots that are sorted in registers
  static constexpr int kTile = 16 / sizeof(T);  // lanes in 128 bits
  static constexpr int64_t kAlwaysInLanes = 4096;

  int64_t slots() const { return RoundUp(longest_, kRun); }
  int64_t RowBytes() const { return RoundUp(begins_[kLanes<T>] * sizeof(T), 64); }

  int32_t IndexAt(int64_t position) const {
    Index index;
    std::memcpy(&index, indices_ + position, sizeof(index));
    return index;
  }

  // Transposes the square that kTile vectors form in each 128 bits.
  static HWY_INLINE void Transpose(Vec<T>* tile) {
    const Tag<T> d;
    FLEXOPS_UNROLL
    for (int round = 1; round < kTile; round *= 2) {
      Vec<T> mixed[kTile];
      FLEXOPS_UNROLL
      for (int i = 0; i < kTile / 2; ++i) {
        mixed[2 * i] = hn::InterleaveLower(d, tile[i], tile[i + kTile / 2]);
        mixed[2 * i + 1] = hn::InterleaveUpper(d, tile[i], tile[i + kTile / 2]);
      }
      FLEXOPS_UNROLL
      for (int i = 0; i < kTile; ++i) tile[i] = mixed[i];
    }
  }

  // These move a vector from and to pieces of 128 bits that lie `step` values apart.
  template <typename D>
  static HWY_INLINE hn::Vec<D> LoadPieces(D d, const T* values, int64_t step) {
    if constexpr (hn::MaxLanes(D()) == kTile) {
      return hn::LoadU(d, values);
    } else {
      const hn::Half<D> half;
      const T* const upper = values + hn::MaxLanes(half) / kTile * step;
      return hn::Combine(d, LoadPieces(half, upper, step), LoadPieces(half, values, step));
    }
  }

  template <typename D>
  static HWY_INLINE void StorePieces(hn::Vec<D> vector, D d, T* values, int64_t step) {
    if constexpr (hn::MaxLanes(D()) == kTile) {
      hn::StoreU(vector, d, values);
    } else {
      const hn::Half<D> half;
      T* const upper = values + hn::MaxLanes(half) / kTile * step;
      StorePieces(hn::LowerHalf(half, vector), half, values, step);
      StorePieces(hn::UpperHalf(half, vector), half, upper, step);
    }
  }

  // Turns kTile slots of every row into one vector for each slot, and back.
  static HWY_INLINE void LoadTile(const T* rows, int64_t stride, Vec<T>* tile) {
    FLEXOPS_UNROLL
    for (int i = 0; i < kTile; ++i)
      tile[i] = LoadPieces(Tag<T>(), rows + i * stride, kTile * stride);
    Transpose(tile);
  }

  static HWY_INLINE void StoreTile(Vec<T>* tile, T* rows, int64_t stride) {
    Transpose(tile);
    FLEXOPS_UNROLL
    for (int i = 0; i < kTile; ++i)
      StorePieces(tile[i], Tag<T>(), rows + i * stride, kTile * stride);
  }

  HWY_NOINLINE void SortInLanes() {
    const Tag<T> d;
    const IndexTag<T> di;
    const int64_t stride = begins_[1], padded = slots(), longest = longest_;
    T *const all_squared = squared_, *const all_indices = indices_;
    K* const keys = keys_;
    Vec<T> squared[kTile], indices[kTile];

    auto remaining = hn::LoadU(di, lengths_);
    for (int64_t first = 0; first < padded; first += kTile) {
      LoadTile(all_squared + first, stride, squared);
      LoadTile(all_indices + first, stride, indices);
      FLEXOPS_UNROLL
      for (int i = 0; i < kTile; ++i) {
        const auto real = hn::Gt(remaining, hn::Zero(di));
        remaining = hn::Sub(remaining, hn::Set(di, 1));
        K::Pack({hn::IfThenElse(hn::RebindMask(d, real), squared[i], hn::Set(d, kInfinity<T>)),
                 hn::IfThenElse(real, hn::BitCast(di, indices[i]), hn::Set(di, kMissing))},
                keys + (first + i) * kParts);
      }
    }

    Index part_lengths[kParts] = {};
    FLEXOPS_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      part_lengths[K::PartOf(lane)] = std::max(part_lengths[K::PartOf(lane)], lengths_[lane]);
    }
    for (int part = 0; part < kParts; ++part) {
      SortRuns(keys + part, CeilDiv(part_lengths[part], kRun));
    }

    for (int64_t first = 0; first < longest; first += kTile) {
      FLEXOPS_UNROLL
      for (int i = 0; i < kTile; ++i) {
        const Candidates<T> slot = K::Unpack(keys + (first + i) * kParts);
        squared[i] = slot.squared;
        indices[i] = hn::BitCast(d, slot.index);
      }
      StoreTile(squared, all_squared + first, stride);
      StoreTile(indices, all_indices + first, stride);
    }
  }

  static HWY_INLINE void LoadRun(const K* keys, int64_t run, K* held) {
    FLEXOPS_UNROLL
    for (int i = 0; i < kRun; ++i) held[i] = keys[(run * kRun + i) * kParts];
  }

  static HWY_INLINE void StoreRun(const K* held, K* keys, int64_t run) {
    FLEXOPS_UNROLL
    for (int i = 0; i < kRun; ++i) keys[(run * kRun + i) * kParts] = held[i];
  }

  // Batcher's merge exchange (Knuth, 5.2.2 M), which takes any count. Its elements here are
  // sorted runs, and to exchange two is to merge them.
  static HWY_NOINLINE void SortRuns(K* keys, int64_t runs) {
    K held[2 * kRun];
    for (int64_t run = 0; run < runs; ++run) {
      LoadRun(keys, run, held);
      Sort<0, kRun>(held);
      StoreRun(held, keys, run);
    }
    if (runs < 2) return;
    const int64_t top = int64_t{1} << hwy::FloorLog2(runs - 1);
    for (int64_t p = top; p > 0; p /= 2) {
      for (int64_t q = 2 * top, r = 0, gap = p; q > p; q /= 2, gap = q - p, r = p) {
        // Every i whose bit p is as in r.
        for (int64_t i = r; i + gap < runs; i += 1 + (((i + 1) ^ r) & p)) {
          LoadRun(keys, i, held);
          LoadRun(keys, i + gap, held + kRun);
          MergeHalves<0, 2 * kRun>(held);
          StoreRun(held, keys, i);
          StoreRun(held + kRun, keys, i + gap);
        }
      }
    }
  }

  HWY_INLINE void Write(int lane, Edges<T> place) const {
    const Tag<T> d;
    const int64_t begin = begins_[lane], length = lengths_[lane];
    const T *const squared = squared_ + begin, *const indices = indices_ + begin;
    if (length < kLanes<T>) {
      for (int64_t i = 0; i < length; ++i) {
        place.indices[i] = IndexAt(begin + i);
        place.distances[i] = std::sqrt(squared[i]);
      }
      return;
    }
    for (int64_t next = 0; next < length; next += kLanes<T>) {
      // The last vector overlaps the one before it, since the next row is another thread's.
      const int64_t i = std::min(next, length - kLanes<T>);
      const hn::Rebind<uint32_t, Tag<T>> narrow;
      const auto wide = hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), hn::LoadU(d, indices + i));
      auto* const to = reinterpret_cast<uint32_t*>(place.indices + i);
      if constexpr (sizeof(T) == sizeof(uint32_t)) {
        hn::StoreU(wide, narrow, to);
      } else {
        hn::StoreU(hn::TruncateTo(narrow, wide), narrow, to);
      }
      hn::StoreU(hn::Sqrt(hn::LoadU(d, squared + i)), d, place.distances + i);
    }
  }

  HWY_NOINLINE void SortAndWrite(int lane, Edges<T> place) const {
    const int64_t begin = begins_[lane], length = lengths_[lane];
    const T* const squared = squared_ + begin;
    int32_t* const order = place.indices;
    std::iota(order, order + length, 0);
    std::sort(order, order + length, [&](int32_t a, int32_t b) {
      if (squared[a] != squared[b]) return squared[a] < squared[b];
      return IndexAt(begin + a) < IndexAt(begin + b);
    });
    for (int64_t i = 0; i < length; ++i) {
      place.distances[i] = std::sqrt(squared[order[i]]);
      place.indices[i] = IndexAt(begin + order[i]);
    }
  }

  const Index* lengths_;
  int64_t longest_ = 0, edges_ = 0;
  bool in_lanes_;
  int64_t begins_[kLanes<T> + 1], ends_[kLanes<T>];
  T* squared_;
  T* indices_;  // the bits of an Index each
  K* keys_;     // [slots, kParts]
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_RADIUS_ROWS_SIMD_H_
