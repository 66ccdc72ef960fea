// Each functor sums the moments of a band of rows once, and then takes a matrix product of them.
#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/kernels/flex_conv/moments.cuh"
#include "cc/kernels/flex_conv/product.cuh"

namespace flexops {
namespace {

// As many as leave room for a tile's sums in registers.
template <typename T>
constexpr int kResidentBlocks = sizeof(T) == 8 ? 2 : 3;

// Calls use(width) with a constant: how many of the result's columns a tile has.
template <typename T, typename Use>
Status WithTileWidth(const Terms<T>& terms, int64_t columns, Use use) {
  // The products count in 32 bits.
  const double weights =
      4.0 * (terms.dims + 1) * MomentQuads(terms.channels) * RoundUp(columns, 64);
  if (weights > INT32_MAX) {
    return InvalidArgument("a GPU convolves with fewer than 2^31 weights, padding included, got ",
                           terms.dims + 1, " x ", terms.channels, " x ", columns);
  }
  if constexpr (sizeof(T) < 8) {
    if (columns > 32) return use(std::integral_constant<int, 64>());
  }
  return use(std::integral_constant<int, 32>());
}

template <typename T, int kColumns>
Grid TileGrid(int64_t tiles) {
  return {tiles, kTileThreads, sizeof(ProductMemory<T, kColumns>)};
}

// The weights in the moments' order and type, padded with zeros to whole tiles.
template <typename A>
struct Weights {
  template <int kColumns>
  FLEXOPS_DEVICE auto Tile(int64_t first_row, int64_t tile) const {
    const Quad<A>* const first =
        values + first_row * quads + tile * (kColumns / 4) + QuadAcrossDepth<kColumns>();
    const uint32_t stride = quads;
    return AcrossDepth<kColumns>([=](uint32_t k) { return first[k * stride]; });
  }

  Quad<A>* values;  // [orders, 4 * MomentQuads(channels), quads]
  int64_t tiles, quads;
};

template <typename T>
struct PadWeights {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / weights.quads, column = i % weights.quads * 4;
    const int64_t order = row / (4 * MomentQuads(channels)) + (bias == nullptr);
    const int64_t channel = row % (4 * MomentQuads(channels));
    const T* const from = order == 0 ? bias : theta + (order - 1) * channels * columns;
    auto quad =
        LoadQuad(from + channel * columns + column, channel < channels ? columns - column : 0);
    if (order > 0 && negate_theta) quad = {{-quad[0], -quad[1], -quad[2], -quad[3]}};
    weights.values[i] = quad;
  }

  const T* bias;  // if it is null, theta comes first
  const T* theta;
  int64_t channels, columns;
  bool negate_theta;
  Weights<Accumulator<T>> weights = {};
};

template <typename T>
Status Pad(const Gpu& gpu, PadWeights<T> pad, int64_t orders, int tile_width,
           Weights<Accumulator<T>>& weights) {
  const int64_t rows = orders * 4 * MomentQuads(pad.channels);
  weights.tiles = CeilDiv(pad.columns, tile_width);
  weights.quads = weights.tiles * tile_width / 4;
  weights.values = gpu.Allocate<Quad<Accumulator<T>>>(rows, weights.quads);
  pad.weights = weights;
  return ForEach(gpu, rows * weights.quads, pad);
}

template <typename A>
FLEXOPS_DEVICE RowsAlongDepth<A> RowsOf(const Moments<A>& band, int64_t first_row) {
  return RowsAlongDepth<A>(band.values + first_row * band.quads_in_row(), band.rows - first_row,
                           band.quads_in_row());
}

// Tiles of the output, columns first, so that blocks which share rows run together.
template <typename T, int kColumns, typename A = Accumulator<T>>
__global__ void __launch_bounds__(kTileThreads, kResidentBlocks<T>)
    ForwardKernel(FlexConvArgs<T> args, Moments<A> band, Weights<A> weights) {
  const int64_t columns = args.out_channels, tiles = CeilDiv(band.rows, kTileRows) * weights.tiles;
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t first_row = tile / weights.tiles * kTileRows, column_tile = tile % weights.tiles;
    const auto sums = Multiply<T, kColumns>(RowsOf(band, first_row),
                                            weights.template Tile<kColumns>(0, column_tile),
                                            4 * band.quads_in_row());
    int32_t counts[sums.kRows];
#pragma unroll
    for (int i = 0; i < sums.kRows; ++i) {
      counts[i] = band.counts[Min(first_row + sums.Row(i), band.rows - 1)];
    }
#pragma unroll
    for (int i = 0; i < sums.kRows; ++i) {
      const int64_t row = first_row + sums.Row(i);
      if (row >= band.rows) break;
#pragma unroll
      for (int j = 0; j < sums.kQuads; ++j) {
        const int64_t column = column_tile * kColumns + sums.Column(j);
        const Quad<A> quad = counts[i] > 0 ? sums.values[i][j] : Quad<A>{};
        StoreQuad(Divided(quad, args.normalize ? counts[i] : 1),
                  args.output + (band.first_row + row) * columns + column, columns - column);
      }
    }
  }
}

