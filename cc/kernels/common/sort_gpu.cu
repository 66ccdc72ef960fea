#include <cuda_runtime.h>

// CUDA 13.0's merge sort lets a kernel start early, and then reads its predecessor's results
// before it waits for them (NVIDIA/cccl#5297). This keeps the launches in plain stream order.
#define cudaLaunchAttributeProgrammaticStreamSerialization cudaLaunchAttributeIgnore

#include <cub/device/device_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>

#include "cc/kernels/common/sort.cuh"

namespace flexops {
namespace {

// CUB says how much scratch it needs when it is given none.
template <typename Sort>
Status WithScratch(const Gpu& gpu, Sort sort) {
  size_t bytes = 0;
  FLEXOPS_RETURN_IF_ERROR(CudaStatus(sort(nullptr, bytes)));
  return CudaStatus(sort(gpu.Allocate<char>(Max<size_t>(bytes, 1)), bytes));
}

}  // namespace

template <typename Key>
Status SortPairs(const Gpu& gpu, int64_t count, uint64_t largest_key, const Key* keys,
                 const int32_t* values, Key* sorted_keys, int32_t* sorted_values) {
  if (count == 0) return {};
  const int bits = 64 - __builtin_clzll(largest_key | 1);
  return WithScratch(gpu, [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, sorted_keys, values, sorted_values,
                                           count, 0, bits, StreamOf(gpu));
  });
}

template <typename T>
Status SortPoints(const Gpu& gpu, int64_t count, MortonOrder<T> order, PointKey* keys) {
  if (count == 0) return {};
  return WithScratch(gpu, [&](void* scratch, size_t& bytes) {
    return cub::DeviceMergeSort::SortKeys(scratch, bytes, keys, count, order, StreamOf(gpu));
  });
}

template Status SortPairs(const Gpu&, int64_t, uint64_t, const uint32_t*, const int32_t*, uint32_t*,
                          int32_t*);
template Status SortPairs(const Gpu&, int64_t, uint64_t, const uint64_t*, const int32_t*, uint64_t*,
                          int32_t*);
template Status SortPoints(const Gpu&, int64_t, MortonOrder<float>, PointKey*);
template Status SortPoints(const Gpu&, int64_t, MortonOrder<double>, PointKey*);

}  // namespace flexops
