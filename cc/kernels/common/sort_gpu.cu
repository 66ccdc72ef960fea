#include <cub/device/device_radix_sort.cuh>

#include "cc/kernels/common/sort.cuh"

namespace flexops {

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

template Status SortPairs(const Gpu&, int64_t, uint64_t, const uint32_t*, const int32_t*, uint32_t*,
                          int32_t*);
template Status SortPairs(const Gpu&, int64_t, uint64_t, const uint64_t*, const int32_t*, uint64_t*,
                          int32_t*);

}  // namespace flexops