template <typename T>
Status Forward(const Gpu& gpu, const FlexConvArgs<T>& args) {
  if (args.terms.lists.total_rows() == 0) return {};
  return WithTileWidth(args.terms, args.out_channels, [&](auto width) -> Status {
    constexpr int kColumns = decltype(width)::value;
    const int64_t orders = args.terms.dims + 1;
    Weights<Accumulator<T>> weights;
    FLEXOPS_RETURN_IF_ERROR(Pad<T>(
        gpu, {args.bias, args.theta, args.terms.channels, args.out_channels, args.negate_offsets},
        orders, kColumns, weights));
    return ForEachBand(gpu, args.terms, orders, args.counts, [&](const auto& band) {
      return Launch(gpu, ForwardKernel<T, kColumns>,
                    TileGrid<T, kColumns>(CeilDiv(band.rows, kTileRows) * weights.tiles), args,
                    band, weights);
    });
  });
}

// Each band is cut into parts, and a block adds one part's share to one tile of the weights.
template <typename A>
struct Partials {
  Quad<A>* values;  // [parts, rows, quads]
  int parts, band_rows_per_part;
  int rows, quads;
  int row_tiles, column_tiles;
};

// A row with no term passes no gradient, whatever it holds. The choice waits for the conversion,
// so that nothing depends on a load while it is in flight.
template <typename T>
struct Upstream {
  FLEXOPS_DEVICE operator Quad<Accumulator<T>>() const {
    return count > 0 ? Widen(values) : Quad<Accumulator<T>>{};
  }

  Quad<T> values;
  int32_t count;
};

template <typename T, int kColumns, typename A = Accumulator<T>>
__global__ void __launch_bounds__(kTileThreads, kResidentBlocks<T>)
    WeightGradKernel(FlexConvWeightGradArgs<T> args, Moments<A> band, Partials<A> partials) {
  const int64_t columns = args.out_channels;
  const uint32_t stride = band.quads_in_row();
  const int weight_tiles = partials.row_tiles * partials.column_tiles;
  for (int tile = blockIdx.x; tile < partials.parts * weight_tiles; tile += gridDim.x) {
    const int part = tile / weight_tiles, first = part * partials.band_rows_per_part;
    const int first_row = tile % partials.row_tiles * kTileRows;
    const int first_column = tile % weight_tiles / partials.row_tiles * kColumns;
    // Threads beyond the last moment read it again, for sums that nobody stores.
    const uint32_t moment = Min<int>(first_row / 4 + QuadAcrossDepth<kTileRows>(), stride - 1);
    const QuadColumn<T> upstream(args.output_grad + band.first_row * columns, columns,
                                 first_column + 4 * QuadAcrossDepth<kColumns>());
    const auto sums = Multiply<T, kColumns>(
        AcrossDepth<kTileRows>(
            [&](uint32_t k) { return band.values[(first + k) * stride + moment]; }),
        AcrossDepth<kColumns>([&](uint32_t k) {
          return Upstream<T>{upstream.Stored(first + k), band.counts[first + k]};
        }),
        Min<int>(band.rows - first, partials.band_rows_per_part));
#pragma unroll
    for (int i = 0; i < sums.kRows; ++i) {
#pragma unroll
      for (int j = 0; j < sums.kQuads; ++j) {
        const int row = first_row + sums.Row(i), quad = (first_column + sums.Column(j)) / 4;
        if (row >= partials.rows || quad >= partials.quads) continue;
        Quad<A>& partial = partials.values[(part * partials.rows + row) * partials.quads + quad];
        Quad<A> total = sums.values[i][j];
        if (band.first_row > 0) AddTo(Quad<A>(partial), total);
        partial = total;
      }
    }
  }
}

