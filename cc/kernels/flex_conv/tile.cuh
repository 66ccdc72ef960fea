// A block's tile of a matrix product, and each thread's share of its sums.
#ifndef CC_KERNELS_FLEX_CONV_TILE_CUH_
#define CC_KERNELS_FLEX_CONV_TILE_CUH_

#include "cc/kernels/common/quad.cuh"

namespace flexops {

constexpr int kTileThreads = 128, kTileRows = 128;
constexpr int kStepDepth = 16;

// One step's operands, in shared memory. The spare quads put each k eight banks after the last.
template <typename A, int kColumns>
struct Operands {
  Quad<A> left[kStepDepth][kTileRows / 4 + 2], right[kStepDepth][kColumns / 4 + 2];
};

// Sums by multiply-add instructions, in the precision of A. values[i][j] is at Row(i), Column(j).
template <typename A, int kColumns>
struct PlainSums {
  static constexpr int kRows = 8, kQuads = kColumns / 32;
  static constexpr int kLanesOfRow = 0b1110;  // lanes that differ in these bits share their rows

  // Adjacent lanes read the same quads, which halves the passes through shared memory.
  static FLEXOPS_DEVICE int Row(int i) {
    return i / 4 * 64 + threadIdx.x / 16 * 8 + threadIdx.x % 2 * 4 + i % 4;
  }
  static FLEXOPS_DEVICE int Column(int j) { return 32 * j + threadIdx.x / 2 % 8 * 4; }

  template <typename Step>
  FLEXOPS_DEVICE void Add(const Step& step) {
#pragma unroll
    for (int k = 0; k < kStepDepth; ++k) {
      const Quad<A> left[] = {step.left[k][Row(0) / 4], step.left[k][Row(4) / 4]};
#pragma unroll
      for (int j = 0; j < kQuads; ++j) {
        const Quad<A> right = step.right[k][Column(j) / 4];
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
#pragma unroll
          for (int c = 0; c < 4; ++c) values[i][j][c] += left[i / 4][i % 4] * right[c];
        }
      }
    }
  }

  Quad<A> values[kRows][kQuads] = {};
};

// A warp's product of 16 x 8 and 8 x 8 values, of which a tensor core reads 11 significant bits.
FLEXOPS_DEVICE void MultiplyTf32(const float (&left)[4], const float (&right)[2],
                                 float (&sums)[4]) {
#ifndef __CUDACC__
  emulator::MultiplyTf32(left, right, sums);
#elif __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(left[0])), "r"(__float_as_uint(left[1])), "r"(__float_as_uint(left[2])),
        "r"(__float_as_uint(left[3])), "r"(__float_as_uint(right[0])),
        "r"(__float_as_uint(right[1])));
#endif
}

// Sums by tensor cores, where the right operand came from a 16-bit type and so is exact in TF32.
// The left one is multiplied in two parts, which keep 21 of its bits and all of its range.
template <int kColumns>
struct TensorSums {
  static constexpr int kRows = 4, kQuads = kColumns / 16;
  static constexpr int kLanesOfRow = 0b11;

  // The instruction's rows and columns are dealt out so that a thread's operands are whole quads.
  static FLEXOPS_DEVICE int Row(int i) { return threadIdx.x / 4 * 4 + i; }
  static FLEXOPS_DEVICE int Column(int j) { return j / 2 * 32 + threadIdx.x % 4 * 8 + j % 2 * 4; }

  template <typename Step>
  FLEXOPS_DEVICE void Add(const Step& step) {
#pragma unroll
    for (int first = 0; first < kStepDepth; first += 8) {
      const int k = first + threadIdx.x % 4;
      Quad<float> high[] = {step.left[k][Row(0) / 4], step.left[k + 4][Row(0) / 4]};
      const Quad<float> low[] = {SplitOffLowBits(high[0]), SplitOffLowBits(high[1])};
#pragma unroll
      for (int j = 0; j < kQuads; j += 2) {
        const int quad = 4 * j + threadIdx.x % kWarp / 4;
        const Quad<float> right[] = {step.right[k][quad], step.right[k + 4][quad]};
        AddProduct(low, right, j);
        AddProduct(high, right, j);
      }
    }
  }

  static FLEXOPS_DEVICE Quad<float> SplitOffLowBits(Quad<float>& quad) {
    Quad<float> low;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float high = __uint_as_float(__float_as_uint(quad[i]) & 0xffffe000);
      low[i] = high == quad[i] ? 0 : quad[i] - high;  // an infinity has no low part
      quad[i] = high;
    }
    return low;
  }

  FLEXOPS_DEVICE void AddProduct(const Quad<float> (&left)[2], const Quad<float> (&right)[2],
                                 int j) {
#pragma unroll
    for (int i = 0; i < kRows; i += 2) {
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        float sums[4];
#pragma unroll
        for (int n = 0; n < 4; ++n) sums[n] = values[i + n / 2][j + n % 2][c];
        MultiplyTf32({left[0][i], left[0][i + 1], left[1][i], left[1][i + 1]},
                     {right[0][c], right[1][c]}, sums);
#pragma unroll
        for (int n = 0; n < 4; ++n) values[i + n / 2][j + n % 2][c] = sums[n];
      }
    }
  }

  Quad<float> values[kRows][kQuads] = {};
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kHasTf32 = false;
#else
constexpr bool kHasTf32 = true;
#endif

// The sums for features of type T.
template <typename T, int kColumns>
using TileSums = std::conditional_t<kHasTf32 && sizeof(T) == 2, TensorSums<kColumns>,
                                    PlainSums<Accumulator<T>, kColumns>>;

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_TILE_CUH_
