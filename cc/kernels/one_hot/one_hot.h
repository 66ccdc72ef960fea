#ifndef CC_KERNELS_ONE_HOT_ONE_HOT_H_
#define CC_KERNELS_ONE_HOT_ONE_HOT_H_

#include "cc/kernels/common/functor.h"

namespace flexops {

// An array of int32 or int64. Narrowing int64 labels first would cost another pass over them.
struct Labels {
  constexpr int64_t operator[](int64_t i) const {
    return is_int64 ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }

  const void* data;
  bool is_int64;
};

// output[o, c, i] is `on` where indices[o, i] is c, and `off` elsewhere, so an index outside
// [0, depth) turns nothing on. T is the unsigned integer as wide as the values.
template <typename T>
struct OneHotArgs {
  int64_t outer, depth, inner;
  Labels indices;  // [outer, inner]
  T on, off;
  T* output;  // [outer, depth, inner]
};
FLEXOPS_DECLARE_FUNCTOR(OneHot);

}  // namespace flexops

#endif  // CC_KERNELS_ONE_HOT_ONE_HOT_H_
