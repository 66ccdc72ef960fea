#ifndef TESTS_GPU_EMULATOR_INCLUDE_CUB_DEVICE_DEVICE_RADIX_SORT_CUH_
#define TESTS_GPU_EMULATOR_INCLUDE_CUB_DEVICE_DEVICE_RADIX_SORT_CUH_

#include <cuda_runtime.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace cub {

struct DeviceRadixSort {
  template <typename Key, typename Value>
  static cudaError_t SortPairs(void* scratch, size_t& bytes, const Key* keys, Key* sorted_keys,
                               const Value* values, Value* sorted_values, int64_t count,
                               int begin_bit, int end_bit, cudaStream_t stream) {
    if (stream != emulator::TheStream()) return cudaErrorInvalidResourceHandle;
    if (scratch == nullptr) {  // the call only asks how much it needs
      bytes = count * sizeof(Key);
      return cudaSuccess;
    }
    std::memset(scratch, 0xab, count * sizeof(Key));
    const auto digits = [&](int64_t i) {
      return uint64_t{keys[i]} << (64 - end_bit) >> (64 - end_bit + begin_bit);
    };
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return digits(a) < digits(b); });
    for (int64_t i = 0; i < count; ++i) {
      sorted_keys[i] = keys[order[i]];
      sorted_values[i] = values[order[i]];
      emulator::counters.tied_keys += i > 0 && sorted_keys[i] == sorted_keys[i - 1];
    }
    return cudaSuccess;
  }
};

}  // namespace cub

#endif  // TESTS_GPU_EMULATOR_INCLUDE_CUB_DEVICE_DEVICE_RADIX_SORT_CUH_
