// A forest's trees with three levels taken at a time, so that one vector tests all of a node's
// children, and the walk that finds nearest neighbours in them.
#ifndef CC_KERNELS_KNN_WIDE_FOREST_SIMD_H_
#define CC_KERNELS_KNN_WIDE_FOREST_SIMD_H_

#include <array>
#include <vector>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/spatial/forest_simd.h"
#include "cc/kernels/spatial/lanes_simd.h"
#include "cc/kernels/spatial/sorting_network_simd.h"

FLEXOPS_SIMD_BEGIN

template <typename T, int kDims>
class WideForest {
 public:
  // The points of a leaf. Testing boxes costs more than it saves below this many.
  static constexpr int kLeaf = 16;
  static constexpr int kBits = 3, kWidth = 1 << kBits;

  // One cloud's tree. The children of node i are the nodes or leaves from kWidth * i on, one level
  // lower. A node is [2 * dims + 1, kWidth]: their low corners, high corners and lowest indices.
  class Tree {
   public:
    // Calls scan(records, count) for each leaf that may hold a point that ranks before `worst`,
    // which `scan` lowers. `axes` is [dims, lanes], and `scratch` holds ScratchValues(dims). `home`
    // is the first query's record if the queries are of this tree, or else null.
    template <typename Scan>
    HWY_INLINE void Walk(const T* axes, const T* home, const Candidates<T>& worst, T* scratch,
                         Scan&& scan) const {
      const IndexTag<T> di;
      const int64_t dims = layout_.dims();
      const PointLanes<T, kDims> queries(layout_, axes);
      T *const low = scratch, *const high = low + dims, *const centre = high + dims;
#pragma GCC unroll 3
      for (int64_t axis = 0; axis < dims; ++axis) {
        const auto values = hn::Load(Tag<T>(), axes + axis * kLanes<T>);
        low[axis] = hn::ReduceMin(Tag<T>(), values);
        high[axis] = hn::ReduceMax(Tag<T>(), values);
        centre[axis] = low[axis] / 2 + high[axis] / 2;
      }
      const int64_t start = home ? (home - records_) / layout_.stride() / kLeaf : LeafNear(centre);
      // Turn t in a node is that of the child `nearest ^ t`: first the nearest, then its sibling in
      // the binary tree, then their cousins, and so on. A bit stands for each turn that is left.
      struct Visit {
        uint32_t nearest, turns;
      } visits[kMaxLevels];
      for (int level = 0; level <= top_; ++level) {
        visits[level] = {static_cast<uint32_t>(start >> kBits * level) % kWidth, level ? ~1u : ~0u};
      }
      int64_t number = start >> kBits;
      for (int level = 0; level <= top_;) {
        const T* const node = Node(level, number);
        const uint32_t nearest = visits[level].nearest;
        uint32_t turns =
            visits[level].turns &
            InTurn(nearest, Within(node, low, high, hn::ReduceMax(Tag<T>(), worst.squared)));
        uint32_t lanes = 0;
        int child = 0;
        while (turns != 0) {
          child = __builtin_ctz(turns) ^ nearest;
          turns &= turns - 1;
          const T* const box = node + child;
          // With the lowest index in the test, masses of equal points are skipped too.
          lanes = hn::BitsFromMask(
              di, RanksBefore<T>(queries.SquaredToBox(box, box + dims * kWidth, kWidth),
                                 hn::Set(di, IndexAt(box + 2 * dims * kWidth)), worst));
          if (lanes == 0) continue;
          if (level > 0) break;
          const int64_t first = (number * kWidth + child) * kLeaf;
          scan(records_ + first * layout_.stride(), std::min<int64_t>(count_ - first, kLeaf));
        }
        if (level == 0 || lanes == 0) {
          ++level, number >>= kBits;
          continue;
        }
        visits[level--].turns = turns;
        number = number * kWidth + child;
        // Queries may lie far apart, so once they part ways, one of those that came along leads.
        const bool all = lanes == (1u << kLanes<T>)-1;
        visits[level] = {Nearest(Node(level, number), all ? centre : axes + __builtin_ctz(lanes),
                                 all ? 1 : kLanes<T>),
                         ~0u};
      }
    }

   private:
    friend WideForest;

    HWY_INLINE int64_t LeafNear(const T* point) const {
      int64_t number = 0;
      for (int level = top_; level >= 0; --level) {
        number = number * kWidth + Nearest(Node(level, number), point, 1);
      }
      return number;
    }

