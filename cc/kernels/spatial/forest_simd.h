// One median-split kd-tree for each cloud of a batch.
#ifndef CC_KERNELS_SPATIAL_FOREST_SIMD_H_
#define CC_KERNELS_SPATIAL_FOREST_SIMD_H_

#include <vector>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/spatial/clouds.h"
#include "cc/kernels/spatial/select_simd.h"

FLEXOPS_SIMD_BEGIN

// A record is a point's coordinates and then its index, padded to a multiple of 4 values.
// kDims is 3, for up to three dimensions (zeros add nothing to a distance), or 0 for any.
template <typename T, int kDims>
struct RecordLayout {
  int64_t dims() const { return kDims ? kDims : any_dims; }
  int64_t stride() const { return RoundUp(dims() + 1, 4); }

  int32_t Index(const T* record) const {
    int32_t index;
    std::memcpy(&index, record + dims(), sizeof(index));
    return index;
  }
  void SetIndex(T* record, int32_t index) const {
    std::memcpy(record + dims(), &index, sizeof(index));
  }

  int64_t any_dims;
};

// A node and the records below it. Nodes are numbered in preorder, and every leaf but a
// cloud's last is full, so the children follow from the count.
template <int kLeaf>
struct BasicSubtree {
  int64_t LeftLeaves() const { return (CeilDiv(count, kLeaf) + 1) >> 1; }
  BasicSubtree Left() const { return {node + 1, begin, LeftLeaves() * kLeaf}; }
  BasicSubtree Right() const {
    return {node + 2 * LeftLeaves(), begin + LeftLeaves() * kLeaf, count - LeftLeaves() * kLeaf};
  }

  int64_t node, begin, count;
};

template <typename T, int kDims>
class Forest {
 public:
  // A leaf is also what is searched for at once, one query to a lane.
  static constexpr int kLeaf = std::max(kLanes<T>, 8);
  using Subtree = BasicSubtree<kLeaf>;

  // Collects each cloud's real points, in their order.
  Forest(const Cpu& cpu, const Clouds<T>& clouds, int64_t dims)
      : layout_{dims},
        total_(clouds.total()),
        records_(cpu.Allocate<T>(total_, layout_.stride())),
        roots_(cpu.Allocate<Subtree>(clouds.count)),
        clouds_(clouds.count) {
    const int64_t clouds_per_task = 1 + kPointsPerTask * clouds_ / (total_ + 1);
    cpu.ParallelRanges(clouds_, clouds_per_task, [&](int64_t begin, int64_t end, int) {
      for (int64_t cloud = begin; cloud < end; ++cloud) Collect(clouds, cloud, dims);
    });
  }

  // Orders the records into trees. Equal points stay in the order of their indices.
  void BuildTrees(const Cpu& cpu) {
    int64_t nodes = 0;
    std::vector<Job> large, small;
    const int64_t share = std::max(kPointsPerTask, total_ / (8 * cpu.workers()));
    const auto add = [&](const Job& job) {
      (job.tree.count > share ? large : small).push_back(job);
    };
    for (int64_t cloud = 0; cloud < clouds_; ++cloud) {
      if (roots_[cloud].count == 0) continue;
      roots_[cloud].node = nodes;
      nodes += 2 * CeilDiv(roots_[cloud].count, kLeaf) - 1;
      add({roots_[cloud], false});
    }
    boxes_ = cpu.Allocate<T>(2 * nodes, layout_.stride());
    spare_ = cpu.Allocate<T>(total_, layout_.stride());
    // Nodes too large for one task are split a level at a time.
    while (!large.empty()) {
      const std::vector<Job> level = std::exchange(large, {});
      cpu.ParallelFor(level.size(), [&](int64_t i, int) { Split(level[i]); });
      for (const Job& job : level) {
        add({job.tree.Left(), !job.in_spare});
        add({job.tree.Right(), !job.in_spare});
      }
    }
    cpu.ParallelFor(small.size(), [&](int64_t i, int) { Build(small[i]); });
  }

  RecordLayout<T, kDims> layout() const { return layout_; }
  const Subtree& Root(int64_t cloud) const { return roots_[cloud]; }
  const T* Record(int64_t position) const { return records_ + position * layout_.stride(); }
  // Two records: the node's low corner, with its lowest index, and its high corner.
  const T* Box(int64_t node) const { return boxes_ + 2 * node * layout_.stride(); }

 private:
  static constexpr int64_t kPointsPerTask = 4096;

