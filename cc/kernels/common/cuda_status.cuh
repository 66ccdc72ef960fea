// Turns CUDA's error codes into messages.
#ifndef CC_KERNELS_COMMON_CUDA_STATUS_CUH_
#define CC_KERNELS_COMMON_CUDA_STATUS_CUH_

#include <cuda_runtime.h>

#include <string>

#include "cc/kernels/common/status.h"

namespace flexops {

constexpr int kOldestArchitecture = 70;

// As FLEXOPS_CUDA_ARCHS spells it: 86 for compute capability 8.6. It is 0 if CUDA cannot tell.
inline int CurrentArchitecture() {
  int device, major, minor;
  const bool known =
      cudaGetDevice(&device) == cudaSuccess &&
      cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device) == cudaSuccess &&
      cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device) == cudaSuccess;
  return known ? 10 * major + minor : 0;
}

inline std::string AdviceForAnotherCard() {
  const int card = CurrentArchitecture();
  const std::string name = card > 0 ? std::to_string(card) : "NN";
  if (card > 0 && card < kOldestArchitecture) {
    return ". This card is sm_" + name + ", and tf_flexops needs sm_" +
           std::to_string(kOldestArchitecture) + " or later. Use a newer card";
  }
  std::string built;
  for (const int number : {__CUDA_ARCH_LIST__}) built += " sm_" + std::to_string(number / 10);
  return ". tf_flexops was built for" + built + ", but this card is sm_" + name +
         ". Install it again from source, with FLEXOPS_CUDA_ARCHS=" + name +
         " and pip's options --force-reinstall --no-deps --no-cache-dir";
}

inline std::string WaysOut(cudaError_t error) {
  constexpr char kOnCpu[] = ", or run on the CPU with CUDA_VISIBLE_DEVICES=-1.";
  switch (error) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
      return AdviceForAnotherCard() + kOnCpu;
    // There is PTX that would serve this card, and the driver does not compile it.
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      return AdviceForAnotherCard() + ", or use a newer NVIDIA driver with its PTX compiler" +
             kOnCpu;
    case cudaErrorInsufficientDriver:
      return std::string(". Use a newer NVIDIA driver") + kOnCpu;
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
