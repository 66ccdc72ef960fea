// A block sums the moments of a tile of rows, a slice at a time, and multiplies each slice in
// shared memory at once. A slice is four orders of kSide channels: one square tile.
#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/kernels/flex_conv/moments.cuh"
#include "cc/kernels/flex_conv/tile.cuh"

namespace flexops {
namespace {

// One block gathers while the other multiplies. Asking for more would spill registers.
constexpr int kResidentBlocks = 2;

template <typename T, typename P>
class Slices {
 public:
  using A = Accumulator<T>;
  using State = typename MomentReducer<T, P>::State;
  static constexpr int kSide = Tiles<A>::kSide, kSize = Tiles<A>::kSize;
  static constexpr int kThreadsPerRow = kSide / 4;

  // There is a slice even without channels, since rows still count their terms.
  Slices(const Terms<T>& terms, int64_t orders)
      : terms_(terms),
        channel_slices_(Max<int64_t>(CeilDiv(terms.channels, kSide), 1)),
        count_(CeilDiv(orders, 4) * channel_slices_),
        reduction_(terms.lists, count_ * kThreadsPerRow,
                   {terms, channel_slices_ * kThreadsPerRow}) {}

  Status Prepare(const Gpu& gpu) { return reduction_.Prepare(gpu); }

  constexpr int64_t count() const { return count_; }
  constexpr int64_t row_tiles() const { return CeilDiv(terms_.lists.total_rows(), kSize); }
  constexpr int64_t FirstOrder(int64_t slice) const { return slice / channel_slices_ * 4; }
  constexpr int64_t FirstChannel(int64_t slice) const { return slice % channel_slices_ * kSide; }

  // While it sums, a thread has this row of the tile and this quad of the slice's channels.
  static FLEXOPS_DEVICE int row() { return threadIdx.x / kThreadsPerRow; }
  static FLEXOPS_DEVICE int quad() { return threadIdx.x % kThreadsPerRow; }

  FLEXOPS_DEVICE State Sum(int64_t first_row, int64_t slice) const {
    if (first_row + row() >= terms_.lists.total_rows()) return {};
    return reduction_.Reduce({terms_.lists, first_row + row(), slice * kThreadsPerRow + quad()});
  }

