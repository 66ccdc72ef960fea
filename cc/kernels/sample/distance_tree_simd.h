// Each point's d² to the nearest sample, kept up to date as samples are taken from one cloud.
//
// Several levels of the search's kd-tree make one level of a wide tree, whose node holds its
// children's boxes in the lanes. Each child also has the largest distance that a point below it
// has to the samples. A new sample cannot lower any distance in a child whose box is as far away.
#ifndef CC_KERNELS_SAMPLE_DISTANCE_TREE_SIMD_H_
#define CC_KERNELS_SAMPLE_DISTANCE_TREE_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/spatial/forest_simd.h"

FLEXOPS_SIMD_BEGIN

template <typename T, int kDims>
class DistanceTree {
 public:
  using Trees = Forest<T, kDims>;
  static constexpr int kWidth = Trees::kLeaf;  // points in a leaf, and children of a node

  using Place = int32_t;  // of a point, in the leaves

  struct Point {
    // The order in which they would be sampled.
    bool operator<(const Point& other) const {
      return distance > other.distance || (distance == other.distance && index < other.index);
    }

    T distance;
    int32_t index;
    Place place;
  };

  // The scratch for a cloud of up to `points` points.
  static int64_t Bytes(int64_t points, int64_t dims) {
    const Shape shape(points, dims);
    return shape.nodes * shape.node_bytes + shape.leaves * shape.leaf_bytes + dims * sizeof(T);
  }

  // The cloud must have a real point.
  DistanceTree(const Trees& forest, int64_t cloud, char* scratch)
      : layout_(forest.layout()),
        shape_(forest.Root(cloud).count, layout_.dims()),
        nodes_(scratch),
        leaves_(nodes_ + shape_.nodes * shape_.node_bytes),
        sample_(reinterpret_cast<T*>(leaves_ + shape_.leaves * shape_.leaf_bytes)) {
    best_ = MakeNode(forest, forest.Root(cloud), shape_.levels, 0);
  }

  HWY_INLINE Point At(Place place) const {
    return {LeafAt(place / kWidth).distances[place % kWidth], IndexAt(place), place};
  }
  HWY_INLINE Point Farthest() const { return At(best_.place); }

  // The point must be the farthest, or have a distance above 0.
  HWY_INLINE void Take(Place place) {
    SetSample(place);
    LeafAt(place / kWidth).distances[place % kWidth] = kTaken;
    best_ = UpdateNode(NodeAt(0), shape_.levels, place);
  }

  // Of the points whose distance would fall if `point` were taken, the one that ranks first.
  HWY_INLINE Point FirstLoweredBy(const Point& point) {
    SetSample(point.place);
    Point first = point;
    FindLowered(NodeAt(0), shape_.levels, first);
    return first;
  }

  // Passes through the leaves in order, and calls lower(point) until all are below `least`.
  template <typename Lower>
  void WhileAnyReaches(T least, const Lower& lower) {
    Sweep(NodeAt(0), shape_.levels, least, lower);
  }

 private:
  using Subtree = typename Trees::Subtree;

  static constexpr T kTaken = -1;  // also the distance of padding
  static constexpr int kBits = kWidth == 16 ? 4 : 3;
  static_assert(kWidth == 1 << kBits);

  // Room for a full tree. The root takes the odd levels, so the others have many children.
  struct Shape {
    Shape(int64_t points, int64_t dims)
        : leaves(CeilDiv(points, kWidth)),
          leaf_bytes(RoundUp(kWidth * ((dims + 1) * sizeof(T) + sizeof(int32_t)), 64)),
          node_bytes(RoundUp(kWidth * ((2 * dims + 1) * sizeof(T) + 2 * sizeof(int32_t)), 64)) {
      while (int64_t{1} << depth < leaves) ++depth;
      levels = std::max<int>(CeilDiv(depth, kBits), 1);
      for (int level = 1; level < levels; ++level) nodes += int64_t{1} << (depth - level * kBits);
    }

    int64_t leaves, leaf_bytes, node_bytes, nodes = 1;
    int depth = 0, levels;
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
    int32_t* children;  // leaves, at level 1
  };

  struct Best {
    T distance;
    Place place;
  };

  HWY_INLINE Leaf LeafAt(int64_t number) const {
    T* const distances = reinterpret_cast<T*>(leaves_ + number * shape_.leaf_bytes);
    return {distances, reinterpret_cast<int32_t*>(distances + (layout_.dims() + 1) * kWidth)};
  }

  HWY_INLINE Node NodeAt(int64_t number) const {
    T* const distances = reinterpret_cast<T*>(nodes_ + number * shape_.node_bytes);
    Place* const places = reinterpret_cast<Place*>(distances + (2 * layout_.dims() + 1) * kWidth);
    return {distances, places, places + kWidth};
  }

  HWY_INLINE int32_t IndexAt(Place place) const {
    return LeafAt(place / kWidth).indices[place % kWidth];
  }

  HWY_INLINE void SetSample(Place place) {
    const Leaf leaf = LeafAt(place / kWidth);
    for (int64_t axis = 0; axis < layout_.dims(); ++axis) {
      sample_[axis] = leaf.Axis(axis)[place % kWidth];
    }
  }

  Best MakeLeaf(const Trees& forest, const Subtree& tree, int64_t number) {
    const Leaf leaf = LeafAt(number);
    for (int lane = 0; lane < kWidth; ++lane) {
      const T* const record = forest.Record(tree.begin + std::min<int64_t>(lane, tree.count - 1));
      for (int64_t axis = 0; axis < layout_.dims(); ++axis) leaf.Axis(axis)[lane] = record[axis];
      leaf.distances[lane] = lane < tree.count ? kInfinity<T> : kTaken;
      leaf.indices[lane] = layout_.Index(record);
    }
    return {kInfinity<T>, static_cast<Place>(number * kWidth)};
  }

