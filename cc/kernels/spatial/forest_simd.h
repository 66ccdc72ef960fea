// One median-split kd-tree for each cloud of a batch.
#ifndef CC_KERNELS_SPATIAL_FOREST_SIMD_H_
#define CC_KERNELS_SPATIAL_FOREST_SIMD_H_

#include <atomic>
#include <vector>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/spatial/buckets_simd.h"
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

// Calls use(axis, low, high) with the corners of the box around up to kMost records, for a few
// axes at a time. What follows the last axis means nothing.
template <int kMost, typename T, int kDims, typename Use>
HWY_INLINE void EncloseRecords(RecordLayout<T, kDims> layout, const T* records, int64_t count,
                               Use&& use) {
  const hn::CappedTag<T, 4> d;
  for (int64_t axis = 0; axis < layout.dims(); axis += hn::Lanes(d)) {
    auto low = hn::LoadU(d, records + axis), high = low;
    const auto add = [&](int i) FLEXOPS_INLINE_LAMBDA {
      const auto next = hn::LoadU(d, records + i * layout.stride() + axis);
      low = hn::Min(low, next);
      high = hn::Max(high, next);
    };
    if (HWY_LIKELY(count >= kMost)) {
      FLEXOPS_UNROLL
      for (int i = 1; i < kMost; ++i) add(i);
    } else {
      for (int i = 1; i < count; ++i) add(i);
    }
    use(axis, low, high);
  }
}

// A node and the records below it. Nodes are numbered in preorder, and a left child holds the
// largest power of two that leaves a rest. So any 2^n records that begin at a multiple of 2^n in
// their cloud are a subtree, if they fill a leaf.
template <int kLeaf>
struct BasicSubtree {
  int64_t LeftCount() const { return int64_t{1} << (63 - __builtin_clzll(count - 1)); }
  BasicSubtree Left() const { return {node + 1, begin, LeftCount()}; }
  BasicSubtree Right() const {
    const int64_t left = LeftCount();
    return {node + left / (kLeaf / 2), begin + left, count - left};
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
    std::atomic<bool> all_real{true};
    cpu.ParallelRanges(total_, kValuesPerTask / layout_.stride() + 1,
                       [&](int64_t begin, int64_t end, int) {
                         if (!Collect(clouds, dims, begin, end)) all_real = false;
                       });
    for (int64_t cloud = 0; cloud < clouds_; ++cloud) {
      roots_[cloud] = {0, clouds.Begin(cloud), clouds.Size(cloud)};
    }
    if (all_real) return;
    const int64_t clouds_per_task = 1 + kPointsPerTask * clouds_ / (total_ + 1);
    cpu.ParallelRanges(clouds_, clouds_per_task, [&](int64_t begin, int64_t end, int) {
      for (int64_t cloud = begin; cloud < end; ++cloud) DropUnreal(roots_[cloud]);
    });
  }

  // Orders the records into trees. Equal points, and those of a leaf, stay in the order of their
  // indices.
  void Order(const Cpu& cpu) {
    const ScopedFlushSubnormals exact(false);
    // An odd number of cache lines keeps the columns in different sets of the cache.
    pitch_ = RoundUp(total_, 128 / sizeof(T)) + 64 / sizeof(T);
    columns_ = cpu.Allocate<T>(columns(), pitch_);
    cpu.ParallelRanges(total_, kValuesPerTask / layout_.stride() + 1,
                       [&](int64_t begin, int64_t end, int) { CopyToColumns(begin, end); });
    const Plan plan = MakePlan(cpu);
    for (const auto& level : plan.levels) {
      cpu.ParallelFor(level.size(), [&](int64_t i, int) { Split(level[i]); });
    }
    cpu.ParallelFor(plan.tasks.size(), [&](int64_t task, int) {
      Waiting waiting;
      for (const Subtree& tree : plan.tasks[task]) SplitDown(tree, waiting);
      Finish(waiting);
    });
  }

  // Orders the records, and gives every node its box.
  void BuildTrees(const Cpu& cpu) {
    Order(cpu);
    int64_t nodes = 0;
    for (int64_t cloud = 0; cloud < clouds_; ++cloud) {
      if (roots_[cloud].count == 0) continue;
      roots_[cloud].node = nodes;
      nodes += 2 * CeilDiv(roots_[cloud].count, kLeaf) - 1;
    }
    // The columns are done with, and have room unless the clouds are tiny.
    const int64_t values = 2 * nodes * layout_.stride();
    boxes_ = values <= columns() * pitch_ ? columns_ : cpu.Allocate<T>(values);
    const Plan plan = MakePlan(cpu);
    cpu.ParallelFor(plan.tasks.size(), [&](int64_t task, int) {
      for (const Subtree& tree : plan.tasks[task]) BoundAll(tree);
    });
    for (auto level = plan.levels.rbegin(); level != plan.levels.rend(); ++level) {
      for (const Subtree& tree : *level) JoinBoxes(tree);
    }
  }

