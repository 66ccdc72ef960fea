// Each point's d² to the nearest sample, kept up to date as samples are taken from one cloud.
//
// Several levels of the search's kd-tree make one level of a wide tree, whose node holds its
// children's boxes in the lanes. Each child also has the largest distance that a point below it
// has to the samples. A new sample cannot lower any distance in a child whose box is as far away.
#ifndef CC_KERNELS_SAMPLE_DISTANCE_TREE_SIMD_H_
#define CC_KERNELS_SAMPLE_DISTANCE_TREE_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/spatial/forest_simd.h"

namespace flexops {

// It belongs to no instruction set, so that std::sort can inline the comparison.
template <typename T>
struct TreePoint {
  // The order in which they would be sampled.
  bool operator<(const TreePoint& other) const {
    return distance > other.distance || (distance == other.distance && index < other.index);
  }

  T distance;
  int32_t index, place;
};

}  // namespace flexops

FLEXOPS_SIMD_BEGIN

template <typename T, int kDims>
class DistanceTree {
 public:
  using Trees = Forest<T, kDims>;
  static constexpr int kWidth = Trees::kLeaf;  // points in a leaf, and children of a node

  using Place = int32_t;  // of a point, in the leaves
  using Point = TreePoint<T>;

  // The scratch for a cloud of up to `points` points.
  static int64_t Bytes(int64_t points, int64_t dims) {
    const Shape shape(points, dims);
    return (shape.nodes + kWidth) * shape.node_bytes + shape.leaves * shape.leaf_bytes +
           (shape.nodes + shape.leaves + kWidth * kWidth) * sizeof(Slot);
  }

  // The cloud must have a real point.
  DistanceTree(const Cpu& cpu, const Trees& forest, int64_t cloud, char* scratch)
      : cpu_(cpu),
        layout_(forest.layout()),
        shape_(forest.Root(cloud).count, layout_.dims()),
        first_record_(forest.Root(cloud).begin),
        nodes_(scratch),
        leaves_(nodes_ + (shape_.nodes + kWidth) * shape_.node_bytes),
        queue_(reinterpret_cast<Slot*>(leaves_ + shape_.leaves * shape_.leaf_bytes)) {
    Subtree children[kWidth];
    const int count = StartNode(forest, forest.Root(cloud), shape_.levels, 0, children);
    for (int lane = 0; lane <= kWidth; ++lane) {
      first_places_[lane] =
          lane < count ? children[lane].begin - first_record_ : forest.Root(cloud).count;
    }
    cpu.ParallelRanges(count, shape_.leaves < kLeavesPerTask ? kWidth : 1,
                       [&](int64_t begin, int64_t end, int) {
                         for (int lane = begin; lane < end; ++lane) {
                           MakeChild(forest, children[lane], shape_.levels, lane);
                         }
                       });
  }

  // The points below the root's lanes [first, end) are the places from FirstPlace(first) up to
  // FirstPlace(end).
  Place FirstPlace(int lane) const { return first_places_[lane]; }

  // The root's lanes [first, end), as a tree of their own with a copy of the root. Threads may work
  // at once on parts that share no lane, if they take no point that ReachesOut.
  DistanceTree Part(int first, int end) const {
    DistanceTree part = *this;
    part.root_ = shape_.nodes + first;
    std::memcpy(NodeAt(part.root_).distances, NodeAt(root_).distances, shape_.node_bytes);
    part.own_lanes_ = (uint64_t{1} << end) - (uint64_t{1} << first);
    part.queue_ +=
        first * (shape_.NodesFrom(shape_.levels - 1) + kWidth) + FirstPlace(first) / kWidth;
    return part;
  }

  // Catches up with a part, once no thread works on any.
  void Rejoin(int first, int end) {
    const Node root = NodeAt(root_), part = NodeAt(shape_.nodes + first);
    std::copy(part.distances + first, part.distances + end, root.distances + first);
    std::copy(part.places + first, part.places + end, root.places + first);
  }

