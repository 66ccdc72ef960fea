// The matrix products of every convolution: its output, and the gradient of its weights.
#include "cc/kernels/flex_conv/bands.cuh"
#include "cc/kernels/flex_conv/operands.cuh"

namespace flexops {
namespace {

// Tiles of the output, columns first, so that blocks which share rows run together.
template <typename T, int kColumns, typename A = Accumulator<T>>
__global__ void __launch_bounds__(kTileThreads, kResidentBlocks<T>)
    ForwardKernel(BandProducts<T> args, Moments<A> band, Weights<A> weights) {
  const int64_t columns = args.columns, tiles = CeilDiv(band.rows, kTileRows) * weights.tiles;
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
    WeightGradKernel(BandProducts<T> args, Moments<A> band, Partials<A> partials) {
  const int64_t columns = args.columns;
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
    const int64_t columns = args.columns;
    const int64_t weight = i / kLanes, row = weight / columns, column = weight % columns;
    const int64_t order = row / channels;
    const int64_t padded_row = order * 4 * MomentQuads(channels) + row % channels;
    const bool present = order < orders;
    Accumulator<T> sum = 0;
#pragma unroll 8
    for (int64_t part = i % kLanes; present && part < partials.parts; part += kLanes) {
      sum += partials.values[(part * partials.rows + padded_row) * partials.quads + column / 4]
                            [column % 4];
    }
#pragma unroll
    for (int mask = kLanes / 2; mask > 0; mask /= 2) sum += __shfl_xor_sync(kWholeWarp, sum, mask);
    if (!present || i % kLanes != 0) return;
    (order == 0 ? args.weights_grad.first[weight]
                : args.weights_grad.others[weight - channels * columns]) = Narrow<T>(sum);
  }

  BandProducts<T> args;
  int64_t orders, channels;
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

template <int kColumns, typename T, typename A>
Status MultiplyInTiles(const Gpu& gpu, const Bands<A>& bands, const BandProducts<T>& args) {
  const int64_t size = args.weights_grad.first ? bands.orders * bands.channels * args.columns : 0;
  Weights<A> weights = {};
  if (args.output && bands.rows > 0) {
    FLEXOPS_RETURN_IF_ERROR(Pad<T>(gpu,
                                   {args.weights, bands.channels, args.columns, args.negate_others},
                                   bands.orders, kColumns, weights));
  }
  Partials<A> partials = {};
  FLEXOPS_RETURN_IF_ERROR(bands.ForEach(gpu, args.counts, [&](const Moments<A>& band) -> Status {
    const int64_t output_tiles = CeilDiv(band.rows, kTileRows) * weights.tiles;
    FLEXOPS_RETURN_IF_ERROR(Launch(gpu, ForwardKernel<T, kColumns>,
                                   TileGrid<T, kColumns>(output_tiles), args, band, weights));
    if (size == 0) return {};
    if (band.first_row == 0) partials = CutIntoParts(gpu, band, args.columns, kColumns);
    const int64_t tiles = partials.parts * partials.row_tiles * partials.column_tiles;
    return Launch(gpu, WeightGradKernel<T, kColumns>, TileGrid<T, kColumns>(tiles), args, band,
                  partials);
  }));
  return ForEach(gpu, RoundUp(size * AddPartials<T>::kLanes, kWarp),
                 AddPartials<T>{args, bands.orders, bands.channels, partials});
}

}  // namespace

template <typename T>
Status MultiplyBands(const Gpu& gpu, const Bands<Accumulator<T>>& bands,
                     const BandProducts<T>& products) {
  return WithTileWidth<T>(bands.orders, bands.channels, products.columns, [&](auto width) {
    return MultiplyInTiles<decltype(width)::value>(gpu, bands, products);
  });
}

template Status MultiplyBands(const Gpu&, const Bands<float>&, const BandProducts<float>&);
template Status MultiplyBands(const Gpu&, const Bands<double>&, const BandProducts<double>&);
template Status MultiplyBands(const Gpu&, const Bands<float>&, const BandProducts<Float16>&);
template Status MultiplyBands(const Gpu&, const Bands<float>&, const BandProducts<BFloat16>&);

}  // namespace flexops
