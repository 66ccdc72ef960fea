// The walk through a kd-tree that every search takes, with one query in each lane.
#ifndef CC_KERNELS_SPATIAL_WALK_SIMD_H_
#define CC_KERNELS_SPATIAL_WALK_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/spatial/forest_simd.h"
#include "cc/kernels/spatial/lanes_simd.h"

FLEXOPS_SIMD_BEGIN

// A search whose bounds shrink as it goes gains from taking the nearer child first.
enum class WalkOrder { kNearerFirst, kAny };

struct TakeNone {
  template <typename Node, typename Lanes>
  HWY_INLINE bool operator()(const Node&, Lanes) const {
    return false;
  }
};

// Calls scan(node, lanes) for every node of up to kScanned points that some lanes want.
//
// wanting(squared, node) gives the mask of those lanes, from each lane's d² to the node's box. It
// may be asked twice. take(node, lanes) may deal with a larger node as a whole, and says if it has.
// `home` is the position of the queries' records if they are a leaf of this tree, or else -1.
template <WalkOrder kOrder, int kScanned, typename T, int kDims, typename Wanting, typename Scan,
          typename Take>
HWY_INLINE void WalkTree(const Forest<T, kDims>& points, typename Forest<T, kDims>::Subtree tree,
                         const PointLanes<T, kDims>& queries, int64_t home, Wanting&& wanting,
                         Scan&& scan, Take&& take) {
  using Subtree = typename Forest<T, kDims>::Subtree;
  static_assert(kScanned >= Forest<T, kDims>::kLeaf);
  constexpr int kMaxDepth = 32;
  const hn::RebindToSigned<Tag<T>> di;
  struct Visit {
    Vec<T> squared;
    Subtree tree;
  } stack[kMaxDepth];
  Visit* top = stack;
  // A cloud's own points know the way to their leaf, so nothing waits for a vote.
  while (home >= 0 && tree.count > kScanned) {
    const bool go_left = home < tree.Right().begin;
    const Subtree other = go_left ? tree.Right() : tree.Left();
    *top++ = {queries.SquaredToBox(points.Box(other.node)), other};
    tree = go_left ? tree.Left() : tree.Right();
  }
  *top++ = {hn::Zero(Tag<T>()), tree};
  while (top != stack) {
    tree = (--top)->tree;
    auto wanted = wanting(top->squared, tree);
    while (!hn::AllFalse(di, wanted)) {
      if (tree.count <= kScanned) {
        scan(tree, wanted);
        break;
      }
      if (take(tree, wanted)) break;
      const Subtree left = tree.Left(), right = tree.Right();
      const auto to_left = queries.SquaredToBox(points.Box(left.node));
      const auto to_right = queries.SquaredToBox(points.Box(right.node));
      const auto votes = [&](Vec<T> nearer, Vec<T> farther) FLEXOPS_INLINE_LAMBDA {
        return hn::CountTrue(di, hn::And(wanted, hn::RebindMask(di, hn::Lt(nearer, farther))));
      };
      const auto want_left = wanting(to_left, left), want_right = wanting(to_right, right);
      if (kOrder == WalkOrder::kAny ? hn::AllFalse(di, want_left)
                                    : votes(to_right, to_left) > votes(to_left, to_right)) {
        *top = {to_left, left};
        top += !hn::AllFalse(di, want_left);
        tree = right;
        wanted = want_right;
      } else {
        *top = {to_right, right};
        top += !hn::AllFalse(di, want_right);
        tree = left;
        wanted = want_left;
      }
    }
  }
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_SPATIAL_WALK_SIMD_H_