    // The child nearest to a point whose coordinates are `step` values apart. It exists, since the
    // lower number wins a tie.
    HWY_INLINE uint32_t Nearest(const T* node, const T* point, int64_t step) const {
      const hn::RebindToSigned<decltype(d)> di;
      const int64_t dims = layout_.dims();
      auto nearest = hn::Zero(d);
      FLEXOPS_UNROLL
      for (int first = 0; first < kWidth; first += kAtOnce) {
        auto squared = hn::Zero(d);
#pragma GCC unroll 3
        for (int64_t axis = 0; axis < dims; ++axis) {
          const auto from = hn::Set(d, point[axis * step]);
          const auto raised = hn::Max(from, hn::Load(d, node + axis * kWidth + first));
          const auto offset =
              hn::Sub(hn::Min(raised, hn::Load(d, node + (dims + axis) * kWidth + first)), from);
          squared = hn::MulAdd(offset, offset, squared);
        }
        // The child's number takes the place of the last bits.
        const auto finite =
            hn::BitCast(di, hn::Min(squared, hn::Set(d, std::numeric_limits<T>::max())));
        const auto numbered =
            hn::BitCast(d, hn::OrAnd(hn::Iota(di, first), finite, hn::Set(di, -kWidth)));
        nearest = first ? hn::Min(nearest, numbered) : numbered;
      }
      return hn::GetLane(hn::BitCast(di, hn::MinOfLanes(d, nearest))) & (kWidth - 1);
    }

    // A bit for each child whose box is within a d² of `reach` of the box from `low` to `high`.
    // Rounding is monotonic, so that d² is at most the computed one of any two points in them.
    HWY_INLINE uint32_t Within(const T* node, const T* low, const T* high, T reach) const {
      const int64_t dims = layout_.dims();
      uint32_t children = 0;
      FLEXOPS_UNROLL
      for (int first = 0; first < kWidth; first += kAtOnce) {
        auto squared = hn::Zero(d);
#pragma GCC unroll 3
        for (int64_t axis = 0; axis < dims; ++axis) {
          const auto lows =
              hn::Max(hn::Set(d, low[axis]), hn::Load(d, node + axis * kWidth + first));
          const auto highs =
              hn::Min(hn::Set(d, high[axis]), hn::Load(d, node + (dims + axis) * kWidth + first));
          const auto gap = hn::Max(hn::Sub(lows, highs), hn::Zero(d));
          squared = axis ? hn::Add(squared, hn::Mul(gap, gap)) : hn::Mul(gap, gap);
        }
        children |= hn::BitsFromMask(d, hn::Le(squared, hn::Set(d, reach))) << first;
      }
      return children;
    }

    // Moves each child's bit to its turn.
    static HWY_INLINE uint32_t InTurn(uint32_t nearest, uint32_t children) {
      static constexpr auto kTurns = [] {
        std::array<std::array<uint8_t, 1 << kWidth>, kWidth> turns = {};
        for (int nearest = 0; nearest < kWidth; ++nearest) {
          for (int children = 0; children < 1 << kWidth; ++children) {
            for (int child = 0; child < kWidth; ++child) {
              turns[nearest][children] |= (children >> child & 1) << (child ^ nearest);
            }
          }
        }
        return turns;
      }();
      return kTurns[nearest][children];
    }

    T* Node(int level, int64_t number) const {
      return levels_[level] + number * NodeValues(layout_.dims());
    }

    RecordLayout<T, kDims> layout_;
    const T* records_;
    int64_t count_;
    int top_;
    T* levels_[10];
  };

  static int64_t ScratchValues(int64_t dims) { return 3 * dims; }

  // The records must be in the order of trees.
  WideForest(const Cpu& cpu, const Forest<T, kDims>& points, int64_t clouds)
      : points_(points), firsts_(cpu.Allocate<int64_t>(clouds)) {
    constexpr int64_t kNodesPerTask = 128;
    struct Task {
      int64_t cloud, begin, end;
    };
    std::vector<Task> tasks;
    int64_t nodes = 0;
    for (int64_t cloud = 0; cloud < clouds; ++cloud) {
      firsts_[cloud] = nodes;
      const int64_t count = points.Root(cloud).count, lowest = NodesAt(0, count);
      for (int level = 0; level <= Top(count); ++level) nodes += NodesAt(level, count);
      for (int64_t begin = 0; begin < lowest; begin += kNodesPerTask) {
        tasks.push_back({cloud, begin, std::min(lowest, begin + kNodesPerTask)});
      }
    }
    nodes_ = cpu.Allocate<T>(nodes, NodeValues(points.layout().dims()));
    cpu.ParallelFor(tasks.size(), [&](int64_t task, int) {
      const Tree tree = TreeOf(tasks[task].cloud);
      for (int64_t i = tasks[task].begin; i < tasks[task].end; ++i) BoundLeaves(tree, i);
    });
    for (int64_t cloud = 0; cloud < clouds; ++cloud) {
      const Tree tree = TreeOf(cloud);
      for (int level = 1; level <= tree.top_; ++level) {
        for (int64_t i = 0; i < NodesAt(level, tree.count_); ++i) BoundNodes(tree, level, i);
      }
    }
  }