 private:
  Terms<T> terms_;
  int64_t channel_slices_, count_;
  ListReduction<MomentReducer<T, P>> reduction_;
};

template <typename A>
struct BlockMemory : Tiles<A> {
  int64_t counts[Tiles<A>::kSize];
  A sums[Tiles<A>::kSize][Tiles<A>::kSide];  // for the offsets' gradient
};

template <typename A>
Grid TileGrid(int64_t tiles) {
  return {tiles, Tiles<A>::kThreads, sizeof(BlockMemory<A>)};
}

template <typename Weight>
FLEXOPS_DEVICE Weight* WeightRow(Weight* theta, Weight* bias, int64_t order, int64_t channel,
                                 int64_t channels, int64_t columns) {
  return order == 0 ? bias + channel * columns
                    : theta + ((order - 1) * channels + channel) * columns;
}

// Tiles of the output, columns first, so that blocks which share rows run together.
template <typename T, typename P, typename A = Accumulator<T>>
__global__ void __launch_bounds__(Tiles<A>::kThreads, kResidentBlocks)
    ForwardKernel(FlexConvArgs<T> args, Slices<T, P> slices, int64_t column_tiles) {
  constexpr int kSide = Tiles<A>::kSide, kSize = Tiles<A>::kSize;
  auto& shared = Shared<BlockMemory<A>>();
  const int64_t dims = args.terms.dims, channels = args.terms.channels, columns = args.out_channels;
  for (int64_t tile = blockIdx.x; tile < slices.row_tiles() * column_tiles; tile += gridDim.x) {
    const int64_t first_row = tile / column_tiles * kSize;
    const int64_t column = tile % column_tiles * kSize + 4 * shared.x();
    Quad<A> sums[4] = {};
    for (int64_t slice = 0; slice < slices.count(); ++slice) {
      const int64_t first_order = slices.FirstOrder(slice),
                    first_channel = slices.FirstChannel(slice);
      const auto state = slices.Sum(first_row, slice);
      __syncthreads();
      if (slices.quad() == 0) shared.counts[slices.row()] = state.count;
#pragma unroll
      for (int k = 0; k < 16; ++k) {
        shared.left[16 * slices.quad() + k][slices.row() / 4][slices.row() % 4] =
            first_order + k % 4 <= dims ? state.moments[k / 4][k % 4] : 0;
      }
      for (int k = shared.y(); k < kSize; k += kSide) {
        const int64_t order = first_order + k % 4, channel = first_channel + k / 4;
        Quad<A> weights = {};
        if (order <= dims && channel < channels) {
          weights =
              LoadQuad(WeightRow(args.theta, args.bias, order, channel, channels, columns) + column,
                       columns - column);
        }
        if (order > 0 && args.negate_offsets) {
          weights = {{-weights[0], -weights[1], -weights[2], -weights[3]}};
        }
        shared.right[k][shared.x()] = weights;
      }
      __syncthreads();
      shared.MultiplyInto(4 * Min<int64_t>(channels - first_channel, kSide), sums);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int64_t row = first_row + 4 * shared.y() + i, count = shared.counts[4 * shared.y() + i];
      if (row >= args.terms.lists.total_rows()) break;
      if (count == 0) sums[i] = {};
      StoreQuad(Divided(sums[i], args.normalize ? count : 1), args.output + row * columns + column,
                columns - column);
      if (column == 0) args.counts[row] = SaturatedCount(count);
    }
  }
}

// The rows are cut into parts, and each block sums one part's share of one tile of the weights.
template <typename A>
struct Partials {
  A* values;  // [parts, dims + 1, channels, out_channels]
  int64_t parts, part_size, row_tiles_per_part, column_tiles;
};

template <typename T, typename P, typename A = Accumulator<T>>
__global__ void __launch_bounds__(Tiles<A>::kThreads, kResidentBlocks)
    WeightGradKernel(FlexConvWeightGradArgs<T> args, Slices<T, P> slices, Partials<A> partials) {
  constexpr int kSize = Tiles<A>::kSize;
  auto& shared = Shared<BlockMemory<A>>();
  const int64_t channels = args.terms.channels, columns = args.out_channels;
  const int64_t weight_tiles = slices.count() * partials.column_tiles;
  for (int64_t tile = blockIdx.x; tile < partials.parts * weight_tiles; tile += gridDim.x) {
    const int64_t part = tile / weight_tiles, slice = tile % slices.count();
    const int64_t first_column = tile % weight_tiles / slices.count() * kSize;
    const int64_t end = Min((part + 1) * partials.row_tiles_per_part, slices.row_tiles()) * kSize;
    Quad<A> sums[4] = {};
    for (int64_t first_row = part * partials.row_tiles_per_part * kSize; first_row < end;
         first_row += kSize) {
      const auto state = slices.Sum(first_row, slice);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        shared.left[slices.row()][4 * slices.quad() + i] = state.moments[i];
        const int quad = i * slices.kThreadsPerRow + slices.quad();
        const int64_t column = first_column + 4 * quad;
        shared.right[slices.row()][quad] =
            LoadQuad(args.output_grad + (first_row + slices.row()) * columns + column,
                     state.count > 0 ? columns - column : 0);
      }
      __syncthreads();
      shared.MultiplyInto(kSize, sums);
    }
    const int64_t channel = slices.FirstChannel(slice) + shared.y();
    const int64_t column = first_column + 4 * shared.x();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int64_t order = slices.FirstOrder(slice) + i;
      if (order > args.terms.dims || channel >= channels) break;
      StoreQuad(sums[i],
                partials.values + part * partials.part_size +
                    (order * channels + channel) * columns + column,
                columns - column);
    }
  }
}

template <typename T>
struct AddPartials {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    Accumulator<T> sum = 0;
    for (int64_t part = 0; part < partials.parts; ++part) {
      sum += partials.values[part * partials.part_size + i];
    }
    const int64_t bias_size = args.terms.channels * args.out_channels;
    (i < bias_size ? args.bias_grad[i] : args.theta_grad[i - bias_size]) = Narrow<T>(sum);
  }

  FlexConvWeightGradArgs<T> args;
  Partials<Accumulator<T>> partials;
};

