// Device memory for tests and benchmarks, through CUDA or the emulator's stand-in for it.
#ifndef TESTS_GPU_DEVICE_MEMORY_H_
#define TESTS_GPU_DEVICE_MEMORY_H_

#include <cuda_runtime.h>

#include <memory>
#include <stdexcept>

#include "cc/kernels/common/status.h"

namespace flexops {

inline void Require(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

inline void Require(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message);
}

using Memory = std::shared_ptr<void>;

inline Memory DeviceMemory(size_t bytes) {
  void* memory = nullptr;
  Require(cudaMalloc(&memory, bytes));
  return Memory(memory, [](void* allocated) { cudaFree(allocated); });
}

// A blocking stream, so it is in order with cudaMemcpy and cudaMemset.
inline cudaStream_t TestStream() {
  static cudaStream_t stream = nullptr;
  if (stream == nullptr) Require(cudaStreamCreate(&stream));
  return stream;
}

}  // namespace flexops

#endif  // TESTS_GPU_DEVICE_MEMORY_H_