  HWY_INLINE Point At(Place place) const {
    return {LeafAt(place / kWidth).distances[place % kWidth], IndexAt(place), place};
  }
  HWY_INLINE Point Farthest() const { return At(BestOf(NodeAt(root_)).place); }

  // The point must be the farthest, or have a distance above 0. Going through the tree level by
  // level, with a queue, leaves far fewer branches to mispredict than recursion does.
  void Take(Place place) const {
    LeafAt(place / kWidth).distances[place % kWidth] = kTaken;
    const Sample sample(*this, place);
    const auto [nodes, count] = QueueChildren([&](const Node& node) FLEXOPS_INLINE_LAMBDA {
      // At distance 0, the taken point's own box is not nearer.
      return sample.template Reaches<true>(node.distances, 0) | LanesThatHold(node, place);
    });
    if (count - nodes < 2 * kLeavesPerTask) {
      UpdateLeaves(sample, nodes, count);
    } else {
      cpu_.ParallelRanges(count - nodes, kLeavesPerTask,
                          [this, place, first = nodes](int64_t begin, int64_t end, int) {
                            UpdateLeaves(Sample(*this, place), first + begin, first + end);
                          });
    }
    for (int64_t i = nodes - 1; i >= 0; --i) SetBest(queue_[i], BestOf(NodeAt(Child(queue_[i]))));
  }

  // Whether taking the point might lower one outside this part. It knows the others' distances
  // from when it was made, and they can only have fallen since.
  HWY_INLINE bool ReachesOut(const Point& point) const {
    return Sample(*this, point.place).template Reaches<true>(NodeAt(root_).distances, 0) &
           ~own_lanes_;
  }

  // Of the points whose distance would fall if `point` were taken, the one that ranks first.
  Point FirstLoweredBy(const Point& point) const {
    const Sample sample(*this, point.place);
    const auto [nodes, count] = QueueChildren([&](const Node& node) FLEXOPS_INLINE_LAMBDA {
      return sample.template Reaches<true>(node.distances, point.distance);
    });
    Point first = point;
    for (int64_t i = nodes; i < count; ++i) {
      const int32_t leaf = ~Child(queue_[i]);
      uint64_t lanes = sample.template Reaches<false>(LeafAt(leaf).distances, first.distance);
      for (; lanes != 0; lanes &= lanes - 1) {
        first = std::min(first, At(leaf * kWidth + __builtin_ctzll(lanes)));
      }
    }
    return first;
  }

  // Passes through the leaves in order. In each, it calls lower(point) until all points are below
  // `least`, or until that returns false.
  template <typename Lower>
  void WhileAnyReaches(T least, const Lower& lower) {
    Sweep(NodeAt(root_), own_lanes_, shape_.levels, least, lower);
  }

 private:
  using Subtree = typename Trees::Subtree;
  using Slot = uint32_t;  // a lane of a node: kWidth times its number, plus the lane

  static constexpr T kTaken = -1;  // also the distance of padding
  static constexpr int kBits = kWidth == 16 ? 4 : 3;
  static_assert(kWidth == 1 << kBits);
  static constexpr uint64_t kAllLanes = (1 << kWidth) - 1;
  static constexpr int64_t kLeavesPerTask = 1 << 11;

  static constexpr int64_t LeafBytes(int64_t dims) {
    return RoundUp(kWidth * ((dims + 1) * sizeof(T) + sizeof(int32_t)), kWidth * sizeof(T));
  }
  static constexpr int64_t NodeBytes(int64_t dims) {
    return RoundUp(kWidth * ((2 * dims + 1) * sizeof(T) + 2 * sizeof(int32_t)), 64);
  }

