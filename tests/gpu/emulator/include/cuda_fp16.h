#ifndef TESTS_GPU_EMULATOR_INCLUDE_CUDA_FP16_H_
#define TESTS_GPU_EMULATOR_INCLUDE_CUDA_FP16_H_

#include "tests/gpu/numbers.h"

using __half = flexops::Float16;

inline __half __ushort_as_half(uint16_t bits) { return {bits}; }
inline uint16_t __half_as_ushort(__half value) { return value.bits; }
inline float __half2float(__half value) { return flexops::ToDouble(value); }
inline __half __float2half_rn(float value) { return flexops::FromDouble<__half>(value); }

#endif  // TESTS_GPU_EMULATOR_INCLUDE_CUDA_FP16_H_
