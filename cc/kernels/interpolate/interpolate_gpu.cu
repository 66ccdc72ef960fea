#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/interpolate/interpolate.h"

namespace flexops {
namespace {

// Each thread sums four channels of one list.
template <typename T>
struct WeightedReducer {
  using State = Quad<Accumulator<T>>;

  static constexpr int kInFlight = 4;

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const QuadColumn<T> features(args.features + place.cloud * feature_rows * args.channels,
                                 args.channels, 4 * place.column);
    return [this, features, cloud = place.cloud](int64_t entry, int32_t source) {
      const Accumulator<T> weight = args.Weight(cloud, entry, source);
      State term = features[args.Row(source)];
#pragma unroll
      for (int i = 0; i < 4; ++i) term[i] = weight == 0 ? 0 : weight * term[i];
      return term;
    };
  }

  static FLEXOPS_DEVICE void Merge(State& sums, const State& later) { AddTo(later, sums); }

  FLEXOPS_DEVICE void Finish(const State& sums, const Place& place) const {
    const int64_t channel = 4 * place.column;
    StoreQuad(sums, args.output + place.row * args.channels + channel, args.channels - channel);
  }

  WeightedSumArgs<T> args;
  int64_t feature_rows;
};

template <typename T>
Status SumWeighted(const Gpu& gpu, const WeightedSumArgs<T>& args) {
  return ReduceLists(gpu, args.lists, CeilDiv(args.channels, 4),
                     WeightedReducer<T>{args, args.FeatureRows()});
}

// Adjacent lanes share an entry and take its quads in turn, so that they read adjacent memory.
template <typename T>
struct TakeDot {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const Lists& lists = args.neighbors;
    const int64_t entry = i >> lanes_log2, row = width.Quotient(entry), channels = args.channels;
    const int lanes = 1 << lanes_log2, lane = i & (lanes - 1);
    const int32_t source = entry < lists.size ? lists.indices[entry] : -1;
    const int64_t from = cloud_rows.Quotient(row) * lists.sources + source;
    Quad<Accumulator<T>> sums = {};
    for (int64_t c = 4 * lane; IsSource(lists, source) && c < channels; c += 4 * lanes) {
      const auto own = LoadQuad(args.rows + row * channels + c, channels - c);
      const auto other = LoadQuad(args.features + from * channels + c, channels - c);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[j] += own[j] * other[j];
    }
    auto dot = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (int mask = lanes / 2; mask > 0; mask /= 2) dot += __shfl_xor_sync(kWholeWarp, dot, mask);
    if (lane != 0 || entry >= lists.size) return;
    if (args.dots.is_double) {
      args.dots.template As<double>()[entry] = dot;
    } else {
      args.dots.template As<float>()[entry] = dot;
    }
  }

  NeighborDotsArgs<T> args;
  Divisor width, cloud_rows;
  int lanes_log2;
};

template <typename T>
Status TakeDots(const Gpu& gpu, const NeighborDotsArgs<T>& args) {
  constexpr int64_t kLineQuads = 128 / sizeof(Quad<T>);  // more lanes would only add shuffles
  const Lists& lists = args.neighbors;
  int lanes_log2 = 0;
  while (1 << lanes_log2 < Min(CeilDiv(args.channels, 4), kLineQuads)) ++lanes_log2;
  return ForEach(gpu, RoundUp(lists.size << lanes_log2, kWarp),
                 TakeDot<T>{args, Divisor(lists.width), Divisor(lists.rows), lanes_log2});
}

}  // namespace

FLEXOPS_DEFINE_FEATURE_FUNCTORS(WeightedSum, Gpu, SumWeighted)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(NeighborDots, Gpu, TakeDots)

}  // namespace flexops
