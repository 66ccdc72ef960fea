// A band and the weights, as the operands of a tile's product.
#ifndef CC_KERNELS_FLEX_CONV_OPERANDS_CUH_
#define CC_KERNELS_FLEX_CONV_OPERANDS_CUH_

#include "cc/kernels/flex_conv/bands.cuh"
#include "cc/kernels/flex_conv/product.cuh"

namespace flexops {

// As many as leave room for a tile's sums in registers.
template <typename T>
constexpr int kResidentBlocks = sizeof(T) == 8 ? 2 : 3;

// Calls use(width) with a constant: how many of the result's columns a tile has.
template <typename T, typename Use>
Status WithTileWidth(int64_t orders, int64_t channels, int64_t columns, Use use) {
  // The products count in 32 bits.
  const double weights = 4.0 * orders * MomentQuads(channels) * RoundUp(columns, 64);
  if (weights > INT32_MAX) {
    return InvalidArgument("a GPU convolves with fewer than 2^31 weights, padding included, got ",
                           orders, " x ", channels, " x ", columns);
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
    const int64_t order = row / (4 * MomentQuads(channels)) + (stack.first == nullptr);
    const int64_t channel = row % (4 * MomentQuads(channels));
    const T* const from =
        order == 0 ? stack.first : stack.others + (order - 1) * channels * columns;
    auto quad =
        LoadQuad(from + channel * columns + column, channel < channels ? columns - column : 0);
    if (order > 0 && negate_others) quad = {{-quad[0], -quad[1], -quad[2], -quad[3]}};
    weights.values[i] = quad;
  }

  Stack<const T> stack;  // if its first is null, the others move up
  int64_t channels, columns;
  bool negate_others;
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

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_OPERANDS_CUH_
