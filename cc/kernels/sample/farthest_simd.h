// Farthest-point sampling of one cloud.
//
// Successive samples lie far apart, so in a large cloud each one misses the cache. But a point's
// turn is settled as soon as taking it would lower no point that ranks before it: nothing can then
// lower its own distance either. So all samples down to some distance are found in one sweep
// through space, and sorted afterwards. The result is the same as taking them one by one.
//
// Threads sweep different parts of the cloud at once. They leave alone the points whose turn
// depends on another part, and later passes over fewer, larger parts settle those.
#ifndef CC_KERNELS_SAMPLE_FARTHEST_SIMD_H_
#define CC_KERNELS_SAMPLE_FARTHEST_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/sample/distance_tree_simd.h"

FLEXOPS_SIMD_BEGIN

// Takes the points of a tree, or of a part of one, whose turn is settled.
template <typename Tree>
class Sweeper {
 public:
  using Point = typename Tree::Point;

  // [begin, end) has room for all the tree's points. `patience` bounds the steps that are spent on
  // points whose turn depends on another part.
  Sweeper(Tree& tree, Point* begin, Point* end, int64_t patience)
      : tree_(tree), next_(begin), bottom_(end), patience_(patience) {}

  // Returns the end of the points taken.
  template <typename T>
  Point* SweepDownTo(T least) {
    tree_.WhileAnyReaches(least,
                          [&](const Point& point) { return patience_ > 0 && Settle(point); });
    return next_;
  }

 private:
  // Takes `point` or lowers it, or returns false. Those that wait for their turn are stacked at the
  // far end of the room, each ranking before the last, so none is there twice.
  HWY_INLINE bool Settle(const Point& point) {
    Point* top = bottom_;
    *--top = point;
    while (top != bottom_) {
      const Point waiting = *top;
      if (tree_.At(waiting.place).distance != waiting.distance) {
        ++top;
      } else if (tree_.ReachesOut(waiting)) {
        patience_ -= bottom_ - top - 1;
        return false;
      } else if (const Point earlier = tree_.FirstLoweredBy(waiting); earlier < waiting) {
        *--top = earlier;
      } else {
        ++top;
        *next_++ = waiting;
        tree_.Take(waiting.place);
      }
    }
    return true;
  }

  Tree& tree_;
  Point *next_, *bottom_;
  int64_t patience_;
};

template <typename T, int kDims>
class FarthestSampler {
 public:
  using Tree = DistanceTree<T, kDims>;
  using Point = typename Tree::Point;

  // `scratch` has room for twice the tree's `size` points. The cloud has `threads` to itself.
  FarthestSampler(const Cpu& cpu, int threads, Tree& tree, int64_t size, Point* scratch)
      : cpu_(cpu),
        threads_(threads),
        tree_(tree),
        size_(size),
        taken_(scratch),
        spare_(scratch + size) {}

  void Sample(int64_t wanted, int32_t* indices) {
    const bool sweeps_pay = size_ >= (threads_ > 1 ? kMinSharedPoints : kMinSweptPoints);
    while (count_ < wanted) {
      if constexpr (kDims != 0) {
        const int64_t batch = std::min(count_ / 2, (wanted - count_) * 7 / 8);
        const T least = sweeps_pay && batch >= kMinBatch ? DistanceAfter(batch) : 0;
        if (least > 0) {
          Sweep(least, batch);
          continue;
        }
      }
      taken_[count_] = tree_.Farthest();
      tree_.Take(taken_[count_++].place);
    }
    SortLastSweep();
    for (int64_t i = 0; i < wanted; ++i) indices[i] = taken_[i].index;
  }

 private:
  static constexpr int64_t kMinSweptPoints = 1 << 18, kMinSharedPoints = 1 << 15, kMinBatch = 256;

  // A guess, from the power law that the distances have followed. Only the speed depends on it.
  T DistanceAfter(int64_t batch) const {
    const T now = tree_.Farthest().distance;
    const T per_doubling = std::max<T>(now / taken_[count_ / 2].distance, 0.25);  // as on a line
    return now * std::pow(per_doubling, std::log2(1 + static_cast<T>(batch) / count_));
  }

  void SortLastSweep() {
    std::sort(taken_ + unsorted_.first, taken_ + unsorted_.second);
    unsorted_ = {};
  }

  // Takes every sample whose distance is at least `least`. They are about `batch`.
  void Sweep(T least, int64_t batch) {
    const int64_t first = count_;
    const int most_parts = threads_ > 1 ? std::min(2 << hwy::FloorLog2(threads_), Tree::kWidth) : 1;
    for (int parts = most_parts; parts > 1; parts /= 4) SweepParts(least, batch, parts);
    SweepParts(least, batch, 1);
    unsorted_ = {first, count_};
  }

  void SweepParts(T least, int64_t batch, int parts) {
    const int lanes = Tree::kWidth / parts;
    Point* ends[Tree::kWidth];
    const auto room = [&](int part) { return spare_ + tree_.FirstPlace(part * lanes); };
    // The sort is one more task, and evens out the threads' work.
    cpu_.ParallelFor(parts + (unsorted_.second > 0), [&](int64_t part, int) {
      if (part == parts) return SortLastSweep();
      Tree tree = tree_.Part(part * lanes, (part + 1) * lanes);
      ends[part] = Sweeper(tree, room(part), room(part + 1), batch / parts).SweepDownTo(least);
    });
    for (int part = 0; part < parts; ++part) {
      tree_.Rejoin(part * lanes, (part + 1) * lanes);
      count_ = std::copy(room(part), ends[part], taken_ + count_) - taken_;
    }
  }

  const Cpu& cpu_;
  int threads_;
  Tree& tree_;
  int64_t size_;
  Point *taken_, *spare_;
  int64_t count_ = 0;
  std::pair<int64_t, int64_t> unsorted_;  // a range of `taken_`
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SAMPLE_FARTHEST_SIMD_H_
