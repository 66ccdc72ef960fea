// A forest's points once more, laid out so that a vector holds one axis of several points.
#ifndef CC_KERNELS_RADIUS_BLOCKS_SIMD_H_
#define CC_KERNELS_RADIUS_BLOCKS_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/spatial/forest_simd.h"
#include "cc/kernels/spatial/sorting_network_simd.h"

FLEXOPS_SIMD_BEGIN

// A block is [dims + 1, lanes]: the coordinates of consecutive records, and then their indices.
// Each cloud is padded to whole leaves with NaN, which is within no radius of anything.
template <typename T, int kDims>
class Blocks {
 public:
  using Index = hn::TFromD<IndexTag<T>>;
  static constexpr int kLeaf = Forest<T, kDims>::kLeaf;
  static constexpr int kPerLeaf = kLeaf / kLanes<T>;

  Blocks(const Cpu& cpu, const Clouds<T>& clouds, int64_t dims, bool with_trees)
      : forest_(cpu, clouds, dims),
        with_trees_(with_trees),
        clouds_(clouds.count),
        firsts_(cpu.Allocate<int64_t>(clouds_ + 1)) {
    if (with_trees) forest_.BuildTrees(cpu);
    firsts_[0] = 0;
    for (int64_t cloud = 0; cloud < clouds_; ++cloud) {
      firsts_[cloud + 1] = firsts_[cloud] + CeilDiv(forest_.Root(cloud).count, kLeaf) * kPerLeaf;
    }
    values_ = cpu.Allocate<T>(count(), stride());
    cpu.ParallelRanges(count(), kBlocksPerTask, [&](int64_t begin, int64_t end, int) {
      ForEach(begin, end, [&](int64_t cloud, int64_t block) { Fill(cloud, block); });
    });
  }

  const Forest<T, kDims>& forest() const { return forest_; }
  bool with_trees() const { return with_trees_; }
  int64_t count() const { return firsts_[clouds_]; }
  int64_t stride() const { return (forest_.layout().dims() + 1) * kLanes<T>; }

  int64_t First(int64_t cloud) const { return firsts_[cloud]; }
  const T* Block(int64_t block) const { return values_ + block * stride(); }

  // How many lanes of a block hold a point.
  int Filled(int64_t cloud, int64_t block) const {
    const int64_t left = forest_.Root(cloud).count - (block - First(cloud)) * kLanes<T>;
    return std::clamp<int64_t>(left, 0, kLanes<T>);
  }

  template <typename Visit>
  HWY_INLINE void ForEach(int64_t begin, int64_t end, Visit&& visit) const {
    int64_t cloud = std::upper_bound(firsts_, firsts_ + clouds_, begin) - firsts_ - 1;
    for (int64_t block = begin; block < end; ++block) {
      while (block >= First(cloud + 1)) ++cloud;
      visit(cloud, block);
    }
  }

 private:
  static constexpr int64_t kBlocksPerTask = 2048;

  void Fill(int64_t cloud, int64_t block) {
    const auto layout = forest_.layout();
    const int64_t first = forest_.Root(cloud).begin + (block - First(cloud)) * kLanes<T>;
    const int filled = Filled(cloud, block);
    T* const values = values_ + block * stride();
    if (filled < kLanes<T>) std::fill_n(values, stride(), std::numeric_limits<T>::quiet_NaN());
    for (int lane = 0; lane < filled; ++lane) {
      const T* const record = forest_.Record(first + lane);
      for (int64_t axis = 0; axis < layout.dims(); ++axis) {
        values[axis * kLanes<T> + lane] = record[axis];
      }
      const Index index = layout.Index(record);
      std::memcpy(values + layout.dims() * kLanes<T> + lane, &index, sizeof(index));
    }
  }

  Forest<T, kDims> forest_;
  bool with_trees_;
  int64_t clouds_;
  int64_t* firsts_;  // [clouds + 1]
  T* values_;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_RADIUS_BLOCKS_SIMD_H_
