#ifndef TESTS_GPU_EMULATOR_INCLUDE_CUB_DEVICE_DEVICE_MERGE_SORT_CUH_
#define TESTS_GPU_EMULATOR_INCLUDE_CUB_DEVICE_DEVICE_MERGE_SORT_CUH_

#include <cub/device/scratch.h>

#include <algorithm>

namespace cub {

struct DeviceMergeSort {
  template <typename Key, typename Less>
  static cudaError_t SortKeys(void* scratch, size_t& bytes, Key* keys, int64_t count, Less less,
                              cudaStream_t stream) {
    return WithScratch(scratch, bytes, count * sizeof(Key), stream, [&] {
      std::sort(keys, keys + count, less);
      // A merge sort may lose keys if the order is not transitive, so sample that.
      for (int64_t step = 1; step < count; step *= 3) {
        for (int64_t i = step; i < count; ++i) {
          if (less(keys[i], keys[i - step])) emulator::Fail("the sort's order is inconsistent");
        }
      }
    });
  }
};

}  // namespace cub

#endif  // TESTS_GPU_EMULATOR_INCLUDE_CUB_DEVICE_DEVICE_MERGE_SORT_CUH_
