#ifndef TESTS_GPU_EMULATOR_INCLUDE_CUB_DEVICE_SCRATCH_H_
#define TESTS_GPU_EMULATOR_INCLUDE_CUB_DEVICE_SCRATCH_H_

#include <cuda_runtime.h>

namespace cub {

// CUB's protocol: without scratch, a call only says how much it needs.
template <typename Sort>
cudaError_t WithScratch(void* scratch, size_t& bytes, size_t needed, cudaStream_t stream,
                        Sort sort) {
  if (stream != emulator::TheStream()) return cudaErrorInvalidResourceHandle;
  if (scratch == nullptr) {
    bytes = needed;
  } else {
    std::memset(scratch, 0xab, needed);
    sort();
  }
  return cudaSuccess;
}

}  // namespace cub

#endif  // TESTS_GPU_EMULATOR_INCLUDE_CUB_DEVICE_SCRATCH_H_
