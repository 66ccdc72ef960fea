// Farthest-point sampling of one cloud.
//
// Successive samples lie far apart, so in a large cloud each one misses the cache. But a point's
// turn is settled as soon as taking it would lower no point that ranks before it: nothing can then
// lower its own distance either. So all samples down to some distance are found in one sweep
// through space, and sorted afterwards. The result is the same as taking them one by one.
#ifndef CC_KERNELS_SAMPLE_FARTHEST_SIMD_H_
#define CC_KERNELS_SAMPLE_FARTHEST_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/sample/distance_tree_simd.h"

FLEXOPS_SIMD_BEGIN

template <typename T, int kDims>
class FarthestSampler {
 public:
  using Tree = DistanceTree<T, kDims>;
  using Point = typename Tree::Point;

  // `taken` has room for all the tree's `size` points.
  FarthestSampler(Tree& tree, int64_t size, Point* taken)
      : tree_(tree), size_(size), taken_(taken) {}

  void Sample(int64_t wanted, int32_t* indices) {
    const bool sweeps_pay = kDims != 0 && size_ >= kMinSweptPoints;
    while (count_ < wanted) {
      const int64_t batch = std::min(count_ / 2, (wanted - count_) * 7 / 8);
      const T least = sweeps_pay && batch >= kMinBatch ? DistanceAfter(batch) : 0;
      if (least > 0) {
        Sweep(least);
      } else {
        Take(tree_.Farthest());
      }
    }
    for (int64_t i = 0; i < wanted; ++i) indices[i] = taken_[i].index;
  }

 private:
  static constexpr int64_t kMinSweptPoints = 1 << 18, kMinBatch = 256;

  HWY_INLINE void Take(const Point& point) {
    taken_[count_++] = point;
    tree_.Take(point.place);
  }

  // A guess, from the power law that the distances have followed. Only the speed depends on it.
  T DistanceAfter(int64_t batch) const {
    const T now = tree_.Farthest().distance;
    const T per_doubling = std::max<T>(now / taken_[count_ / 2].distance, 0.25);  // as on a line
    return now * std::pow(per_doubling, std::log2(1 + static_cast<T>(batch) / count_));
  }

  void Sweep(T least) {
    const int64_t first = count_;
    tree_.WhileAnyReaches(least, [&](const Point& point) { Settle(point); });
    std::sort(taken_ + first, taken_ + count_);
  }

  // Takes `point` or lowers it. Those that wait for their turn are stacked at the far end of
  // `taken_`, each ranking before the last, so none is there twice.
  HWY_INLINE void Settle(const Point& point) {
    Point* const bottom = taken_ + size_;
    Point* top = bottom;
    *--top = point;
    while (top != bottom) {
      const Point waiting = *top;
      if (tree_.At(waiting.place).distance != waiting.distance) {
        ++top;
      } else if (const Point earlier = tree_.FirstLoweredBy(waiting); earlier < waiting) {
        *--top = earlier;
      } else {
        ++top;
        Take(waiting);
      }
    }
  }

  Tree& tree_;
  int64_t size_;
  Point* taken_;
  int64_t count_ = 0;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SAMPLE_FARTHEST_SIMD_H_