// A tile is some rows and four axes. For each slice, output_grad * theta gives every thread one
// channel's products for four rows and those axes, which it weighs by the rows' plain sums.
template <typename T, typename P, typename A = Accumulator<T>>
__global__ void __launch_bounds__(Tiles<A>::kThreads, kResidentBlocks)
    OffsetGradKernel(FlexConvOffsetGradArgs<T> args, Slices<T, P> slices, int64_t axis_tiles) {
  constexpr int kSide = Tiles<A>::kSide, kSize = Tiles<A>::kSize;
  auto& shared = Shared<BlockMemory<A>>();
  const int64_t dims = args.terms.dims, channels = args.terms.channels, columns = args.out_channels;
  const int64_t rows = args.terms.lists.total_rows();
  for (int64_t tile = blockIdx.x; tile < slices.row_tiles() * axis_tiles; tile += gridDim.x) {
    const int64_t first_row = tile / axis_tiles * kSize, first_axis = tile % axis_tiles * 4;
    const int64_t own_row = first_row + 4 * shared.y();
    Quad<A> grads[4] = {};
    for (int64_t slice = 0; slice < slices.count(); ++slice) {
      const int64_t first_channel = slices.FirstChannel(slice);
      const auto state = slices.Sum(first_row, slice);
      __syncthreads();
      if (slices.quad() == 0) shared.counts[slices.row()] = state.count;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        shared.sums[slices.row()][4 * slices.quad() + i] = state.moments[i][0];
      __syncthreads();

      Quad<A> products[4] = {};
      for (int64_t first_column = 0; first_column < columns; first_column += kSize) {
        const int depth = Min<int64_t>(columns - first_column, kSize);
        const int64_t channel = first_channel + shared.y();
#pragma unroll 1
        for (int k = shared.x(); k < depth; k += kSide) {
          Quad<A> upstream = {}, theta = {};
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            if (own_row + i < rows) {
              upstream[i] = Widen(args.output_grad[(own_row + i) * columns + first_column + k]);
            }
            if (first_axis + i < dims && channel < channels) {
              theta[i] = Widen(
                  args.theta[((first_axis + i) * channels + channel) * columns + first_column + k]);
            }
          }
          shared.left[k][shared.y()] = upstream;
          shared.right[k][shared.y()] = theta;
        }
        __syncthreads();
        shared.MultiplyInto(depth, products);
        __syncthreads();
      }
      if (first_channel + shared.x() >= channels) continue;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        grads[i / 4][i % 4] +=
            products[i / 4][i % 4] * shared.sums[4 * shared.y() + i / 4][shared.x()];
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      A grad = grads[i / 4][i % 4];
#pragma unroll
      for (int step = kSide / 2; step > 0; step /= 2)
        grad += __shfl_xor_sync(kWholeWarp, grad, step);
      const int64_t row = own_row + i / 4, axis = first_axis + i % 4;
      if (shared.x() == 0 && row < rows && axis < dims) {
        args.offsets_grad.template As<P>()[row * dims + axis] =
            shared.counts[row - first_row] > 0 ? grad : 0;
      }
    }
  }
}

// Calls launch(slices, a P) for the positions' type P.
template <typename T, typename Then>
Status WithSlices(const Gpu& gpu, const Terms<T>& terms, int64_t orders, Then launch) {
  return terms.source_positions.Visit([&](const auto* positions) -> Status {
    using P = std::decay_t<decltype(*positions)>;
    Slices<T, P> slices(terms, orders);
    FLEXOPS_RETURN_IF_ERROR(slices.Prepare(gpu));
    return launch(slices, P());
  });
}

template <typename T>
Status Forward(const Gpu& gpu, const FlexConvArgs<T>& args) {
  using A = Accumulator<T>;
  const int64_t column_tiles = Max<int64_t>(CeilDiv(args.out_channels, Tiles<A>::kSize), 1);
  return WithSlices(gpu, args.terms, args.terms.dims + 1, [&](const auto& slices, auto position) {
    return Launch(gpu, ForwardKernel<T, decltype(position)>,
                  TileGrid<A>(slices.row_tiles() * column_tiles), args, slices, column_tiles);
  });
}

template <typename T>
Status WeightGrad(const Gpu& gpu, const FlexConvWeightGradArgs<T>& args) {
  using A = Accumulator<T>;
  // Enough to fill any card. It is a constant, so the sum's order depends on the shapes alone.
  constexpr int64_t kBlocks = 2048;
  Partials<A> partials;
  partials.part_size = (args.terms.dims + 1) * args.terms.channels * args.out_channels;
  if (partials.part_size == 0) return {};
  partials.column_tiles = CeilDiv(args.out_channels, Tiles<A>::kSize);
  FLEXOPS_RETURN_IF_ERROR(
      WithSlices(gpu, args.terms, args.terms.dims + 1, [&](const auto& slices, auto position) {
        const int64_t weight_tiles = slices.count() * partials.column_tiles;
        partials.row_tiles_per_part = slices.row_tiles() / CeilDiv(kBlocks, weight_tiles) + 1;
        partials.parts = CeilDiv(slices.row_tiles(), partials.row_tiles_per_part);
        partials.values = gpu.Allocate<A>(partials.parts, partials.part_size);
        return Launch(gpu, WeightGradKernel<T, decltype(position)>,
                      TileGrid<A>(partials.parts * weight_tiles), args, slices, partials);
      }));
  return ForEach(gpu, partials.part_size, AddPartials<T>{args, partials});
}

template <typename T>
Status OffsetGrad(const Gpu& gpu, const FlexConvOffsetGradArgs<T>& args) {
  const int64_t axis_tiles = CeilDiv(args.terms.dims, 4);
  return WithSlices(gpu, args.terms, 1, [&](const auto& slices, auto position) {
    return Launch(gpu, OffsetGradKernel<T, decltype(position)>,
                  TileGrid<Accumulator<T>>(slices.row_tiles() * axis_tiles), args, slices,
                  axis_tiles);
  });
}

}  // namespace

FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConv, Gpu, Forward)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvWeightGrad, Gpu, WeightGrad)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvOffsetGrad, Gpu, OffsetGrad)

}  // namespace flexops