  // Room for a full tree, whose nodes are numbered in preorder. The root has many children, which
  // threads can share, and so do the many nodes near the leaves.
  struct Shape {
    Shape(int64_t points, int64_t dims)
        : leaves(CeilDiv(points, kWidth)),
          leaf_bytes(LeafBytes(dims)),
          node_bytes(NodeBytes(dims)),
          depth(hwy::CeilLog2(std::max<int64_t>(leaves, 2))),
          levels(CeilDiv(depth, kBits)),
          nodes(NodesFrom(levels)) {}

    // The levels of the kd-tree that one of ours spans.
    int Span(int level) const { return level == levels - 1 ? depth - level * kBits : kBits; }
    int64_t NodesFrom(int level) const {
      return level == 0 ? 0 : 1 + (NodesFrom(level - 1) << Span(level));
    }

    int64_t leaves, leaf_bytes, node_bytes;
    int depth, levels;
    int64_t nodes;
  };

  struct Leaf {
    T* Axis(int64_t axis) const { return distances + (1 + axis) * kWidth; }

    T* distances;
    int32_t* indices;  // rising
  };

  struct Node {
    T* Low(int64_t axis) const { return distances + (1 + 2 * axis) * kWidth; }
    T* High(int64_t axis) const { return Low(axis) + kWidth; }

    T* distances;
    Place* places;      // of the points that have those distances
    int32_t* children;  // a leaf's number is complemented
  };

  struct Best {
    T distance;
    Place place;
  };

  HWY_INLINE Leaf LeafAt(int64_t number) const {
    T* const distances = reinterpret_cast<T*>(leaves_ + number * LeafBytes(layout_.dims()));
    return {distances, reinterpret_cast<int32_t*>(distances + (layout_.dims() + 1) * kWidth)};
  }

  HWY_INLINE Node NodeAt(int64_t number) const {
    T* const distances = reinterpret_cast<T*>(nodes_ + number * NodeBytes(layout_.dims()));
    Place* const places = reinterpret_cast<Place*>(distances + (2 * layout_.dims() + 1) * kWidth);
    return {distances, places, places + kWidth};
  }

  HWY_INLINE int32_t IndexAt(Place place) const {
    return LeafAt(place / kWidth).indices[place % kWidth];
  }

  HWY_INLINE int32_t Child(Slot slot) const {
    return NodeAt(slot / kWidth).children[slot % kWidth];
  }

  HWY_INLINE void SetBest(Slot slot, Best best) const {
    const Node node = NodeAt(slot / kWidth);
    node.distances[slot % kWidth] = best.distance;
    node.places[slot % kWidth] = best.place;
  }

  Best MakeLeaf(const Trees& forest, const Subtree& tree, int64_t number) const {
    const Leaf leaf = LeafAt(number);
    for (int lane = 0; lane < kWidth; ++lane) {
      const T* const record = forest.Record(tree.begin + std::min<int64_t>(lane, tree.count - 1));
      for (int64_t axis = 0; axis < layout_.dims(); ++axis) leaf.Axis(axis)[lane] = record[axis];
      leaf.distances[lane] = lane < tree.count ? kInfinity<T> : kTaken;
      leaf.indices[lane] = layout_.Index(record);
    }
    return {kInfinity<T>, static_cast<Place>(number * kWidth)};
  }

  // Writes all but the distances and places, and returns the number of children.
  int StartNode(const Trees& forest, const Subtree& tree, int level, int64_t number,
                Subtree* children) const {
    const Node node = NodeAt(number);
    std::fill_n(node.distances, (2 * layout_.dims() + 1) * kWidth, kTaken);
    std::fill_n(node.places, kWidth, -1);
    const int count = ListSubtrees(tree, shape_.Span(level), children) - children;
    const int64_t nodes_per_child = shape_.NodesFrom(level - 1);
    for (int lane = 0; lane < count; ++lane) {
      const T* const box = forest.Box(children[lane].node);
      for (int64_t axis = 0; axis < layout_.dims(); ++axis) {
        node.Low(axis)[lane] = box[axis];
        node.High(axis)[lane] = box[layout_.stride() + axis];
      }
      node.children[lane] = level == 1 ? ~((children[lane].begin - first_record_) / kWidth)
                                       : number + 1 + lane * nodes_per_child;
    }
    return count;
  }

