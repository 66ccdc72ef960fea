// Surface normals of 3-D points, and the shapes of their neighbourhoods.
#ifndef CC_KERNELS_NORMALS_NORMALS_H_
#define CC_KERNELS_NORMALS_NORMALS_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

// The unit vector along which each list's points vary least. Of its z, y and x, the first that is
// not 0 is positive. A list of fewer than 3 points, or with one that is not finite, gives 0.
template <typename T>
struct NormalsArgs {
  Lists neighbors;  // dense
  const T* points;  // [batch, neighbors.sources, 3]
  T* normals;       // [batch, neighbors.rows, 3]
};
FLEXOPS_DECLARE_FUNCTOR(Normals);

constexpr int kShapeChannels = 7;

// How flat, level and full the list around each point is. Trained weights depend on these channels,
// which are of the order of 1 for lists within a radius of 1. With the list's normal n, its
// standard deviations s along a direction, and the offset m from the point to the list's mean, they
// are
//   log(s(n) + 0.005) + 3.5,   2 |n.z| - 1,   5 s(z),   5 sqrt(s(x)² + s(y)²) - 2,
//   8 m.z,   8 |m · n|,   2 (the share of slots that name a point) - 1.
// A list with a point that is not finite counts as empty, and an empty one has s = m = 0.
template <typename T>
struct LocalShapesArgs {
  Lists neighbors;  // dense, with a row for each source
  const T* points;  // [batch, neighbors.rows, 3]
  T* shapes;        // [batch, neighbors.rows, kShapeChannels]
};
FLEXOPS_DECLARE_FUNCTOR(LocalShapes);

}  // namespace flexops

#endif  // CC_KERNELS_NORMALS_NORMALS_H_
