// Launching kernels, and what they know of their place in the grid.
#ifndef CC_KERNELS_COMMON_LAUNCH_CUH_
#define CC_KERNELS_COMMON_LAUNCH_CUH_

#include <cuda_runtime.h>

#include "cc/kernels/common/cuda_status.cuh"
#include "cc/kernels/common/gpu.h"
#include "cc/kernels/common/status.h"
#include "cc/kernels/common/types.h"

#define FLEXOPS_DEVICE __device__ __forceinline__

namespace flexops {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

// By value, unlike the standard library's: device code cannot refer to a host constant.
template <typename T>
constexpr T Min(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
constexpr T Max(T a, T b) {
  return a < b ? b : a;
}

// The first position in [0, count) for which `before` is false; `count` if there is none.
template <typename Before>
FLEXOPS_DEVICE int64_t PartitionPoint(int64_t count, Before before) {
  int64_t low = 0, high = count;
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (before(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

extern __shared__ __align__(16) unsigned char shared_memory[];

// The block's shared memory, as the type whose size was given to Launch.
template <typename T>
FLEXOPS_DEVICE T& Shared() {
  return *reinterpret_cast<T*>(shared_memory);
}

inline cudaStream_t StreamOf(const Gpu& gpu) { return static_cast<cudaStream_t>(gpu.stream); }

struct Grid {
  int64_t blocks;  // the kernel must loop over them with a stride of gridDim.x
  int threads;
  size_t shared_bytes = 0;
};

template <typename T>
struct Exactly {
  using Type = T;
};

template <typename... Parameters>
Status Launch(const Gpu& gpu, void (*kernel)(Parameters...), Grid grid,
              typename Exactly<Parameters>::Type... arguments) {
  if (grid.blocks == 0) return {};
  void* pointers[] = {&arguments...};
  return CudaStatus(cudaLaunchKernel(kernel, dim3(Min(grid.blocks, gpu.max_blocks)),
                                     dim3(grid.threads), pointers, grid.shared_bytes,
                                     StreamOf(gpu)));
}

// Calls use(flag) with the flag as a type, to choose among a template's instances.
template <typename Use>
Status WithFlag(bool flag, Use use) {
  return flag ? use(std::true_type()) : use(std::false_type());
}

constexpr int kForEachThreads = 256;

// Without the second bound, ptxas spills registers to fit more blocks.
template <typename Work>
__global__ void __launch_bounds__(kForEachThreads, 2)
    ForEachKernel(int64_t count, const __grid_constant__ Work work) {
  const int64_t stride = int64_t{gridDim.x} * kForEachThreads;
  for (int64_t i = int64_t{blockIdx.x} * kForEachThreads + threadIdx.x; i < count; i += stride) {
    work(i);
  }
}

// Calls work(i) for each i in [0, count), each on a thread of its own.
template <typename Work>
Status ForEach(const Gpu& gpu, int64_t count, const Work& work) {
  return Launch(gpu, ForEachKernel<Work>, {CeilDiv(count, kForEachThreads), kForEachThreads}, count,
                work);
}

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_LAUNCH_CUH_
