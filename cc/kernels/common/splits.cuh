// Brings row splits from the host to the device.
#ifndef CC_KERNELS_COMMON_SPLITS_CUH_
#define CC_KERNELS_COMMON_SPLITS_CUH_

#include <algorithm>

#include "cc/kernels/common/launch.cuh"

namespace flexops {

// Splits travel as kernel arguments, which a launch copies at once. An asynchronous copy could
// read pinned host memory after TensorFlow has reused it.
struct StoreSplits {
  static constexpr int kCapacity = 448;  // within the 4 KiB of a launch's arguments

  FLEXOPS_DEVICE void operator()(int64_t i) const { to[i] = values[i]; }

  int64_t values[kCapacity];
  int64_t* to;
};

// Copies `count` values from host memory into scratch memory.
inline Status UploadSplits(const Gpu& gpu, const int64_t* splits, int64_t count,
                           const int64_t** device_splits) {
  int64_t* const copy = gpu.Allocate<int64_t>(count);
  *device_splits = copy;
  for (int64_t first = 0; first < count; first += StoreSplits::kCapacity) {
    const int size = Min<int64_t>(count - first, StoreSplits::kCapacity);
    StoreSplits some = {{}, copy + first};
    std::copy_n(splits + first, size, some.values);
    FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, size, some));
  }
  return {};
}

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_SPLITS_CUH_
