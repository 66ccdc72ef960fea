#include "cc/kernels/common/simd.h"
#include "cc/kernels/interpolate/interpolate.h"

FLEXOPS_SIMD_BEGIN
namespace {

// Sums kVectors vectors of one row, from `channel` on.
template <int kVectors, typename T>
HWY_INLINE void SumBlock(const WeightedSumArgs<T>& args, int64_t cloud, int64_t cloud_values,
                         int64_t row, int64_t channel) {
  using A = Accumulator<T>;
  const Tag<A> d;
  const Lists& lists = args.lists;
  Vec<A> sums[kVectors];
  FLEXOPS_UNROLL
  for (auto& sum : sums) sum = hn::Zero(d);
  const int64_t end = lists.End(cloud, row);
  for (int64_t entry = lists.Begin(cloud, row); entry < end; ++entry) {
    const int32_t source = lists.indices[entry];
    const A weight = source < 0 ? 0 : args.Weight(cloud, entry, source);
    if (weight == 0) continue;
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t at =
          cloud * cloud_values + args.Row(source) * args.channels + channel + v * kLanes<A>;
      const int64_t readable = v + 1 < kVectors ? kLanes<A> : lists.batch * cloud_values - at;
      sums[v] = hn::MulAdd(LoadWide(args.features + at, readable), hn::Set(d, weight), sums[v]);
    }
  }
  FLEXOPS_UNROLL
  for (int v = 0; v < kVectors; ++v, channel += kLanes<A>) {
    StoreNarrow(sums[v], args.output + row * args.channels + channel,
                v + 1 < kVectors ? kLanes<A> : args.channels - channel);
  }
}

template <typename T>
Status SumWeighted(const Cpu& cpu, const WeightedSumArgs<T>& args) {
  constexpr int kMaxVectors = 4, kWide = kLanes<Accumulator<T>>;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.lists));
  if (args.channels == 0) return {};
  const auto sum_rows = [args](int64_t cloud, int64_t begin, int64_t end) {
    const int64_t cloud_values = args.FeatureRows() * args.channels;
    const RowPrefetcher<T> prefetch(args.lists, cloud, args.features + cloud * cloud_values,
                                    args.channels);
    for (int64_t row = begin; row < end; ++row) {
      if (args.slots_per_row == 0) {
        prefetch.Ahead(args.lists.Begin(cloud, row), args.lists.End(cloud, row));
      }
      for (int64_t channel = 0; channel < args.channels; channel += kMaxVectors * kWide) {
        const int vectors = std::min<int64_t>(CeilDiv(args.channels - channel, kWide), kMaxVectors);
        WithConstant<kMaxVectors>(vectors, [&](auto size) FLEXOPS_INLINE_LAMBDA {
          SumBlock<size>(args, cloud, cloud_values, row, channel);
        });
      }
    }
  };
  cpu.ParallelRanges(
      args.lists.total_rows(), RowsPerTask(args.lists, args.channels),
      [&](int64_t begin, int64_t end, int) { ForEachCloud(args.lists, begin, end, sum_rows); });
  return {};
}

template <typename T>
Status TakeDots(const Cpu& cpu, const NeighborDotsArgs<T>& args) {
  using A = Accumulator<T>;
  const Lists& lists = args.neighbors;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  if (lists.size == 0) return {};
  const auto dot_rows = [args](int64_t cloud, int64_t begin, int64_t end) {
    const Tag<A> d;
    const int64_t channels = args.channels, width = args.neighbors.width;
    const T* const features = args.features + cloud * args.neighbors.sources * channels;
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t entry = row * width; entry < (row + 1) * width; ++entry) {
        const int64_t source = args.neighbors.indices[entry];
        auto sum = hn::Zero(d);
        for (int64_t c = 0; source >= 0 && c < channels; c += kLanes<A>) {
          sum = hn::MulAdd(LoadWide(features + source * channels + c, channels - c),
                           LoadWide(args.rows + row * channels + c, channels - c), sum);
        }
        const A dot = hn::ReduceSum(d, sum);
        args.dots.Visit([&](auto* dots) { dots[entry] = dot; });
      }
    }
  };
  cpu.ParallelRanges(
      lists.total_rows(), RowsPerTask(lists, args.channels),
      [&](int64_t begin, int64_t end, int) { ForEachCloud(lists, begin, end, dot_rows); });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FEATURE_FUNCTORS(WeightedSum, ThisCpu, HWY_NAMESPACE::SumWeighted)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(NeighborDots, ThisCpu, HWY_NAMESPACE::TakeDots)
}  // namespace flexops
