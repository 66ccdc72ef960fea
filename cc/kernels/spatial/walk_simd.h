// The walk through a kd-tree for queries of fixed reach, with one in each lane.
#ifndef CC_KERNELS_SPATIAL_WALK_SIMD_H_
#define CC_KERNELS_SPATIAL_WALK_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/spatial/forest_simd.h"
#include "cc/kernels/spatial/lanes_simd.h"

FLEXOPS_SIMD_BEGIN

struct TakeNone {
  template <typename Node, typename Lanes>
  HWY_INLINE bool operator()(const Node&, Lanes) const {
    return false;
  }
};

// Calls scan(node, lanes) for every node of up to kScanned points that some lanes want.
//
// wanting(squared) gives the mask of those lanes, from each lane's d² to the node's box. It may be
// asked twice. take(node, lanes) may deal with a larger node as a whole, and says if it has.
template <int kScanned, typename T, int kDims, typename Wanting, typename Scan, typename Take>
HWY_INLINE void WalkTree(const Forest<T, kDims>& points, typename Forest<T, kDims>::Subtree tree,
                         const PointLanes<T, kDims>& queries, Wanting&& wanting, Scan&& scan,
                         Take&& take) {
  using Subtree = typename Forest<T, kDims>::Subtree;
  static_assert(kScanned >= Forest<T, kDims>::kLeaf);
  constexpr int kMaxDepth = 32;
  const hn::RebindToSigned<Tag<T>> di;
  struct Visit {
    Vec<T> squared;
    Subtree tree;
  } stack[kMaxDepth];
  Visit* top = stack;
  *top++ = {hn::Zero(Tag<T>()), tree};
  while (top != stack) {
    tree = (--top)->tree;
    auto wanted = wanting(top->squared);
    while (!hn::AllFalse(di, wanted)) {
      if (tree.count <= kScanned) {
        scan(tree, wanted);
        break;
      }
      if (take(tree, wanted)) break;
      const Subtree left = tree.Left(), right = tree.Right();
      const auto to_right = queries.SquaredToBox(points.Box(right.node));
      const auto want_left = wanting(queries.SquaredToBox(points.Box(left.node)));
      const auto want_right = wanting(to_right);
      if (hn::AllFalse(di, want_left)) {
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
