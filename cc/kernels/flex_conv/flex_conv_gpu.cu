// Each functor sums the moments of a band of rows once, and then takes a matrix product of them.
#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/kernels/flex_conv/moments.cuh"
#include "cc/kernels/flex_conv/operands.cuh"

namespace flexops {
namespace {

template <typename T>
Status Convolve(const Gpu& gpu, const Terms<T>& terms, const BandProducts<T>& products) {
  Bands<Accumulator<T>> bands;
  FLEXOPS_RETURN_IF_ERROR(MomentBands(gpu, terms, terms.dims + 1, bands));
  return MultiplyBands(gpu, bands, products);
}

template <typename T>
Status Forward(const Gpu& gpu, const FlexConvArgs<T>& args) {
  if (args.terms.lists.total_rows() == 0) return {};
  return Convolve<T>(gpu, args.terms,
                     {args.out_channels,
                      {args.bias, args.theta},
                      args.negate_offsets,
                      args.normalize,
                      args.output,
                      args.counts,
                      nullptr,
                      {}});
}

template <typename T>
Status WithWeightGrad(const Gpu& gpu, const FlexConvWithWeightGradArgs<T>& all) {
  const FlexConvWeightGradArgs<T>& args = all.weight_grad;
  if (args.out_channels == 0 || (args.terms.channels == 0 && !all.output)) return {};
  return Convolve<T>(gpu, args.terms,
                     {args.out_channels,
                      {all.bias, all.theta},
                      /*negate_others=*/false,
                      /*normalize=*/false,
                      all.output,
                      nullptr,
                      args.output_grad,
                      {args.bias_grad, args.theta_grad}});
}

template <typename T>
Status WeightGrad(const Gpu& gpu, const FlexConvWeightGradArgs<T>& args) {
  return WithWeightGrad<T>(gpu, {args, nullptr, nullptr, nullptr});
}

// A block has some rows and one axis. It multiplies their plain sums by that axis's theta, a tile
// of columns at a time, and weighs the products by output_grad.
template <typename T, int kColumns, typename A = Accumulator<T>>
__global__ void __launch_bounds__(kTileThreads, 2)
    OffsetGradKernel(FlexConvOffsetGradArgs<T> args, Moments<A> band, Weights<A> theta) {
  using Sums = TileSums<T, kColumns>;
  const int64_t dims = args.terms.dims, columns = args.out_channels, depth = 4 * band.quads;
  for (int64_t tile = blockIdx.x; tile < CeilDiv(band.rows, kTileRows) * dims; tile += gridDim.x) {
    const int64_t first_row = tile / dims * kTileRows, axis = tile % dims;
    A grads[Sums::kRows] = {};
    for (int64_t column_tile = 0; column_tile < theta.tiles; ++column_tile) {
      const Sums sums = Multiply<T, kColumns>(
          RowsOf(band, first_row), theta.template Tile<kColumns>(axis * depth, column_tile), depth);
#pragma unroll
      for (int j = 0; j < Sums::kQuads; ++j) {
        const int64_t column = column_tile * kColumns + Sums::Column(j);
        const QuadColumn<T> upstream(args.output_grad + (band.first_row + first_row) * columns,
                                     columns, column);
#pragma unroll
        for (int i = 0; i < Sums::kRows; ++i) {
          const Quad<A> weights = upstream[Min<int64_t>(Sums::Row(i), band.rows - first_row - 1)];
#pragma unroll
          for (int c = 0; c < 4; ++c) {
            if (column + c < columns) grads[i] += sums.values[i][j][c] * weights[c];
          }
        }
      }
    }
#pragma unroll
    for (int i = 0; i < Sums::kRows; ++i) {
#pragma unroll
      for (int mask = 1; mask < kWarp; mask *= 2) {
        if (mask & Sums::kLanesOfRow) grads[i] += __shfl_xor_sync(kWholeWarp, grads[i], mask);
      }
      const int64_t row = first_row + Sums::Row(i), at = (band.first_row + row) * dims + axis;
      if ((threadIdx.x & Sums::kLanesOfRow) != 0 || row >= band.rows) continue;
      const A grad = band.counts[row] > 0 ? grads[i] : 0;
      if (args.offsets_grad.is_double) {
        args.offsets_grad.template As<double>()[at] = grad;
      } else {
        args.offsets_grad.template As<float>()[at] = grad;
      }
    }
  }
}

template <typename T>
Status OffsetGrad(const Gpu& gpu, const FlexConvOffsetGradArgs<T>& args) {
  if (args.terms.lists.total_rows() == 0) return {};
  Bands<Accumulator<T>> bands;
  FLEXOPS_RETURN_IF_ERROR(MomentBands(gpu, args.terms, 1, bands));
  return WithTileWidth<T>(
      args.terms.dims + 1, args.terms.channels, args.out_channels, [&](auto width) -> Status {
        constexpr int kColumns = decltype(width)::value;
        const int64_t dims = args.terms.dims;
        Weights<Accumulator<T>> theta;
        FLEXOPS_RETURN_IF_ERROR(
            Pad<T>(gpu, {{nullptr, args.theta}, args.terms.channels, args.out_channels, false},
                   dims, kColumns, theta));
        return bands.ForEach(gpu, nullptr, [&](const auto& band) {
          return Launch(gpu, OffsetGradKernel<T, kColumns>,
                        TileGrid<T, kColumns>(CeilDiv(band.rows, kTileRows) * dims), args, band,
                        theta);
        });
      });
}

}  // namespace

FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConv, Gpu, Forward)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvWeightGrad, Gpu, WeightGrad)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvWithWeightGrad, Gpu, WithWeightGrad)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvOffsetGrad, Gpu, OffsetGrad)

}  // namespace flexops
