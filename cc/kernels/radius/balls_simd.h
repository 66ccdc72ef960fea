// Finds the points of a cloud that lie in the balls around one vector of queries.
#ifndef CC_KERNELS_RADIUS_BALLS_SIMD_H_
#define CC_KERNELS_RADIUS_BALLS_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/radius/blocks_simd.h"
#include "cc/kernels/radius/rows_simd.h"
#include "cc/kernels/spatial/walk_simd.h"

FLEXOPS_SIMD_BEGIN

// Leaves of one cloud, each with a bit for every lane whose ball reaches it. Both arrays are
// read in whole vectors.
struct Reached {
  uint32_t* leaves;
  uint32_t* lanes;
  int count;
};

constexpr int kMaxReached = 256;  // at a time

template <typename T, int kDims>
class Balls {
 public:
  using Points = Blocks<T, kDims>;

  // `queries` is a block.
  HWY_INLINE Balls(const Points& points, int64_t cloud, const T* queries, Vec<T> squared_radii)
      : points_(points),
        root_(points.forest().Root(cloud)),
        blocks_(points.Block(points.First(cloud))),
        queries_(queries),
        limits_(squared_radii) {}

  // Counts the points in each ball. If fewer than `hits.count` leaves hold them all, it lists
  // those in `hits`; otherwise it sets the count to -1.
  HWY_INLINE IndexVec<T> Count(Reached& hits) const {
    const IndexTag<T> di;
    const auto queries = Queries();
    const int room = hits.count;
    int listed = 0;
    auto counts = hn::Zero(di);
    const auto count_leaf = [&](int64_t leaf, Lanes) FLEXOPS_INLINE_LAMBDA {
      const auto before = counts;
      FLEXOPS_UNROLL
      for (int i = 0; i < Points::kLeaf; ++i) {
        const T* const point = Block(leaf, i / kLanes<T>) + i % kLanes<T>;
        counts = hn::Sub(counts, hn::VecFromMask(di, Within(queries.SquaredTo(point, kLanes<T>))));
      }
      if (listed >= room) return;
      const uint32_t lanes = hn::BitsFromMask(di, hn::Gt(counts, before));
      hits.leaves[listed] = leaf;
      hits.lanes[listed] = lanes;
      listed += lanes != 0;
    };
    // Large balls take in whole nodes. Small ones would only lose time by asking.
    const auto count_whole = [&](const Subtree& node, Lanes lanes) FLEXOPS_INLINE_LAMBDA {
      if (HWY_LIKELY(listed < room)) return false;
      const auto inside = Within(queries.SquaredToFarthestCorner(points_.forest().Box(node.node)));
      if (!hn::AllFalse(di, hn::AndNot(inside, lanes))) return false;
      counts = hn::Add(counts, hn::IfThenElseZero(inside, hn::Set(di, node.count)));
      return true;
    };
    ForEachLeaf(queries, count_leaf, count_whole);
    hits.count = listed < room ? listed : -1;
    return counts;
  }

  // Appends the points in each ball to its row. `hits` is what Count left.
  HWY_INLINE void Collect(const Reached& hits, Rows<T>& rows) const {
    if (hits.count >= 0) return CollectFrom(hits, rows);
    uint32_t leaves[kMaxReached], bits[kMaxReached];
    int count = 0;
    const auto list_leaf = [&](int64_t leaf, Lanes lanes) FLEXOPS_INLINE_LAMBDA {
      leaves[count] = leaf;
      bits[count] = hn::BitsFromMask(IndexTag<T>(), lanes);
      if (++count == kMaxReached) CollectFrom({leaves, bits, std::exchange(count, 0)}, rows);
    };
    ForEachLeaf(Queries(), list_leaf, TakeNone());
    CollectFrom({leaves, bits, count}, rows);
  }

 private:
  using Subtree = typename Forest<T, kDims>::Subtree;
  using Lanes = hn::Mask<IndexTag<T>>;
  // Testing boxes costs more than it saves below this many points.
  static constexpr int kScanned = 32;

  HWY_INLINE PointLanes<T, kDims> Queries() const { return {points_.forest().layout(), queries_}; }

  HWY_INLINE Lanes Within(Vec<T> squared) const {
    return hn::RebindMask(IndexTag<T>(), hn::Le(squared, limits_));
  }

  HWY_INLINE const T* Block(int64_t leaf, int block) const {
    return blocks_ + (leaf * Points::kPerLeaf + block) * points_.stride();
  }

  // Calls visit(leaf, lanes) for every leaf that the balls of some lanes may reach.
  template <typename Visit, typename Take>
  HWY_INLINE void ForEachLeaf(const PointLanes<T, kDims>& queries, Visit&& visit,
                              Take&& take) const {
    const auto scan = [&](const Subtree& node, Lanes lanes) FLEXOPS_INLINE_LAMBDA {
      const uint64_t begin = node.begin - root_.begin, end = begin + node.count;
      for (uint64_t i = begin; i < end; i += Points::kLeaf) visit(i / Points::kLeaf, lanes);
    };
    if (!points_.with_trees()) return scan(root_, Within(hn::Zero(Tag<T>())));
    const auto wanting = [&](Vec<T> squared) FLEXOPS_INLINE_LAMBDA { return Within(squared); };
    WalkTree<kScanned>(points_.forest(), root_, queries, wanting, scan, take);
  }

  // Here it is the points that lie in the lanes, so that each query's neighbours form a row.
  HWY_NOINLINE void CollectFrom(const Reached& reached, Rows<T>& rows) const {
    const Tag<uint32_t> du;
    const auto layout = points_.forest().layout();
    HWY_ALIGN T limits[kLanes<T>];
    hn::Store(limits_, Tag<T>(), limits);
    HWY_ALIGN uint32_t leaves[kLanes<T>][kMaxReached + kLanes<uint32_t>];
    int counts[kLanes<T>] = {};
    for (int i = 0; i < reached.count; i += kLanes<uint32_t>) {
      const auto some = hn::LoadU(du, reached.leaves + i);
      const auto bits =
          hn::IfThenElseZero(hn::FirstN(du, reached.count - i), hn::LoadU(du, reached.lanes + i));
      FLEXOPS_UNROLL
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        const auto mine = hn::TestBit(bits, hn::Set(du, 1u << lane));
        counts[lane] += StoreChosen(some, mine, du, leaves[lane] + counts[lane]);
      }
    }
    const T* const blocks = blocks_;
    const int64_t stride = (layout.dims() + 1) * kLanes<T>;
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      T held[std::max(kDims, 1)];
      for (int axis = 0; axis < kDims; ++axis) held[axis] = queries_[axis * kLanes<T> + lane];
      const auto candidates = [&](int i) FLEXOPS_INLINE_LAMBDA {
        const int64_t leaf = leaves[lane][i / Points::kPerLeaf];
        const T* const block = blocks + (leaf * Points::kPerLeaf + i % Points::kPerLeaf) * stride;
        const PointLanes<T, kDims> points(layout, block);
        const auto index = hn::Load(Tag<T>(), block + layout.dims() * kLanes<T>);
        return Candidates<T>{
            kDims ? points.SquaredTo(held) : points.SquaredTo(queries_ + lane, kLanes<T>),
            hn::BitCast(IndexTag<T>(), index)};
      };
      rows.Append(lane, hn::Set(Tag<T>(), limits[lane]), counts[lane] * Points::kPerLeaf,
                  candidates);
    }
  }

  const Points& points_;
  Subtree root_;
  const T* blocks_;  // the cloud's
  const T* queries_;
  Vec<T> limits_;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_RADIUS_BALLS_SIMD_H_