  RecordLayout<T, kDims> layout() const { return layout_; }
  const Subtree& Root(int64_t cloud) const { return roots_[cloud]; }
  const T* Record(int64_t position) const { return records_ + position * layout_.stride(); }
  // Two records: the node's low corner, with its lowest index, and its high corner.
  const T* Box(int64_t node) const { return boxes_ + 2 * node * layout_.stride(); }

 private:
  static constexpr int64_t kPointsPerTask = 4096;
  static constexpr int64_t kValuesPerTask = 1 << 17;        // of plain copying
  static constexpr int kUnsplit = kDims ? kBucket : kLeaf;  // the most points that Split leaves
  static constexpr Tag<T> d{};
  static constexpr hn::CappedTag<T, 4> d4{};

  // How workers share the trees.
  struct Plan {
    std::vector<std::vector<Subtree>> levels;  // of the nodes that are too large for one task
    std::vector<std::vector<Subtree>> tasks;   // the subtrees below those
  };

  // Nodes that need no further Split, and wait for Finish.
  struct Waiting {
    Subtree trees[Buckets::kAtOnce];
    int count = 0;
  };

  int64_t columns() const { return layout_.dims() + 1; }
  T* MutableRecord(int64_t position) { return records_ + position * layout_.stride(); }
  T* MutableBox(int64_t node) { return boxes_ + 2 * node * layout_.stride(); }

  Plan MakePlan(const Cpu& cpu) const {
    const int64_t share = std::max(kPointsPerTask, total_ / (8 * cpu.workers()));
    Plan plan;
    std::vector<Subtree> large;
    // Small clouds share a task, so that their buckets fill a vector.
    int64_t room = 0;  // in the last task
    const auto add = [&](const Subtree& tree) {
      if (tree.count > share) return large.push_back(tree);
      if (room <= 0) {
        plan.tasks.emplace_back();
        room = kPointsPerTask;
      }
      plan.tasks.back().push_back(tree);
      room -= tree.count;
    };
    for (int64_t cloud = 0; cloud < clouds_; ++cloud) {
      if (roots_[cloud].count > 0) add(roots_[cloud]);
    }
    while (!large.empty()) {
      for (const Subtree& tree : plan.levels.emplace_back(std::exchange(large, {}))) {
        add(tree.Left());
        add(tree.Right());
      }
    }
    return plan;
  }

  // Writes the records of some rows, and says whether all are real.
  bool Collect(const Clouds<T>& clouds, int64_t dims, int64_t begin, int64_t end) {
    const auto layout = layout_;
    const auto copy = [&](auto axes) FLEXOPS_INLINE_LAMBDA {
      int64_t index = clouds.splits ? begin : begin % clouds.size;
      const int64_t wrap = clouds.splits ? -1 : clouds.size;
      const T* point = clouds.coordinates + begin * dims;
      for (T *record = MutableRecord(begin), *last = MutableRecord(end); record < last;
           record += layout.stride(), point += axes) {
        std::fill_n(record + layout.stride() - 4, 4, T{0});
        std::memcpy(record, point, axes * sizeof(T));
        layout.SetIndex(record, index);
        if (++index == wrap) index = 0;
      }
    };
    if constexpr (kDims != 0) {
      dims ? WithConstant<kDims>(dims, copy) : copy(0);
    } else {
      copy(dims);
    }
    auto real = hn::FirstN(d, kLanes<T>);
    for (int64_t i = begin * dims; i < end * dims; i += kLanes<T>) {
      real = hn::And(real, hn::IsFinite(LoadSome(d, clouds.coordinates + i, end * dims - i)));
    }
    return hn::AllTrue(d, real);
  }

  void DropUnreal(Subtree& root) {
    const int64_t end = root.begin + root.count;
    int64_t next = root.begin;
    for (int64_t position = next; position < end; ++position) {
      const T* const record = Record(position);
      bool real = true;
      for (int64_t axis = 0; axis < layout_.dims(); ++axis) real &= std::isfinite(record[axis]);
      std::memmove(MutableRecord(next), record, layout_.stride() * sizeof(T));
      next += real;
    }
    root.count = next - root.begin;
  }

