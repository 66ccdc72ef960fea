#include "cc/kernels/common/divisor.cuh"
#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/permute/permute.h"

namespace flexops {
namespace {

constexpr int kThreads = 256;
constexpr int kTileLog2 = 10, kTileValues = 1 << kTileLog2;

// Tiles are square unless a side of the matrix is short, as it is for a 3×3 filter or an image.
struct TileShape {
  constexpr int height() const { return 1 << height_log2; }
  constexpr int width() const { return kTileValues >> height_log2; }

  int height_log2;
  int64_t down, across;  // tiles in a matrix
};

// An odd length for each row spreads a column over the banks. Rows have at least 2 values.
template <typename T>
struct PaddedTile {
  T values[kTileValues + kTileValues / 2];
};

// Through shared memory, so that both the reads and the writes of a warp are consecutive.
template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    TransposeKernel(const __grid_constant__ Transposes plan, TileShape shape, const T* input,
                    T* output) {
  T* const tile = Shared<PaddedTile<T>>().values;
  const int height = shape.height(), width = shape.width();
  for (int64_t t = blockIdx.x; t < plan.matrices() * shape.across * shape.down; t += gridDim.x) {
    const int64_t top = t % shape.down * height, left = t / shape.down % shape.across * width;
    const Transposes::Offsets at = plan.At(t / shape.down / shape.across, top, left);
    const int rows = Min<int64_t>(height, plan.rows.size - top);
    const int columns = Min<int64_t>(width, plan.columns.size - left);
#pragma unroll
    for (int first = 0; first < kTileValues; first += kThreads) {
      const int i = first + threadIdx.x;
      const int row = i >> (kTileLog2 - shape.height_log2), column = i & (width - 1);
      if (row < rows && column < columns) {
        tile[row * (width + 1) + column] = input[at.from + row * plan.rows.from + column];
      }
    }
    __syncthreads();
#pragma unroll
    for (int first = 0; first < kTileValues; first += kThreads) {
      const int i = first + threadIdx.x;
      const int column = i >> shape.height_log2, row = i & (height - 1);
      if (row < rows && column < columns) {
        output[at.to + column * plan.columns.to + row] = tile[row * (width + 1) + column];
      }
    }
    __syncthreads();
  }
}

template <typename T>
struct CopyRunQuad {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t entry = quads.Quotient(i), first = quads.Remainder(i) * 4;
    const int64_t line = rows.Quotient(entry), count = plan.run - first;
    const Transposes::Offsets at =
        plan.At(columns.Quotient(line), rows.Remainder(entry), columns.Remainder(line));
    StoreQuad(LoadQuad(input + at.from + first, count), output + at.to + first, count);
  }

  Transposes plan;
  Divisor quads;  // in a run
  Divisor rows, columns;
  const T* input;
  T* output;
};

// The exponent of the least power of two that covers a side, up to a square tile's.
int SideLog2(int64_t size) {
  int log2 = 1;
  while (log2 < kTileLog2 / 2 && 1 << log2 < size) ++log2;
  return log2;
}

template <typename T>
Status Reorder(const Gpu& gpu, const PermuteArgs<T>& args) {
  if (IsEmpty(args.permutation)) return {};
  const Transposes plan(args.permutation);
  const int64_t rows = plan.rows.size, columns = plan.columns.size;
  if (plan.run > 1) {
    const int64_t quads = CeilDiv(plan.run, 4);
    return ForEach(gpu, plan.matrices() * rows * columns * quads,
                   CopyRunQuad<T>{plan, Divisor(quads), Divisor(rows), Divisor(columns), args.input,
                                  args.output});
  }
  TileShape shape;
  shape.height_log2 = rows <= columns ? SideLog2(rows) : kTileLog2 - SideLog2(columns);
  shape.down = CeilDiv(rows, shape.height());
  shape.across = CeilDiv(columns, shape.width());
  return Launch(gpu, TransposeKernel<T>,
                {plan.matrices() * shape.across * shape.down, kThreads, sizeof(PaddedTile<T>)},
                plan, shape, args.input, args.output);
}

}  // namespace

FLEXOPS_DEFINE_WIDTH_FUNCTORS(Permute, Gpu, Reorder)

}  // namespace flexops
