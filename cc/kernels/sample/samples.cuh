#ifndef CC_KERNELS_SAMPLE_SAMPLES_CUH_
#define CC_KERNELS_SAMPLE_SAMPLES_CUH_

#include "cc/kernels/common/splits.cuh"
#include "cc/kernels/sample/sample.h"

namespace flexops {

// Gives `samples` with their splits in device memory.
inline Status UploadSamples(const Gpu& gpu, const Samples& samples, int64_t clouds,
                            Samples& on_device) {
  // A PointKey has 31 bits for its cloud.
  if (clouds > INT32_MAX) {
    return InvalidArgument("a GPU samples fewer than 2^31 clouds at once, got ", clouds);
  }
  on_device = samples;
  if (samples.splits == nullptr) return {};
  return UploadSplits(gpu, samples.splits, clouds + 1, &on_device.splits);
}

}  // namespace flexops

#endif  // CC_KERNELS_SAMPLE_SAMPLES_CUH_
