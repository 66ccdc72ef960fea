// A GPU as a kernel sees it: a stream and scratch memory. Needs no CUDA header.
#ifndef CC_KERNELS_COMMON_GPU_H_
#define CC_KERNELS_COMMON_GPU_H_

#include <cstdint>

#include "cc/kernels/common/workspace.h"

namespace flexops {

// Functors only enqueue work on the stream; they do not wait for it unless their contract says so.
struct Gpu {
  template <typename T>
  T* Allocate(int64_t rows, int64_t columns = 1) const {
    return workspace.Allocate<T>(rows, columns);
  }

  Workspace& workspace;
  void* stream;                  // a cudaStream_t
  int64_t max_blocks = 1 << 20;  // in one launch; blocks loop over the rest
};

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_GPU_H_
