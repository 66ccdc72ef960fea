// Brings a tile's operands through shared memory, a step at a time. The next step's loads wait in
// registers while this one is multiplied.
#ifndef CC_KERNELS_FLEX_CONV_PRODUCT_CUH_
#define CC_KERNELS_FLEX_CONV_PRODUCT_CUH_

#include "cc/kernels/flex_conv/tile.cuh"

namespace flexops {

// Where a step keeps its k. In this order, RowsAlongDepth stores without bank conflicts.
FLEXOPS_DEVICE int SlotOf(int k) { return k % 4 * 4 + k / 4; }

// An operand with a row for each k, of which the tile takes kWidth values. A thread always has
// the same quad of those; read(k) gives it, or something that converts to it.
template <int kWidth, typename Read>
class RowsAcrossDepth {
 public:
  FLEXOPS_DEVICE explicit RowsAcrossDepth(Read read) : read_(read) {}

  FLEXOPS_DEVICE void Fetch(int first, int depth) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      held_[i] = {};
      if (first + K(i) < depth) held_[i] = read_(first + K(i));
    }
  }

  template <typename Step>
  FLEXOPS_DEVICE void Store(Step& step) const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) step[SlotOf(K(i))][threadIdx.x % kQuads] = held_[i];
  }

 private:
  static constexpr int kQuads = kWidth / 4, kHeld = kStepDepth * kQuads / kTileThreads;

  static FLEXOPS_DEVICE int K(int i) { return threadIdx.x / kQuads + i * (kTileThreads / kQuads); }

  Read read_;
  std::invoke_result_t<Read, uint32_t> held_[kHeld];
};

template <int kWidth>
FLEXOPS_DEVICE int QuadAcrossDepth() {
  return threadIdx.x % (kWidth / 4);
}

template <int kWidth, typename Read>
FLEXOPS_DEVICE RowsAcrossDepth<kWidth, Read> AcrossDepth(Read read) {
  return RowsAcrossDepth<kWidth, Read>(read);
}

// A left operand whose rows are the tile's. A thread transposes four quads of four rows.
template <typename A>
class RowsAlongDepth {
 public:
  FLEXOPS_DEVICE RowsAlongDepth(const Quad<A>* first_row, int rows, uint32_t stride)
      : first_(first_row + threadIdx.x / 4 * 4 * stride + threadIdx.x % 4),
        stride_(stride),
        rows_(rows - static_cast<int>(threadIdx.x / 4 * 4)) {}

  FLEXOPS_DEVICE void Fetch(int first, int depth) {
    const int rows = first + static_cast<int>(threadIdx.x % 4 * 4) < depth ? rows_ : 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      held_[i] = {};
      if (i < rows) held_[i] = first_[i * stride_ + (first >> 2)];
    }
  }

  template <typename Step>
  FLEXOPS_DEVICE void Store(Step& step) const {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      step[SlotOf(threadIdx.x % 4 * 4 + k)][threadIdx.x / 4] = {
          {held_[0][k], held_[1][k], held_[2][k], held_[3][k]}};
    }
  }

 private:
  const Quad<A>* first_;
  uint32_t stride_;
  int rows_;
  Quad<A> held_[4];
};

// Two steps take turns, so that one barrier between them is enough.
template <typename T, int kColumns>
using ProductMemory = Operands<Accumulator<T>, kColumns>[2];

// The tile's Σ_k left(row, k) * right(k, column), for k below `depth`.
template <typename T, int kColumns, typename Left, typename Right>
FLEXOPS_DEVICE TileSums<T, kColumns> Multiply(Left left, Right right, int depth) {
  TileSums<T, kColumns> sums;
  left.Fetch(0, depth);
  right.Fetch(0, depth);
  __syncthreads();
#pragma unroll 1
  for (int first = 0; first < depth; first += kStepDepth) {
    auto& step = Shared<ProductMemory<T, kColumns>>()[(first & kStepDepth) != 0];
    left.Store(step.left);
    right.Store(step.right);
    // After the barrier, the compiler would put these loads off until the step's end.
    left.Fetch(first + kStepDepth, depth);
    right.Fetch(first + kStepDepth, depth);
    __syncthreads();
    sums.Add(step);
  }
  return sums;
}

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_PRODUCT_CUH_