  // Appends the subtrees `depth` levels below `tree`.
  static Subtree* ListSubtrees(const Subtree& tree, int depth, Subtree* list) {
    if (depth > 0 && tree.count > kWidth) {
      return ListSubtrees(tree.Right(), depth - 1, ListSubtrees(tree.Left(), depth - 1, list));
    }
    *list = tree;
    return list + 1;
  }

  // `level` is that of the slot's node.
  void MakeChild(const Trees& forest, const Subtree& tree, int level, Slot slot) const {
    const int32_t number = Child(slot);
    if (level > 1) {
      Subtree children[kWidth];
      const int count = StartNode(forest, tree, level - 1, number, children);
      for (int i = 0; i < count; ++i)
        MakeChild(forest, children[i], level - 1, number * kWidth + i);
    }
    SetBest(slot, level > 1 ? BestOf(NodeAt(number)) : MakeLeaf(forest, tree, ~number));
  }

  // The largest of kWidth distances, and a bit for each lane that has it.
  static HWY_INLINE std::pair<T, uint64_t> Largest(const T* distances) {
    const Tag<T> d;
    auto largest = hn::Load(d, distances);
    for (int i = kLanes<T>; i < kWidth; i += kLanes<T>) {
      largest = hn::Max(largest, hn::Load(d, distances + i));
    }
    largest = hn::MaxOfLanes(d, largest);
    uint64_t lanes = 0;
    for (int i = 0; i < kWidth; i += kLanes<T>) {
      lanes |= hn::BitsFromMask(d, hn::Eq(hn::Load(d, distances + i), largest)) << i;
    }
    return {hn::GetLane(largest), lanes};
  }

  HWY_INLINE Best BestOf(const Node& node) const {
    auto [distance, lanes] = Largest(node.distances);
    Place place = node.places[__builtin_ctzll(lanes)];
    while (HWY_UNLIKELY(lanes &= lanes - 1) && distance != kTaken) {
      const Place tied = node.places[__builtin_ctzll(lanes)];
      if (IndexAt(tied) < IndexAt(place)) place = tied;
    }
    return {distance, place};
  }

  // A point that is taken, or might be.
  class Sample {
   public:
    HWY_INLINE Sample(const DistanceTree& tree, Place place)
        : layout_(tree.layout_), point_(tree.LeafAt(place / kWidth).Axis(0) + place % kWidth) {
      FLEXOPS_UNROLL
      for (int axis = 0; axis < kDims; ++axis)
        held_[axis] = hn::Set(Tag<T>(), point_[axis * kWidth]);
    }

    // Its d² to a vector of boxes, or of points, whose corners coincide. Rounding is monotonic, so
    // no point is nearer than its box.
    template <bool kBoxes>
    HWY_INLINE Vec<T> SquaredTo(const T* corners) const {
      const Tag<T> d;
      const auto square = [&](int64_t axis) FLEXOPS_INLINE_LAMBDA {
        const auto at = kDims ? held_[axis] : hn::Set(d, point_[axis * kWidth]);
        auto nearest = hn::Load(d, corners + (kBoxes ? 2 : 1) * axis * kWidth);
        if (kBoxes)
          nearest = hn::Clamp(at, nearest, hn::Load(d, corners + (2 * axis + 1) * kWidth));
        const auto gap = hn::Sub(at, nearest);
        return hn::Mul(gap, gap);
      };
      auto squared = square(0);
#pragma GCC unroll 2
      for (int64_t axis = 1, count = layout_.dims(); axis < count; ++axis) {
        squared = hn::Add(squared, square(axis));
      }
      return squared;
    }

