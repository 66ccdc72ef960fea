#include <cuda_runtime.h>

// CUDA 13.0's merge sort lets a kernel start early, and then reads its predecessor's results
// before it waits for them (NVIDIA/cccl#5297). This keeps the launches in plain stream order.
#define cudaLaunchAttributeProgrammaticStreamSerialization cudaLaunchAttributeIgnore

#include <cub/device/device_merge_sort.cuh>

#include "cc/kernels/common/sort.cuh"
#include "cc/kernels/spatial/morton.cuh"

namespace flexops {

template <typename T>
Status SortPoints(const Gpu& gpu, int64_t count, MortonOrder<T> order, PointKey* keys) {
  if (count == 0) return {};
  return WithScratch(gpu, [&](void* scratch, size_t& bytes) {
    return cub::DeviceMergeSort::SortKeys(scratch, bytes, keys, count, order, StreamOf(gpu));
  });
}

template Status SortPoints(const Gpu&, int64_t, MortonOrder<float>, PointKey*);
template Status SortPoints(const Gpu&, int64_t, MortonOrder<double>, PointKey*);

}  // namespace flexops