  void CopyToColumns(int64_t begin, int64_t end) {
    for (; kDims != 0 && begin + kLanes<T> <= end; begin += kLanes<T>) {
      Vec<T> values[4];
      hn::LoadInterleaved4(d, Record(begin), values[0], values[1], values[2], values[3]);
      FLEXOPS_UNROLL
      for (int c = 0; c < 4; ++c) hn::StoreU(values[c], d, columns_ + c * pitch_ + begin);
    }
    for (; begin < end; ++begin) {
      for (int64_t c = 0; c < columns(); ++c) columns_[c * pitch_ + begin] = Record(begin)[c];
    }
  }

  void CopyToRecords(const Subtree& tree, T* records) const {
    const int64_t pitch = pitch_;
    const T* from = columns_ + tree.begin;
    const T* const end = from + tree.count;
    for (; kDims != 0 && from + kLanes<T> <= end; from += kLanes<T>, records += 4 * kLanes<T>) {
      hn::StoreInterleaved4(hn::LoadU(d, from), hn::LoadU(d, from + pitch),
                            hn::LoadU(d, from + 2 * pitch), hn::LoadU(d, from + 3 * pitch), d,
                            records);
    }
    for (; from < end; ++from, records += layout_.stride()) {
      std::fill_n(records + layout_.stride() - 4, 4, T{0});
      for (int64_t c = 0; c < columns(); ++c) records[c] = from[c * pitch];
    }
  }

  void SplitDown(const Subtree& tree, Waiting& waiting) {
    if (tree.count > kUnsplit) {
      Split(tree);
      SplitDown(tree.Left(), waiting);
      return SplitDown(tree.Right(), waiting);
    }
    waiting.trees[waiting.count++] = tree;
    if (waiting.count == Buckets::kAtOnce) Finish(waiting);
  }

  // Writes the waiting nodes' records.
  void Finish(Waiting& waiting) {
    const int count = std::exchange(waiting.count, 0);
    if constexpr (kDims == 0) {
      for (int i = 0; i < count; ++i) {
        CopyToRecords(waiting.trees[i], MutableRecord(waiting.trees[i].begin));
      }
    } else {
      int largest = 0;
      for (int i = 0; i < count; ++i) largest = std::max<int>(largest, waiting.trees[i].count);
      Buckets buckets(largest);
      for (int i = 0; i < count; ++i) {
        const Subtree& tree = waiting.trees[i];
        T low[kDims];
        const T length = LongestSide(tree, low).length;
        buckets.Fill(i, columns_ + tree.begin, pitch_, tree.count, low, length);
      }
      buckets.Order<kLeaf>();
      for (int i = 0; i < count; ++i) {
        const Subtree tree = waiting.trees[i];
        HWY_ALIGN T unordered[4 * kBucket];
        CopyToRecords(tree, unordered);
        T* const records = MutableRecord(tree.begin);
#pragma GCC unroll 8
        for (int to = 0; to < tree.count; ++to) {
          std::memcpy(records + 4 * to, unordered + 4 * buckets.Place(i, to), 4 * sizeof(T));
        }
      }
    }
  }

  HWY_INLINE void BoundLeaf(const Subtree& leaf) {
    const T* const records = Record(leaf.begin);
    T* const box = MutableBox(leaf.node);
    EncloseRecords<kLeaf>(layout_, records, leaf.count,
                          [&](int64_t axis, auto low, auto high) FLEXOPS_INLINE_LAMBDA {
                            hn::StoreU(low, d4, box + axis);
                            hn::StoreU(high, d4, box + layout_.stride() + axis);
                          });
    layout_.SetIndex(box, layout_.Index(records));
  }

  HWY_INLINE void JoinBoxes(const Subtree& tree) {
    const T *const left = Box(tree.Left().node), *const right = Box(tree.Right().node);
    T* const box = MutableBox(tree.node);
    for (int64_t low = 0; low < layout_.dims(); low += hn::Lanes(d4)) {
      const int64_t high = low + layout_.stride();
      hn::StoreU(hn::Min(hn::LoadU(d4, left + low), hn::LoadU(d4, right + low)), d4, box + low);
      hn::StoreU(hn::Max(hn::LoadU(d4, left + high), hn::LoadU(d4, right + high)), d4, box + high);
    }
    layout_.SetIndex(box, std::min(layout_.Index(left), layout_.Index(right)));
  }