  Tree TreeOf(int64_t cloud) const {
    const auto& root = points_.Root(cloud);
    Tree tree;
    tree.layout_ = points_.layout();
    tree.records_ = points_.Record(root.begin);
    tree.count_ = root.count;
    tree.top_ = Top(root.count);
    int64_t first = firsts_[cloud];
    for (int level = 0; level <= tree.top_; first += NodesAt(level++, root.count)) {
      tree.levels_[level] = nodes_ + first * NodeValues(tree.layout_.dims());
    }
    return tree;
  }

 private:
  using Index = hn::TFromD<IndexTag<T>>;
  static constexpr int kMaxLevels = 10;
  static constexpr hn::CappedTag<T, kWidth> d{};
  static constexpr int kAtOnce = hn::MaxLanes(d);

  static int64_t NodeValues(int64_t dims) { return (2 * dims + 1) * kWidth; }
  static int64_t NodesAt(int level, int64_t count) {
    return (CeilDiv(count, kLeaf * kWidth) + (int64_t{1} << kBits * level) - 1) >> kBits * level;
  }
  static int Top(int64_t count) {
    int level = 0;
    while (NodesAt(level, count) > 1) ++level;
    return level;
  }

  static Index IndexAt(const T* place) {
    Index index;
    std::memcpy(&index, place, sizeof(index));
    return index;
  }
  static void SetIndexAt(T* place, Index index) { std::memcpy(place, &index, sizeof(index)); }

  // A child that does not exist is infinitely far away, and loses every tie.
  static void SetEmpty(T* box, int64_t dims) {
    for (int64_t axis = 0; axis < dims; ++axis) {
      box[axis * kWidth] = kInfinity<T>;
      box[(dims + axis) * kWidth] = -kInfinity<T>;
    }
    SetIndexAt(box + 2 * dims * kWidth, kMissing);
  }

  static void BoundLeaves(const Tree& tree, int64_t number) {
    const auto layout = tree.layout_;
    const int64_t dims = layout.dims();
    for (int child = 0; child < kWidth; ++child) {
      T* const box = tree.Node(0, number) + child;
      const int64_t first = (number * kWidth + child) * kLeaf, count = tree.count_ - first;
      const T* const records = tree.records_ + first * layout.stride();
      if (count <= 0) {
        SetEmpty(box, dims);
        continue;
      }
      EncloseRecords<kLeaf>(layout, records, count,
                            [&](int64_t axis, auto low, auto high) FLEXOPS_INLINE_LAMBDA {
                              const hn::DFromV<decltype(low)> part;
                              HWY_ALIGN T lows[4], highs[4];
                              hn::Store(low, part, lows);
                              hn::Store(high, part, highs);
                              constexpr int kAxes = hn::MaxLanes(decltype(part)());
                              FLEXOPS_UNROLL
                              for (int i = 0; i < kAxes; ++i) {
                                if (axis + i >= dims) break;
                                box[(axis + i) * kWidth] = lows[i];
                                box[(dims + axis + i) * kWidth] = highs[i];
                              }
                            });
      int32_t lowest = kMissing;
      for (int i = 0; i < std::min<int64_t>(count, kLeaf); i += Forest<T, kDims>::kLeaf) {
        lowest = std::min(lowest, layout.Index(records + i * layout.stride()));
      }
      SetIndexAt(box + 2 * dims * kWidth, lowest);
    }
  }

  static void BoundNodes(const Tree& tree, int level, int64_t number) {
    const int64_t dims = tree.layout_.dims();
    for (int child = 0; child < kWidth; ++child) {
      T* const box = tree.Node(level, number) + child;
      SetEmpty(box, dims);
      if (number * kWidth + child >= NodesAt(level - 1, tree.count_)) continue;
      const T* const below = tree.Node(level - 1, number * kWidth + child);
      for (int64_t row = 0; row < dims * kWidth; row += kWidth) {
        const T *const lows = below + row, *const highs = lows + dims * kWidth;
        T low = lows[0], high = highs[0];
        for (int i = 1; i < kWidth; ++i)
          low = std::min(low, lows[i]), high = std::max(high, highs[i]);
        box[row] = low;
        box[dims * kWidth + row] = high;
      }
      Index lowest = kMissing;
      for (int i = 0; i < kWidth; ++i)
        lowest = std::min(lowest, IndexAt(below + 2 * dims * kWidth + i));
      SetIndexAt(box + 2 * dims * kWidth, lowest);
    }
  }

  const Forest<T, kDims>& points_;
  int64_t* firsts_;  // each cloud's first node
  T* nodes_;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_KNN_WIDE_FOREST_SIMD_H_
