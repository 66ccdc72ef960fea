// Finds the points of a cloud that lie in the balls around one vector of queries.
#ifndef CC_KERNELS_RADIUS_BALLS_SIMD_H_
#define CC_KERNELS_RADIUS_BALLS_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/radius/blocks_simd.h"
#include "cc/kernels/radius/rows_simd.h"
#include "cc/kernels/spatial/lanes_simd.h"

FLEXOPS_SIMD_BEGIN

// Leaves of one cloud, each with a bit for every lane whose ball reaches it.
struct Reached {
  int32_t* leaves;
  uint32_t* lanes;
  int count;
};

template <typename T, int kDims>
class Balls {
 public:
  using Points = Blocks<T, kDims>;
  static constexpr int kMaxReached = 256;  // at a time

  // `queries` is a block.
  HWY_INLINE Balls(const Points& points, int64_t cloud, const T* queries, Vec<T> squared_radii)
      : points_(points),
        root_(points.forest().Root(cloud)),
        blocks_(points.Block(points.First(cloud))),
        queries_(queries),
        limits_(squared_radii) {}

  // Counts the points in each ball. If no more than `hits.count` leaves hold them all, it lists
  // those in `hits`; otherwise it sets the count to -1.
  HWY_INLINE IndexVec<T> Count(Reached& hits) const {
    const Tag<T> d;
    const IndexTag<T> di;
    const auto queries = Queries();
    const int room = std::exchange(hits.count, 0);
    auto counts = hn::Zero(di);
    const auto count_leaves = [&](const Reached& reached) FLEXOPS_INLINE_LAMBDA {
      int kept = 0;
      for (int i = 0; i < reached.count; ++i) {
        const auto before = counts;
        const int32_t leaf = reached.leaves[i];
        FLEXOPS_UNROLL
        for (int point = 0; point < Points::kLeaf; ++point) {
          const T* const block = Block(leaf, point / kLanes<T>);
          const auto within =
              hn::Le(queries.SquaredTo(block + point % kLanes<T>, kLanes<T>), limits_);
          counts = hn::Sub(counts, hn::VecFromMask(di, hn::RebindMask(di, within)));
        }
        const uint32_t lanes = hn::BitsFromMask(di, hn::Gt(counts, before));
        reached.leaves[kept] = leaf;
        reached.lanes[kept] = lanes;
        kept += lanes != 0;
      }
      if (hits.count < 0 || hits.count + kept > room) {
        hits.count = -1;
        return;
      }
      std::copy_n(reached.leaves, kept, hits.leaves + hits.count);
      std::copy_n(reached.lanes, kept, hits.lanes + hits.count);
      hits.count += kept;
    };
    // Large balls take in whole nodes. Small ones would only lose time by asking.
    const auto count_whole = [&](const Subtree& node) FLEXOPS_INLINE_LAMBDA {
      if (HWY_LIKELY(hits.count >= 0)) return false;
      const T* const box = points_.forest().Box(node.node);
      const auto inside = hn::Le(queries.SquaredToFarthestCorner(box), limits_);
      if (!hn::AllFalse(d, hn::AndNot(inside, hn::Le(queries.SquaredToBox(box), limits_)))) {
        return false;
      }
      const int64_t size =
          std::min(node.count * Points::kLeaf, root_.count - node.begin * Points::kLeaf);
      counts = hn::Add(counts, hn::IfThenElseZero(hn::RebindMask(di, inside), hn::Set(di, size)));
      return true;
    };
    Walk(count_leaves, count_whole);
    return counts;
  }

  // Appends the points in each ball to its row. `hits` is what Count left.
  HWY_INLINE void Collect(const Reached& hits, Rows<T>& rows) const {
    if (hits.count >= 0) return CollectFrom(hits, rows);
    Walk([&](const Reached& reached) FLEXOPS_INLINE_LAMBDA { CollectFrom(reached, rows); },
         [](const Subtree&) { return false; });
  }

 private:
  using Subtree = BasicSubtree<1>;  // counted in leaves

  HWY_INLINE PointLanes<T, kDims> Queries() const { return {points_.forest().layout(), queries_}; }

  HWY_INLINE const T* Block(int64_t leaf, int block) const {
    return blocks_ + (leaf * Points::kPerLeaf + block) * points_.stride();
  }

  // Hands every leaf that a ball reaches to `use`, unless `skip` is true of a node above it.
  template <typename Use, typename Skip>
  HWY_INLINE void Walk(Use&& use, Skip&& skip) const {
    HWY_ALIGN int32_t leaves[kMaxReached + kLanes<int32_t>];
    HWY_ALIGN uint32_t lanes[kMaxReached + kLanes<int32_t>];
    int count = 0;
    const Subtree root = {root_.node, 0, CeilDiv(root_.count, Points::kLeaf)};
    if (!points_.with_trees() || root.count < 2) {
      for (int64_t first = 0; first < root.count; first += kMaxReached) {
        count = std::min<int64_t>(root.count - first, kMaxReached);
        std::iota(leaves, leaves + count, first);
        std::fill_n(lanes, count, ~0u);
        use(Reached{leaves, lanes, count});
      }
      return;
    }

    // The order of the nodes does not matter, so they wait in a queue: then no test waits for the
    // one before it, and none needs a branch. A long queue is taken from its end, depth first.
    constexpr uint64_t kLongQueue = 64, kRing = 128;
    Subtree ring[kRing];
    uint64_t head = 0, tail = 0;
    ring[tail++] = root;
    const auto queries = Queries();
    const auto test = [&](const Subtree& node) FLEXOPS_INLINE_LAMBDA {
      const auto squared = queries.SquaredToBox(points_.forest().Box(node.node));
      const uint32_t reaching = hn::BitsFromMask(Tag<T>(), hn::Le(squared, limits_));
      ring[tail % kRing] = node;
      leaves[count] = node.begin;
      lanes[count] = reaching;
      tail += (reaching != 0) & (node.count > 1);
      count += (reaching != 0) & (node.count == 1);
    };
    while (head != tail) {
      for (count = 0; head != tail && count + 2 <= kMaxReached;) {
        const Subtree node = ring[(HWY_LIKELY(tail - head < kLongQueue) ? head++ : --tail) % kRing];
        if (skip(node)) continue;
        test(node.Left());
        test(node.Right());
      }
      use(Reached{leaves, lanes, count});
    }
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
      const auto some = hn::LoadU(du, reinterpret_cast<const uint32_t*>(reached.leaves + i));
      const auto bits =
          hn::IfThenElseZero(hn::FirstN(du, reached.count - i), hn::LoadU(du, reached.lanes + i));
      FLEXOPS_UNROLL
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        const auto mine = hn::TestBit(bits, hn::Set(du, 1u << lane));
        hn::StoreU(hn::Compress(some, mine), du, leaves[lane] + counts[lane]);
        counts[lane] += hn::CountTrue(du, mine);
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
  typename Forest<T, kDims>::Subtree root_;
  const T* blocks_;  // the cloud's
  const T* queries_;
  Vec<T> limits_;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_RADIUS_BALLS_SIMD_H_