  void BoundAll(const Subtree& tree) {
    if (tree.count <= kLeaf) return BoundLeaf(tree);
    // Nearly all leaves come in full pairs, which need no loop and no call.
    if (tree.count == 2 * kLeaf) {
      const Subtree pair = {tree.node, tree.begin, 2 * kLeaf};
      BoundLeaf(pair.Left());
      BoundLeaf(pair.Right());
      return JoinBoxes(pair);
    }
    BoundAll(tree.Left());
    BoundAll(tree.Right());
    JoinBoxes(tree);
  }

  struct Side {
    int64_t axis;
    T length;
  };

  // Also writes the low corner of the node's box.
  Side LongestSide(const Subtree& tree, T* corner) const {
    Side longest = {0, 0};
    for (int64_t axis = 0; axis < layout_.dims(); ++axis) {
      const T* const column = columns_ + axis * pitch_ + tree.begin;
      auto lowest = hn::Set(d, column[0]), highest = lowest;
      int64_t i = 0;
#pragma GCC unroll 2
      for (; i + 2 * kLanes<T> <= tree.count; i += 2 * kLanes<T>) {
        const auto a = hn::LoadU(d, column + i), b = hn::LoadU(d, column + i + kLanes<T>);
        lowest = hn::Min(lowest, hn::Min(a, b));
        highest = hn::Max(highest, hn::Max(a, b));
      }
      for (; i < tree.count; i += kLanes<T>) {
        const auto some = hn::LoadNOr(lowest, d, column + i, tree.count - i);
        lowest = hn::Min(lowest, some);
        highest = hn::Max(highest, some);
      }
      const T low = corner[axis] = hn::ReduceMin(d, lowest);
      const T length = hn::ReduceMax(d, highest) - low;
      longest = {length > longest.length ? axis : longest.axis, std::max(length, longest.length)};
    }
    return longest;
  }

  // Parts the node's columns, stably. The left side moves up in place, and the right side waits in
  // the room of the node's records.
  void Split(const Subtree& tree) {
    const int64_t count = tree.count, left_count = tree.LeftCount(), pitch = pitch_,
                  width = columns();
    T* const values = columns_ + tree.begin;
    T* const spare = MutableRecord(tree.begin);
    const T* const keys = values + LongestSide(tree, spare).axis * pitch;
    const Selected<T> cut = Select(keys, count, left_count, spare);
    const auto cuts = hn::Set(d, cut.value);
    int64_t ties = left_count - cut.smaller;  // the first points on the cut fill up the left side
    int64_t i = 0, left = 0;
    for (; i + kLanes<T> <= count; i += kLanes<T>) {
      const auto key = hn::LoadU(d, keys + i);
      auto goes_left = hn::Lt(key, cuts);
      if (ties > 0) {
        auto tied = hn::Eq(key, cuts);
        ties -= hn::CountTrue(d, tied);
        for (; ties < 0; ++ties)
          tied = hn::And(tied, hn::FirstN(d, hn::FindKnownLastTrue(d, tied)));
        goes_left = hn::Or(goes_left, tied);
      }
      const auto goes_right = hn::Not(goes_left);
      int moved = 0;
#pragma GCC unroll 4
      for (int64_t c = 0; c < width; ++c) {
        const auto some = hn::LoadU(d, values + c * pitch + i);
        moved = StoreChosen(some, goes_left, d, values + c * pitch + left);
        StoreChosen(some, goes_right, d, spare + c * count + (i - left));
      }
      left += moved;
    }
    for (; i < count; ++i) {
      const bool goes_left = keys[i] < cut.value || (keys[i] == cut.value && ties-- > 0);
      for (int64_t c = 0; c < width; ++c) {
        (goes_left ? values[c * pitch + left] : spare[c * count + i - left]) =
            values[c * pitch + i];
      }
      left += goes_left;
    }
    for (int64_t c = 0; c < width; ++c) {
      std::copy_n(spare + c * count, count - left_count, values + c * pitch + left_count);
    }
  }

  RecordLayout<T, kDims> layout_;
  int64_t total_;
  T* records_;
  Subtree* roots_;
  int64_t clouds_;
  T* columns_ = nullptr;  // [dims + 1, pitch]: the records turned round, while trees are built
  int64_t pitch_ = 0;
  T* boxes_ = nullptr;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SPATIAL_FOREST_SIMD_H_
