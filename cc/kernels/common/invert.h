// Inverse neighbour lists, which turn every scatter into a gather.
#ifndef CC_KERNELS_COMMON_INVERT_H_
#define CC_KERNELS_COMMON_INVERT_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

// For each source point, the rows whose lists name it: ascending, once per mention, and
// counted from the cloud's first row. The result is ragged Lists. T is int32_t.
template <typename T>
struct InvertListsArgs {
  Lists lists;
  T* indices;       // [lists.size]; what no list needs is -1
  int64_t* splits;  // [lists.batch, lists.sources + 1]
};
FLEXOPS_DECLARE_FUNCTOR(InvertLists);

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_INVERT_H_