// A few lanes share the parts of one weight.
template <typename T>
struct AddPartials {
  static constexpr int kLanes = 4;

  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t channels = args.terms.channels, columns = args.out_channels;
    const int64_t weight = i / kLanes, row = weight / columns, column = weight % columns;
    const int64_t order = row / channels;
    const int64_t padded_row = order * 4 * MomentQuads(channels) + row % channels;
    const bool present = order <= args.terms.dims;
    Accumulator<T> sum = 0;
#pragma unroll 8
    for (int64_t part = i % kLanes; present && part < partials.parts; part += kLanes) {
      sum += partials.values[(part * partials.rows + padded_row) * partials.quads + column / 4]
                            [column % 4];
    }
#pragma unroll
    for (int mask = kLanes / 2; mask > 0; mask /= 2) sum += __shfl_xor_sync(kWholeWarp, sum, mask);
    if (!present || i % kLanes != 0) return;
    (order == 0 ? args.bias_grad[weight] : args.theta_grad[weight - channels * columns]) =
        Narrow<T>(sum);
  }

  FlexConvWeightGradArgs<T> args;
  Partials<Accumulator<T>> partials;
};

template <typename A>
Partials<A> CutIntoParts(const Gpu& gpu, const Moments<A>& band, int64_t columns, int tile_width) {
  // Enough to fill a large card. They are constants, so the sum's order depends on shapes alone.
  constexpr int64_t kBlocks = 384, kFewestRows = 4 * kStepDepth;
  Partials<A> partials;
  partials.rows = 4 * band.quads_in_row();
  partials.quads = CeilDiv(columns, 4);
  partials.row_tiles = CeilDiv(partials.rows, kTileRows);
  partials.column_tiles = CeilDiv(columns, tile_width);
  const int64_t most_parts = Max<int64_t>(kBlocks / partials.row_tiles / partials.column_tiles, 1);
  partials.band_rows_per_part =
      Max(RoundUp(CeilDiv(band.rows, most_parts), kStepDepth), kFewestRows);
  partials.parts = CeilDiv(band.rows, partials.band_rows_per_part);
  partials.values = gpu.Allocate<Quad<A>>(partials.parts * partials.rows, partials.quads);
  return partials;
}

template <typename T>
Status WeightGrad(const Gpu& gpu, const FlexConvWeightGradArgs<T>& args) {
  const int64_t orders = args.terms.dims + 1;
  const int64_t weights = orders * args.terms.channels * args.out_channels;
  if (weights == 0) return {};
  Partials<Accumulator<T>> partials = {};
  FLEXOPS_RETURN_IF_ERROR(WithTileWidth(args.terms, args.out_channels, [&](auto width) {
    constexpr int kColumns = decltype(width)::value;
    return ForEachBand(gpu, args.terms, orders, nullptr, [&](const auto& band) {
      if (band.first_row == 0) partials = CutIntoParts(gpu, band, args.out_channels, kColumns);
      const int64_t tiles = partials.parts * partials.row_tiles * partials.column_tiles;
      return Launch(gpu, WeightGradKernel<T, kColumns>, TileGrid<T, kColumns>(tiles), args, band,
                    partials);
    });
  }));
  return ForEach(gpu, RoundUp(weights * AddPartials<T>::kLanes, kWarp),
                 AddPartials<T>{args, partials});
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
  return WithTileWidth(args.terms, args.out_channels, [&](auto width) -> Status {
    constexpr int kColumns = decltype(width)::value;
    const int64_t dims = args.terms.dims;
    Weights<Accumulator<T>> theta;
    FLEXOPS_RETURN_IF_ERROR(
        Pad<T>(gpu, {nullptr, args.theta, args.terms.channels, args.out_channels, false}, dims,
               kColumns, theta));
    return ForEachBand(gpu, args.terms, 1, nullptr, [&](const auto& band) {
      return Launch(gpu, OffsetGradKernel<T, kColumns>,
                    TileGrid<T, kColumns>(CeilDiv(band.rows, kTileRows) * dims), args, band, theta);
    });
  });
}

}  // namespace

FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConv, Gpu, Forward)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvWeightGrad, Gpu, WeightGrad)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvOffsetGrad, Gpu, OffsetGrad)

}  // namespace flexops