    // A bit for each lane whose distance is at least `least`, and may be lowered by the sample.
    template <bool kBoxes>
    HWY_INLINE uint64_t Reaches(const T* distances, T least) const {
      const Tag<T> d;
      uint64_t lanes = 0;
      FLEXOPS_UNROLL
      for (int i = 0; i < kWidth; i += kLanes<T>) {
        const auto own = hn::Load(d, distances + i);
        const auto nearer = hn::Lt(SquaredTo<kBoxes>(distances + kWidth + i), own);
        lanes |= hn::BitsFromMask(d, hn::And(nearer, hn::Ge(own, hn::Set(d, least)))) << i;
      }
      return lanes;
    }

   private:
    RecordLayout<T, kDims> layout_;
    const T* point_;
    Vec<T> held_[std::max(kDims, 1)];
  };

  static HWY_INLINE uint64_t LanesThatHold(const Node& node, Place place) {
    const hn::CappedTag<Place, kWidth> d;
    uint64_t lanes = 0;
    for (int i = 0; i < kWidth; i += hn::MaxLanes(d)) {
      lanes |= hn::BitsFromMask(d, hn::Eq(hn::Load(d, node.places + i), hn::Set(d, place))) << i;
    }
    return lanes;
  }

  // Queues the lanes of the root that choose(node) has a bit for, then those of their children, and
  // so on. Returns how many slots in the queue hold nodes, and how many there are with the leaves.
  template <typename Choose>
  HWY_INLINE std::pair<int64_t, int64_t> QueueChildren(const Choose& choose) const {
    Slot* const queue = queue_;
    int64_t nodes = 0, count = 0;
    for (int32_t number = root_;; ++nodes) {
      uint64_t lanes = choose(NodeAt(number));
      if constexpr (kLanes<Slot> >= kWidth) {
        const hn::CappedTag<Slot, kWidth> d;
        const auto slots = hn::CompressBits(hn::Iota(d, 0), reinterpret_cast<uint8_t*>(&lanes));
        hn::StoreU(hn::Add(slots, hn::Set(d, number * kWidth)), d, queue + count);
        count += hwy::PopCount(lanes);
      } else {
        for (; lanes != 0; lanes &= lanes - 1)
          queue[count++] = number * kWidth + __builtin_ctzll(lanes);
      }
      if (nodes == count || (number = Child(queue[nodes])) < 0) return {nodes, count};
    }
  }

  // Those in the queue's places [begin, end).
  HWY_INLINE void UpdateLeaves(const Sample& sample, int64_t begin, int64_t end) const {
    const Tag<T> d;
    for (int64_t at = begin; at < end; ++at) {
      const Slot slot = queue_[at];
      const int32_t number = ~Child(slot);
      const Leaf leaf = LeafAt(number);
      for (int i = 0; i < kWidth; i += kLanes<T>) {
        const auto squared = sample.template SquaredTo<false>(leaf.Axis(0) + i);
        hn::Store(hn::Min(hn::Load(d, leaf.distances + i), squared), d, leaf.distances + i);
      }
      const auto [distance, lanes] = Largest(leaf.distances);
      SetBest(slot, {distance, number * kWidth + __builtin_ctzll(lanes)});
    }
  }

  // Distances only fall, so one pass is enough.
  template <typename Lower>
  void Sweep(const Node node, uint64_t lanes, int level, T least, const Lower& lower) {
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = __builtin_ctzll(lanes);
      if (level == 1) {
        while (node.distances[lane] >= least && lower(At(node.places[lane]))) continue;
      } else if (node.distances[lane] >= least) {
        Sweep(NodeAt(node.children[lane]), kAllLanes, level - 1, least, lower);
      }
    }
  }

  const Cpu& cpu_;
  RecordLayout<T, kDims> layout_;
  Shape shape_;
  int64_t first_record_;
  char *nodes_, *leaves_;
  Slot* queue_;
  int32_t root_ = 0;
  uint64_t own_lanes_ = kAllLanes;  // of the root
  Place first_places_[kWidth + 1];
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SAMPLE_DISTANCE_TREE_SIMD_H_
