// The product of two square tiles in shared memory, with a 4 x 4 result in each thread.
#ifndef CC_KERNELS_FLEX_CONV_TILE_CUH_
#define CC_KERNELS_FLEX_CONV_TILE_CUH_

#include "cc/kernels/common/quad.cuh"

namespace flexops {

template <typename A>
struct Tiles {
  static constexpr int kSide = sizeof(A) == 4 ? 16 : 8;  // in threads; fits 48 KiB
  static constexpr int kThreads = kSide * kSide;
  static constexpr int kSize = 4 * kSide;  // in values

  // The thread's results are in the rows from 4 * y and the columns from 4 * x.
  static FLEXOPS_DEVICE int x() { return threadIdx.x % kSide; }
  static FLEXOPS_DEVICE int y() { return threadIdx.x / kSide; }

  // sums[i][j] += Σ_k left[k][4 * y + i] * right[k][4 * x + j], for k below `depth`.
  FLEXOPS_DEVICE void MultiplyInto(int depth, Quad<A> (&sums)[4]) const {
#pragma unroll 8
    for (int k = 0; k < depth; ++k) {
      const Quad<A> a = left[k][y()], b = right[k][x()];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i][j] += a[i] * b[j];
      }
    }
  }

  // The spare quad spreads a column over the banks.
  Quad<A> left[kSize][kSide + 1], right[kSize][kSide + 1];
};

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_TILE_CUH_
