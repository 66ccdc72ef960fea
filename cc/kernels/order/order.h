// Ordering clouds so that points near in space are near in memory.
#ifndef CC_KERNELS_ORDER_ORDER_H_
#define CC_KERNELS_ORDER_ORDER_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/spatial/clouds.h"

namespace flexops {

// Sorts each cloud stably by the MortonKey of its points in its own Bounds. A network's results
// depend on this order, so it must never change.
template <typename T>
struct SpatialOrderArgs {
  Clouds<T> points;  // in three dimensions
  int32_t* order;    // [points.total]: the index of the point that comes at each place
  int32_t* ranks;    // [points.total]: the inverse, which is the place of each point
};
FLEXOPS_DECLARE_FUNCTOR(SpatialOrder);

}  // namespace flexops

#endif  // CC_KERNELS_ORDER_ORDER_H_
