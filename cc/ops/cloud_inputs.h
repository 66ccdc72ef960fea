// Batches of clouds as ops take them: dense, or packed with row splits.
#ifndef CC_OPS_CLOUD_INPUTS_H_
#define CC_OPS_CLOUD_INPUTS_H_

#include "cc/kernels/common/lists.h"
#include "cc/kernels/spatial/clouds.h"
#include "cc/ops/call.h"

namespace flexops {

// A dense batch may have a batch axis before `dims`.
inline Dims CloudDims(bool packed, Dims dims) {
  if (!packed) dims.insert(dims.begin(), "B?");
  return dims;
}

// `size` names the number of points. Without splits or a batch axis, they are one cloud.
template <typename T>
Status ReadClouds(const Call& call, bool packed, InputArg input, InputArg splits, const char* size,
                  Clouds<T>& clouds) {
  if (!packed) {
    clouds = {.coordinates = call.In<T>(input),
              .count = call.rule.batched() == true ? call["B?"] : 1,
              .size = call[size],
              .splits = nullptr};
    return {};
  }
  clouds = {.coordinates = call.In<T>(input),
            .count = call["B"],
            .size = 0,
            .splits = call.In<int64_t>(splits)};
  return CheckRowSplits(std::string(splits.name).c_str(), clouds.splits, clouds.count + 1,
                        call[size]);
}

}  // namespace flexops

#endif  // CC_OPS_CLOUD_INPUTS_H_