  // Each split moves the records from one buffer to the other.
  struct Job {
    Subtree tree;
    bool in_spare;
  };

  T* Buffer(bool spare, int64_t position) const {
    return (spare ? spare_ : records_) + position * layout_.stride();
  }

  void Collect(const Clouds<T>& clouds, int64_t cloud, int64_t dims) {
    const int64_t begin = clouds.Begin(cloud), size = clouds.Size(cloud);
    const int64_t first_index = clouds.FirstIndex(cloud);
    const T* point = clouds.coordinates + begin * dims;
    int64_t count = 0;
    for (int64_t i = 0; i < size; ++i, point += dims) {
      T* const record = Buffer(false, begin + count);
      std::fill_n(record + layout_.stride() - 4, 4, T{0});
      bool real = true;
      for (int64_t axis = 0; axis < dims; ++axis) {
        record[axis] = point[axis];
        real &= std::isfinite(point[axis]);
      }
      layout_.SetIndex(record, first_index + i);
      count += real;
    }
    roots_[cloud] = {0, begin, count};
  }

  void Build(const Job& job) {
    if (job.tree.count > kLeaf) {
      Split(job);
      Build({job.tree.Left(), !job.in_spare});
      Build({job.tree.Right(), !job.in_spare});
      return;
    }
    Bound(job);
    if (job.in_spare) {
      std::copy_n(Buffer(true, job.tree.begin), job.tree.count * layout_.stride(),
                  Buffer(false, job.tree.begin));
    }
  }

  // Writes the node's box, and returns its longest axis.
  int64_t Bound(const Job& job) {
    const hn::CappedTag<T, 4> d;
    const int64_t stride = layout_.stride(), count = job.tree.count;
    const T* const records = Buffer(job.in_spare, job.tree.begin);
    T* const low = boxes_ + 2 * job.tree.node * stride;
    T* const high = low + stride;
    for (int64_t axis = 0; axis < layout_.dims(); axis += hn::Lanes(d)) {
      auto lowest = hn::LoadU(d, records + (count - 1) * stride + axis), highest = lowest;
      for (int64_t i = 0; i + 1 < count; i += 2) {
        const auto a = hn::LoadU(d, records + i * stride + axis);
        const auto b = hn::LoadU(d, records + (i + 1) * stride + axis);
        lowest = hn::Min(lowest, hn::Min(a, b));
        highest = hn::Max(highest, hn::Max(a, b));
      }
      hn::StoreU(lowest, d, low + axis);
      hn::StoreU(highest, d, high + axis);
    }
    layout_.SetIndex(low, layout_.Index(records));  // splits are stable, so the first is lowest
    int64_t longest = 0;
    T length = 0;
    for (int64_t axis = 0; axis < layout_.dims(); ++axis) {
      longest = high[axis] - low[axis] > length ? axis : longest;
      length = std::max(length, high[axis] - low[axis]);
    }
    return longest;
  }

  void Split(const Job& job) {
    const int64_t axis = Bound(job);
    const int64_t stride = layout_.stride(), count = job.tree.count;
    const int64_t left_count = job.tree.Left().count;
    const T* from = Buffer(job.in_spare, job.tree.begin);
    T* const to = Buffer(!job.in_spare, job.tree.begin);

    T* const keys = to;  // free until the records move
    for (int64_t i = 0; i < count; ++i) keys[i] = from[i * stride + axis];
    const Selected<T> cut = Select(keys, keys + count, count, left_count);

    int64_t left = 0, right = left_count;
    const T* const end = from + count * stride;
    const auto move = [&](int64_t goes_left) FLEXOPS_INLINE_LAMBDA {
      std::memcpy(to + (right + ((left - right) & -goes_left)) * stride, from, stride * sizeof(T));
      left += goes_left;
      right += 1 - goes_left;
      from += stride;
    };
    // The first of the points on the cut fill up the left side.
    for (int64_t ties = left_count - cut.smaller; ties > 0;) {
      const T key = from[axis];
      ties -= (key <= cut.value) - (key < cut.value);
      move(key <= cut.value);
    }
    while (from != end) move(from[axis] < cut.value);
  }

  RecordLayout<T, kDims> layout_;
  int64_t total_;
  T* records_;
  Subtree* roots_;
  int64_t clouds_;
  T* spare_ = nullptr;
  T* boxes_ = nullptr;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SPATIAL_FOREST_SIMD_H_