  Best MakeNode(const Trees& forest, const Subtree& tree, int level, int64_t number) {
    const Node node = NodeAt(number);
    std::fill_n(node.distances, (2 * layout_.dims() + 1) * kWidth, kTaken);
    std::fill_n(node.places, kWidth, -1);
    int lane = 0;
    AddChildren(forest, tree, std::min(shape_.depth - (level - 1) * kBits, kBits), level, node,
                lane);
    return BestOf(node);
  }

  // The children are the subtrees `depth` levels below `tree`.
  void AddChildren(const Trees& forest, const Subtree& tree, int depth, int level, const Node& node,
                   int& lane) {
    if (depth > 0 && tree.count > kWidth) {
      AddChildren(forest, tree.Left(), depth - 1, level, node, lane);
      return AddChildren(forest, tree.Right(), depth - 1, level, node, lane);
    }
    const T* const box = forest.Box(tree.node);
    for (int64_t axis = 0; axis < layout_.dims(); ++axis) {
      node.Low(axis)[lane] = box[axis];
      node.High(axis)[lane] = box[layout_.stride() + axis];
    }
    const int32_t child = node.children[lane] = level == 1 ? made_leaves_++ : made_nodes_++;
    const Best best =
        level == 1 ? MakeLeaf(forest, tree, child) : MakeNode(forest, tree, level - 1, child);
    node.distances[lane] = best.distance;
    node.places[lane++] = best.place;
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

  // The sample's d² to a vector of boxes, or of points, whose corners coincide. Rounding is
  // monotonic, so no point is nearer than its box.
  template <bool kBoxes>
  HWY_INLINE Vec<T> SquaredTo(const T* corners) const {
    const Tag<T> d;
    auto squared = hn::Zero(d);
#pragma GCC unroll 3
    for (int64_t axis = 0, count = layout_.dims(); axis < count; ++axis) {
      const auto at = hn::Set(d, sample_[axis]);
      auto nearest = hn::Load(d, corners + (kBoxes ? 2 : 1) * axis * kWidth);
      if (kBoxes) nearest = hn::Clamp(at, nearest, hn::Load(d, corners + (2 * axis + 1) * kWidth));
      const auto gap = hn::Sub(at, nearest);
      squared = hn::Add(squared, hn::Mul(gap, gap));
    }
    return squared;
  }

  // A bit for each lane whose distance is at least `least`, and may be lowered by the sample.
  template <bool kBoxes>
  HWY_INLINE uint64_t Reached(const T* distances, T least) const {
    const Tag<T> d;
    uint64_t lanes = 0;
    for (int i = 0; i < kWidth; i += kLanes<T>) {
      const auto own = hn::Load(d, distances + i);
      const auto nearer = hn::Lt(SquaredTo<kBoxes>(distances + kWidth + i), own);
      lanes |= hn::BitsFromMask(d, hn::And(nearer, hn::Ge(own, hn::Set(d, least)))) << i;
    }
    return lanes;
  }

  HWY_INLINE Best UpdateLeaf(int32_t number) {
    const Tag<T> d;
    const Leaf leaf = LeafAt(number);
    for (int i = 0; i < kWidth; i += kLanes<T>) {
      const auto squared = SquaredTo<false>(leaf.Axis(0) + i);
      hn::Store(hn::Min(hn::Load(d, leaf.distances + i), squared), d, leaf.distances + i);
    }
    const auto [distance, lanes] = Largest(leaf.distances);
    return {distance, number * kWidth + __builtin_ctzll(lanes)};
  }

  Best UpdateNode(const Node node, int level, Place taken) {
    const hn::CappedTag<Place, kWidth> places;
    uint64_t lanes = Reached<true>(node.distances, 0);
    // At distance 0, the taken point's own box is not nearer.
    for (int i = 0; i < kWidth; i += hn::MaxLanes(places)) {
      const auto holds = hn::Eq(hn::Load(places, node.places + i), hn::Set(places, taken));
      lanes |= hn::BitsFromMask(places, holds) << i;
    }
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = __builtin_ctzll(lanes);
      const int32_t child = node.children[lane];
      const Best best =
          level == 1 ? UpdateLeaf(child) : UpdateNode(NodeAt(child), level - 1, taken);
      node.distances[lane] = best.distance;
      node.places[lane] = best.place;
    }
    return BestOf(node);
  }

  void FindLowered(const Node node, int level, Point& first) const {
    for (uint64_t lanes = Reached<true>(node.distances, first.distance); lanes != 0;
         lanes &= lanes - 1) {
      const int32_t child = node.children[__builtin_ctzll(lanes)];
      if (level > 1) {
        FindLowered(NodeAt(child), level - 1, first);
        continue;
      }
      for (uint64_t points = Reached<false>(LeafAt(child).distances, first.distance); points != 0;
           points &= points - 1) {
        first = std::min(first, At(child * kWidth + __builtin_ctzll(points)));
      }
    }
  }

  template <typename Lower>
  void Sweep(const Node node, int level, T least, const Lower& lower) {
    for (int lane = 0; lane < kWidth; ++lane) {
      while (node.distances[lane] >= least) {
        if (level > 1) {
          Sweep(NodeAt(node.children[lane]), level - 1, least, lower);
        } else {
          lower(At(node.places[lane]));
        }
      }
    }
  }

  RecordLayout<T, kDims> layout_;
  Shape shape_;
  char *nodes_, *leaves_;
  T* sample_;
  int32_t made_nodes_ = 1, made_leaves_ = 0;
  Best best_;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SAMPLE_DISTANCE_TREE_SIMD_H_
