// Stands in for CUDA, so that the kernels' own source compiles and runs on the host.
#ifndef TESTS_GPU_EMULATOR_INCLUDE_CUDA_RUNTIME_H_
#define TESTS_GPU_EMULATOR_INCLUDE_CUDA_RUNTIME_H_

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/gpu/emulator/emulator.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Only dynamic shared memory, which is an `extern` array that the emulator defines.
#define __shared__

struct dim3 {
  explicit dim3(int64_t x) : x(x) {}
  int64_t x;  // wider than CUDA's, so that an overflow is seen
};
using emulator::blockIdx;
using emulator::gridDim;
using emulator::threadIdx;

using cudaStream_t = struct EmulatedStream*;
enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidResourceHandle,
  cudaErrorNoKernelImageForDevice,
  cudaErrorInvalidDeviceFunction,
  cudaErrorUnsupportedPtxVersion,
  cudaErrorJitCompilerNotFound,
  cudaErrorJitCompilationDisabled,
  cudaErrorInsufficientDriver,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };

inline const char* cudaGetErrorString(cudaError_t error) {
  constexpr const char* kMessages[] = {
      "no error",        "invalid configuration argument", "invalid resource handle",
      "no kernel image", "invalid device function",        "unsupported PTX",
      "no PTX compiler", "PTX compiler disabled",          "insufficient driver"};
  return kMessages[error];
}

// A build for two architectures, and a card that is neither.
#define __CUDA_ARCH_LIST__ 800, 900
namespace emulator {
inline int architecture = 75;
}
enum cudaDeviceAttr { cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor };
inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? emulator::architecture / 10
                                                          : emulator::architecture % 10;
  return cudaSuccess;
}

namespace emulator {

// Every launch fails with this, if it is an error.
inline cudaError_t refusal = cudaSuccess;

// Work on any other stream is refused.
inline cudaStream_t TheStream() {
  static char identity;
  return reinterpret_cast<cudaStream_t>(&identity);
}

template <typename... Parameters, size_t... kIndex>
void Invoke(void (*kernel)(Parameters...), void** arguments, std::index_sequence<kIndex...>) {
  kernel(*static_cast<Parameters*>(arguments[kIndex])...);
}

template <typename To, typename From>
To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

}  // namespace emulator

template <typename... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  if (emulator::refusal != cudaSuccess) return emulator::refusal;
  if (stream != emulator::TheStream()) return cudaErrorInvalidResourceHandle;
  const bool launched = emulator::Run(
      {grid.x, block.x, shared_bytes, (sizeof(Parameters) + ...)},
      [&] { emulator::Invoke(kernel, arguments, std::index_sequence_for<Parameters...>()); });
  return launched ? cudaSuccess : cudaErrorInvalidConfiguration;
}

// For the test driver. Device memory is the heap, where AddressSanitizer watches it.
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  *stream = emulator::TheStream();
  return cudaSuccess;
}
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (posix_memalign(memory, 256, bytes) != 0) std::abort();
  return cudaSuccess;
}
inline cudaError_t cudaFree(void* memory) {
  std::free(memory);
  return cudaSuccess;
}
inline cudaError_t cudaMemset(void* memory, int byte, size_t bytes) {
  std::memset(memory, byte, bytes);
  return cudaSuccess;
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++emulator::counters.waits;
  return stream == emulator::TheStream() ? cudaSuccess : cudaErrorInvalidResourceHandle;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                                   cudaStream_t stream) {
  cudaMemcpy(to, from, bytes, kind);
  return stream == emulator::TheStream() ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

inline void __syncthreads() { emulator::SyncBlock(); }

inline unsigned __ballot_sync(unsigned mask, bool predicate) {
  const uint64_t* const votes = emulator::ExchangeInWarp(mask, predicate);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}
inline bool __any_sync(unsigned mask, bool predicate) {
  return __ballot_sync(mask, predicate) != 0;
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(value));
  const uint64_t* const values = emulator::ExchangeInWarp(mask, bits);
  std::memcpy(&value, values + (lane & 31), sizeof(value));
  return value;
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ lane_mask);
}
// The lowest `delta` lanes keep their own value.
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane < delta ? lane : lane - delta);
}

namespace emulator {

// Stands in for mma.m16n8k8 on TF32, which ignores the low 13 bits of its operands.
inline void MultiplyTf32(const float (&left)[4], const float (&right)[2], float (&sums)[4]) {
  float operands[6][32];
  for (int pair = 0; pair < 3; ++pair) {
    uint64_t bits;
    std::memcpy(&bits, pair < 2 ? left + 2 * pair : right, sizeof(bits));
    const uint64_t* const all = ExchangeInWarp(0xffffffff, bits & 0xffffe000ffffe000);
    for (int lane = 0; lane < 32; ++lane) {
      operands[2 * pair][lane] = BitCast<float, uint32_t>(all[lane]);
      operands[2 * pair + 1][lane] = BitCast<float, uint32_t>(all[lane] >> 32);
    }
  }
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    const int column = lane % 4 * 2 + i % 2;
    for (int k = 0; k < 8; ++k) {
      sums[i] += operands[k / 4 * 2 + i / 2][lane / 4 * 4 + k % 4] *
                 operands[4 + k / 4][4 * column + k % 4];
    }
  }
}

}  // namespace emulator

// Only for integers: the order of floating-point atomics would show in the results.
inline int atomicCAS(int* at, int expected, int value) {
  return std::exchange(*at, int{*at == expected ? value : *at});
}
inline int atomicMin(int* at, int value) {
  return std::exchange(*at, int{value < *at ? value : *at});
}
inline int atomicMax(int* at, int value) {
  return std::exchange(*at, int{value > *at ? value : *at});
}
inline unsigned long long atomicAdd(unsigned long long* at, unsigned long long value) {
  return std::exchange(*at, *at + value);
}

inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t{a} * b >> 64; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __float_as_uint(float x) { return emulator::BitCast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return emulator::BitCast<float>(x); }
inline long long __double_as_longlong(double x) { return emulator::BitCast<long long>(x); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fsqrt_rn(float x) { return std::sqrt(x); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __dsqrt_rn(double x) { return std::sqrt(x); }

#endif  // TESTS_GPU_EMULATOR_INCLUDE_CUDA_RUNTIME_H_
