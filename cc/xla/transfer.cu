#include "cc/kernels/common/launch.cuh"
#include "cc/xla/transfer.h"

namespace flexops {

Status CopyToHost(const Gpu& gpu, void* host, const void* device, size_t bytes) {
  return CudaStatus(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, StreamOf(gpu)));
}

Status CopyToDevice(const Gpu& gpu, void* device, const void* host, size_t bytes) {
  return CudaStatus(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, StreamOf(gpu)));
}

Status WaitForStream(const Gpu& gpu) { return CudaStatus(cudaStreamSynchronize(StreamOf(gpu))); }

}  // namespace flexops
