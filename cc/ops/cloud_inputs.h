// Batches of clouds as ops take them: dense, or packed with row splits.
#ifndef CC_OPS_CLOUD_INPUTS_H_
#define CC_OPS_CLOUD_INPUTS_H_

#include "cc/kernels/spatial/clouds.h"
#include "cc/ops/call.h"

namespace flexops {

// A dense batch may have a batch axis before `dims`.
inline Dims CloudDims(bool packed, Dims dims) {
  if (!packed) dims.insert(dims.begin(), "B?");
  return dims;
}

// `size` names the number of points.
template <typename T>
Status ReadClouds(const Call& call, bool packed, int input, int splits, const char* splits_name,
                  const char* size, Clouds<T>& clouds) {
  if (!packed) {
    clouds = {call.In<T>(input), call["B?"], call[size], nullptr};
    return {};
  }
  clouds = {call.In<T>(input), call["B"], 0, call.In<int64_t>(splits)};
  return CheckRowSplits(splits_name, clouds.splits, clouds.count + 1, call[size]);
}

}  // namespace flexops

#endif  // CC_OPS_CLOUD_INPUTS_H_
