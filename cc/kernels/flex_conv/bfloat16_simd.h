// The convolution's product by bfloat16 dot products, each of which does two multiplications in a
// lane. The moments must be rounded to bfloat16 for it, so it is used only on request.
#ifndef CC_KERNELS_FLEX_CONV_BFLOAT16_SIMD_H_
#define CC_KERNELS_FLEX_CONV_BFLOAT16_SIMD_H_

#include <cstdlib>
#include <string_view>

#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"

FLEXOPS_SIMD_BEGIN

enum class DotMode { kOff, kNative, kEmulated };

inline Status ChooseDotMode(DotMode* mode) {
  const char* const value = std::getenv("FLEXOPS_BFLOAT16_DOT");
  const std::string_view name = value ? value : "";
  *mode = name == "native"     ? DotMode::kNative
          : name == "emulated" ? DotMode::kEmulated
                               : DotMode::kOff;
  if (*mode == DotMode::kOff && !name.empty()) {
    return InvalidArgument("FLEXOPS_BFLOAT16_DOT must be native or emulated, got '", value, "'");
  }
  if (*mode == DotMode::kNative &&
      !(HWY_TARGET == HWY_AVX3 && __builtin_cpu_supports("avx512bf16"))) {
    return InvalidArgument(
        "FLEXOPS_BFLOAT16_DOT is native, which needs a CPU with AVX512-BF16 and the level avx512");
  }
  return {};
}

// Both operands hold a pair of bfloat16 values in the bits of each float.
struct EmulatedDot {
  static HWY_INLINE Vec<float> MulAdd(Vec<float> left, Vec<float> right, Vec<float> sum) {
    const hn::Repartition<hwy::bfloat16_t, Tag<float>> pairs;
    auto odd = hn::Zero(Tag<float>());
    const auto even = hn::ReorderWidenMulAccumulate(Tag<float>(), hn::BitCast(pairs, left),
                                                    hn::BitCast(pairs, right), sum, odd);
    return hn::RearrangeToOddPlusEven(even, odd);
  }
};

#if HWY_TARGET == HWY_AVX3
// Highway has this instruction only in targets that would be a fourth build of the kernel.
struct NativeDot {
  static HWY_INLINE Vec<float> MulAdd(Vec<float> left, Vec<float> right, Vec<float> sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
    return sum;
  }
};
#else
using NativeDot = EmulatedDot;  // never chosen
#endif

// Rounds to the nearest bfloat16, ties to even, and joins the two values of each lane. A NaN stays
// one, since it is the processor's own or came from a bfloat16, and so has no low bits to carry.
HWY_INLINE Vec<float> Pairs(Vec<float> low, Vec<float> high) {
  const Tag<uint32_t> d;
  const auto rounded = [&](Vec<float> values) FLEXOPS_INLINE_LAMBDA {
    const auto bits = hn::BitCast(d, values),
               odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1));
    return hn::Add(hn::Add(bits, odd), hn::Set(d, 0x7fff));
  };
  return hn::BitCast(Tag<float>(), hn::OrAnd(hn::ShiftRight<16>(rounded(low)), rounded(high),
                                             hn::Set(d, 0xffff0000)));
}

// Pairs each row in the upper half of the panels with the same row of the lower half.
inline float* PairPanels(const Cpu& cpu, const float* panels, int64_t depth, int64_t columns) {
  const Tag<float> d;
  const int64_t half = CeilDiv(depth, 2), half_size = half * kPanel<float>,
                size = depth * kPanel<float>;
  float* const pairs = cpu.Allocate<float>(half, RoundUp(columns, kPanel<float>));
  for (int64_t column = 0; column < columns; column += kPanel<float>, panels += size) {
    for (int64_t i = 0; i < half_size; i += kLanes<float>) {
      const auto high = half_size + i < size ? hn::Load(d, panels + half_size + i) : hn::Zero(d);
      hn::Store(Pairs(hn::Load(d, panels + i), high), d, pairs + column * half + i);
    }
  }
  return pairs;
}

// Multiply, by the result of PairPanels. It overwrites `left`, whose rows are padded by a vector.
inline void MultiplyPairs(DotMode mode, float* left, int64_t stride, const float* pairs,
                          int64_t rows, int64_t depth, int64_t columns, float* out,
                          int64_t out_stride, Upcoming* upcoming) {
  const Tag<float> d;
  const int64_t half = CeilDiv(depth, 2);
  for (float* row = left; row < left + rows * stride; row += stride) {
    row[depth] = 0;  // an odd depth leaves one value without a partner
    for (int64_t i = 0; i < half; i += kLanes<float>) {
      hn::Store(Pairs(hn::Load(d, row + i), hn::LoadU(d, row + half + i)), d, row + i);
    }
  }
  const auto multiply = mode == DotMode::kNative ? Multiply<false, float, NativeDot>
                                                 : Multiply<false, float, EmulatedDot>;
  multiply({left, stride, 1}, pairs, rows, half, columns, out, out_stride, upcoming);
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_FLEX_CONV_BFLOAT16_SIMD_H_
