// A device-wide sort. CUB is slow to compile, so this header leaves it to sort_gpu.cu.
#ifndef CC_KERNELS_COMMON_SORT_CUH_
#define CC_KERNELS_COMMON_SORT_CUH_

#include "cc/kernels/common/launch.cuh"

namespace flexops {

// A stable sort of pairs, whose keys are at most `largest_key`. Key is uint32_t or uint64_t.
template <typename Key>
Status SortPairs(const Gpu& gpu, int64_t count, uint64_t largest_key, const Key* keys,
                 const int32_t* values, Key* sorted_keys, int32_t* sorted_values);

// CUB says how much scratch it needs when it is given none.
template <typename Sort>
Status WithScratch(const Gpu& gpu, Sort sort) {
  size_t bytes = 0;
  FLEXOPS_RETURN_IF_ERROR(CudaStatus(sort(nullptr, bytes)));
  return CudaStatus(sort(gpu.Allocate<char>(Max<size_t>(bytes, 1)), bytes));
}

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_SORT_CUH_
