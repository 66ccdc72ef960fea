// The lowest levels of kd-trees in up to three dimensions, ordered without a branch.
//
// A bucket is a subtree of up to 256 points. Each of its points becomes one word: a byte for each
// coordinate, on a grid over the bucket's box, and a byte for its place. Sorting networks then
// halve one bucket in each lane. The grid only decides how good a tree is, since its boxes are
// measured on the points themselves.
#ifndef CC_KERNELS_SPATIAL_BUCKETS_SIMD_H_
#define CC_KERNELS_SPATIAL_BUCKETS_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/spatial/sorting_network_simd.h"

FLEXOPS_SIMD_BEGIN

constexpr int kBucket = 256;

class Buckets {
 public:
  static constexpr int kAtOnce = kLanes<uint32_t>;

  // None will hold more than `largest` points.
  explicit Buckets(int largest) {
    while (size_ < largest) size_ *= 2;
    for (int i = 0; i < size_; ++i) words_[i].bits = hn::Set(d, kNoPoint);
  }

  // The coordinates lie in three columns, `pitch` apart. `low` is a corner of their box, and
  // `length` its longest side.
  template <typename T>
  void Fill(int lane, const T* columns, int64_t pitch, int count, const T* low, T length) {
    const Tag<T> dt;
    const hn::Rebind<int32_t, Tag<T>> di;
    const auto scale = hn::Set(dt, 255 / length);
    const Vec<T> corner[] = {hn::Set(dt, low[0]), hn::Set(dt, low[1]), hn::Set(dt, low[2])};
    const auto make_words = [&](int first, int used) FLEXOPS_INLINE_LAMBDA {
      auto words = hn::Zero(di);
      FLEXOPS_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        const auto some = LoadSome(dt, columns + axis * pitch + first, used);
        auto cells = hn::Mul(hn::Sub(some, corner[axis]), scale);
        // A box of no length, or of one that overflows, gives NaN.
        cells = hn::IfThenElseZero(hn::Lt(cells, hn::Set(dt, 256)), cells);
        if constexpr (std::is_same_v<T, float>) {
          words = hn::ShiftLeft<8>(hn::Or(words, hn::ConvertInRangeTo(di, cells)));
        } else {
          words = hn::ShiftLeft<8>(hn::Or(words, hn::DemoteInRangeTo(di, cells)));
        }
      }
      HWY_ALIGN int32_t made[kLanes<T>];
      hn::Store(hn::Or(words, hn::Iota(di, first)), di, made);
#pragma GCC unroll 16
      for (int i = 0; i < used; ++i) std::memcpy(Byte(first + i, lane), made + i, 4);
    };
    int first = 0;
    for (; first + kLanes<T> <= count; first += kLanes<T>) make_words(first, kLanes<T>);
    if (first < count) make_words(first, count - first);
  }

  // Halves the buckets along their longest axes, and the halves in turn, down to leaves. Within a
  // leaf, points keep their order.
  template <int kLeaf>
  void Order() {
    for (int size = size_; size > kLeaf; size /= 2) {
      for (Word* node = words_; node < words_ + size_; node += size) {
        PutLongestAxisFirst(node, size);
        SortHalvesAndPart(node, size);
      }
    }
    for (Word* leaf = words_; leaf < words_ + size_; leaf += kLeaf) {
      InRegisters<kLeaf>(leaf, [](Word* held) FLEXOPS_INLINE_LAMBDA {
        FLEXOPS_UNROLL
        for (int i = 0; i < kLeaf; ++i) held[i].bits = hn::And(held[i].bits, hn::Set(d, 255));
        Sort<0, kLeaf>(held);
      });
    }
  }

  // Which of the points that a lane was filled with belongs at `position`.
  int Place(int lane, int position) { return *Byte(position, lane); }

 private:
  static constexpr Tag<uint32_t> d{};
  static constexpr uint32_t kNoPoint = ~0u;  // sorts last
  static constexpr int kHeld = 8;            // words that a network keeps in registers

  struct Word {
    static HWY_INLINE void Order(Word& low, Word& high) {
      const auto smaller = hn::Min(low.bits, high.bits);
      high.bits = hn::Max(low.bits, high.bits);
      low.bits = smaller;
    }

    Vec<uint32_t> bits;
  };

  uint8_t* Byte(int position, int lane) {
    return reinterpret_cast<uint8_t*>(words_ + position) + 4 * lane;
  }

  // All axes share one scale, so nothing needs to remember which byte is which.
  static HWY_INLINE void PutLongestAxisFirst(Word* words, int count) {
    const Tag<uint8_t> d8;
    auto low = hn::Set(d8, 255), high = hn::Zero(d8);
    for (int i = 0; i < count; ++i) {
      const auto word = words[i].bits;
      const auto real = hn::IfThenZeroElse(hn::Eq(word, hn::Set(d, kNoPoint)), word);
      low = hn::Min(low, hn::BitCast(d8, word));
      high = hn::Max(high, hn::BitCast(d8, real));
    }
    const auto lengths = hn::BitCast(d, hn::SaturatedSub(high, low));
    const auto top = hn::Set(d, 0xff000000);
    const auto first = hn::And(lengths, top), second = hn::And(hn::ShiftLeft<8>(lengths), top),
               third = hn::And(hn::ShiftLeft<16>(lengths), top);
    const auto third_wins = hn::Gt(third, hn::Max(first, second));
    const auto with_third = hn::IfThenElseZero(third_wins, top);
    const auto with_second = hn::IfThenElseZero(hn::AndNot(third_wins, hn::Gt(second, first)), top);
    for (int i = 0; i < count; ++i) {
      const auto word = words[i].bits;
      const auto a = hn::And(hn::Xor(word, hn::ShiftLeft<8>(word)), with_second);
      const auto b = hn::And(hn::Xor(word, hn::ShiftLeft<16>(word)), with_third);
      words[i].bits =
          hn::Xor(word, hn::Or(hn::Or3(a, b, hn::ShiftRight<8>(a)), hn::ShiftRight<16>(b)));
    }
  }

  template <int kCount, typename Network>
  static HWY_INLINE void InRegisters(Word* words, Network&& network) {
    Word held[kCount];
    FLEXOPS_UNROLL
    for (int i = 0; i < kCount; ++i) held[i].bits = words[i].bits;
    network(held);
    FLEXOPS_UNROLL
    for (int i = 0; i < kCount; ++i) words[i].bits = held[i].bits;
  }

  // A bitonic sort, less its last merge: the lower half of the words ends up before the upper.
  static void SortHalvesAndPart(Word* words, int count) {
    Word* const end = words + count;
    for (Word* run = words; run < end; run += kHeld) {
      InRegisters<kHeld>(run, [](Word* held) FLEXOPS_INLINE_LAMBDA { Sort<0, kHeld>(held); });
    }
    for (int size = 2 * kHeld;; size *= 2) {
      for (Word* run = words; run < end; run += size) {
        for (int i = 0; i < size / 2; i += 4) {
          FLEXOPS_UNROLL
          for (int j = 0; j < 4; ++j) Word::Order(run[i + j], run[size - 1 - i - j]);
        }
      }
      if (size == count) return;
      for (int step = size / 4; step >= kHeld; step /= 2) {
        for (Word* run = words; run < end; run += 2 * step) {
          for (int i = 0; i < step; i += 4) {
            FLEXOPS_UNROLL
            for (int j = 0; j < 4; ++j) Word::Order(run[i + j], run[i + j + step]);
          }
        }
      }
      for (Word* run = words; run < end; run += kHeld) {
        InRegisters<kHeld>(run, [](Word* held) FLEXOPS_INLINE_LAMBDA { SortBitonic<kHeld>(held); });
      }
    }
  }

  int size_ = 2 * kHeld;
  Word words_[kBucket];
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SPATIAL_BUCKETS_SIMD_H_
