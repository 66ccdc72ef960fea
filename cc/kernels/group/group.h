#ifndef CC_KERNELS_GROUP_GROUP_H_
#define CC_KERNELS_GROUP_GROUP_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

// Copies the row of `values` that each index names, or `fill` for -1. It only moves data, so T
// is the unsigned integer as wide as the values.
template <typename T>
struct GroupArgs {
  Lists indices;  // of width 1
  int64_t channels;
  const T* values;  // [batch, indices.sources, channels]
  T fill;
  T* output;  // [batch, indices.rows, channels]
};
FLEXOPS_DECLARE_FUNCTOR(Group);

}  // namespace flexops

#endif  // CC_KERNELS_GROUP_GROUP_H_
