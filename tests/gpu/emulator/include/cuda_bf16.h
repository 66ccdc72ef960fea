#ifndef TESTS_GPU_EMULATOR_INCLUDE_CUDA_BF16_H_
#define TESTS_GPU_EMULATOR_INCLUDE_CUDA_BF16_H_

#include "tests/gpu/numbers.h"

using __nv_bfloat16 = flexops::BFloat16;

inline uint16_t __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }
inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  return flexops::FromDouble<__nv_bfloat16>(value);
}

#endif  // TESTS_GPU_EMULATOR_INCLUDE_CUDA_BF16_H_
