// Turns CUDA's error codes into messages.
#ifndef CC_KERNELS_COMMON_CUDA_STATUS_CUH_
#define CC_KERNELS_COMMON_CUDA_STATUS_CUH_

#include <cuda_runtime.h>

#include <string>

#include "cc/kernels/common/status.h"

namespace flexops {

// As FLEXOPS_CUDA_ARCHS spells it: 86 for compute capability 8.6.
inline std::string CurrentArchitecture() {
  int device, major, minor;
  if (cudaGetDevice(&device) != cudaSuccess ||
      cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device) != cudaSuccess ||
      cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device) != cudaSuccess) {
    return "<its compute capability>";
  }
  return std::to_string(10 * major + minor);
}

inline std::string WaysOut(cudaError_t error) {
  const auto on_cpu = "run on the CPU with CUDA_VISIBLE_DEVICES=-1.";
  const auto rebuild = [] {
    std::string built;
    for (const int number : {__CUDA_ARCH_LIST__}) built += " sm_" + std::to_string(number / 10);
    return ". tf_flexops was built for" + built +
           ", but not for this card. Install it from source with FLEXOPS_CUDA_ARCHS=" +
           CurrentArchitecture() + " (70 is the oldest that works), or ";
  };
  switch (error) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
      return rebuild() + on_cpu;
    // There is PTX that would serve this card, and the driver does not compile it.
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      return rebuild() + "use a newer NVIDIA driver with its PTX compiler, or " + on_cpu;
    case cudaErrorInsufficientDriver:
      return std::string(". Use a newer NVIDIA driver, or ") + on_cpu;
    default:
      return "";
  }
}

inline Status CudaStatus(cudaError_t error) {
  if (error == cudaSuccess) return {};
  return {Status::Code::kDeviceError,
          std::string("CUDA failed: ") + cudaGetErrorString(error) + WaysOut(error)};
}

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_CUDA_STATUS_CUH_
