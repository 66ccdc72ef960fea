// Copies between a GPU and the host, on the GPU's stream. Needs no CUDA header.
#ifndef CC_XLA_TRANSFER_H_
#define CC_XLA_TRANSFER_H_

#include <cstddef>

#include "cc/kernels/common/gpu.h"
#include "cc/kernels/common/status.h"

namespace flexops {

// `host` holds the bytes after WaitForStream.
Status CopyToHost(const Gpu& gpu, void* host, const void* device, size_t bytes);

// `host` may be freed at once, unless it is pinned: CUDA stages pageable memory before it returns.
Status CopyToDevice(const Gpu& gpu, void* device, const void* host, size_t bytes);

Status WaitForStream(const Gpu& gpu);

}  // namespace flexops

#endif  // CC_XLA_TRANSFER_H_
