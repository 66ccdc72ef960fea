// Surface normals of 3-D points.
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

}  // namespace flexops

#endif  // CC_KERNELS_NORMALS_NORMALS_H_
