// A device-wide sort. CUB is slow to compile, so this header leaves it to sort_gpu.cu.
#ifndef CC_KERNELS_COMMON_SORT_CUH_
#define CC_KERNELS_COMMON_SORT_CUH_

#include "cc/kernels/common/launch.cuh"

namespace flexops {

// A stable sort of pairs, whose keys are at most `largest_key`. Key is uint32_t or uint64_t.
template <typename Key>
Status SortPairs(const Gpu& gpu, int64_t count, uint64_t largest_key, const Key* keys,
                 const int32_t* values, Key* sorted_keys, int32_t* sorted_values);

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_SORT_CUH_
