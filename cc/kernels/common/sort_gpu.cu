#include <cub/device/device_radix_sort.cuh>

#include "cc/kernels/common/sort.cuh"

namespace flexops {

template <typename Key>
Status SortPairs(const Gpu& gpu, int64_t count, uint64_t largest_key, const Key* keys,
                 const int32_t* values, Key* sorted_keys, int32_t* sorted_values) {
  if (count == 0) return {};
  const int bits = 64 - __builtin_clzll(largest_key | 1);
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    return CudaStatus(cub::DeviceRadixSort::SortPairs(
        scratch, bytes, keys, sorted_keys, values, sorted_values, count, 0, bits, StreamOf(gpu)));
  };
  FLEXOPS_RETURN_IF_ERROR(sort(nullptr));  // without scratch, CUB only says how much it needs
  return sort(gpu.Allocate<char>(Max<size_t>(bytes, 1)));
}

template Status SortPairs(const Gpu&, int64_t, uint64_t, const uint32_t*, const int32_t*, uint32_t*,
                          int32_t*);
template Status SortPairs(const Gpu&, int64_t, uint64_t, const uint64_t*, const int32_t*, uint64_t*,
                          int32_t*);

}  // namespace flexops
