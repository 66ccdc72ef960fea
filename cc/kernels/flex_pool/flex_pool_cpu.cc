#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_pool/flex_pool.h"

FLEXOPS_SIMD_BEGIN
namespace {

// One list, and a few vectors' worth of its channels.
template <int kVectors, typename A>
struct Block {
  // Calls use(v, channel, valid lanes) for each vector.
  template <typename Use>
  HWY_INLINE void ForEachVector(Use&& use) const {
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      use(v, channel + v * kLanes<A>, v + 1 < kVectors ? kLanes<A> : last_lanes);
    }
  }

  static constexpr int kSize = kVectors;
  const int32_t* list;
  int64_t length, count;  // with and without -1
  int64_t row, local_row;
  int64_t first_source;  // of the cloud, in the whole batch
  int64_t channel, last_lanes;
};

// Calls reduce(block) over all rows and channels, and prefetches the rows of `values`.
template <int kMaxVectors, typename T, typename Reduce>
Status ForEachBlock(const Cpu& cpu, const Lists& lists, int64_t channels, const T* values,
                    int32_t* counts, Reduce&& reduce) {
  using A = Accumulator<T>;
  constexpr int64_t kPrefetchAhead = 32, kPrefetchBytes = 256;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  if (channels == 0 && counts == nullptr) return {};
  const int64_t prefetched = std::min<int64_t>(channels * sizeof(T), kPrefetchBytes);
  const auto reduce_rows = [=](int64_t cloud, int64_t begin, int64_t end) {
    const int64_t first_source = cloud * lists.sources;
    const int64_t last_entry = lists.Begin(cloud, (cloud + 1) * lists.rows) - 1;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t start = lists.Begin(cloud, row), stop = lists.End(cloud, row);
      int64_t count = 0;
      for (int64_t i = start; i < stop; ++i) count += lists.indices[i] >= 0;
      for (int64_t i = std::max(start, stop - kPrefetchAhead); i < stop; ++i) {
        const int32_t ahead = lists.indices[std::min(i + kPrefetchAhead, last_entry)];
        if (ahead >= 0) PrefetchBytes(values + (first_source + ahead) * channels, prefetched);
      }
      if (counts != nullptr) counts[row] = SaturatedCount(count);
      for (int64_t channel = 0; channel < channels; channel += kMaxVectors * kLanes<A>) {
        const int width = std::min<int64_t>(channels - channel, kMaxVectors * kLanes<A>);
        WithConstant<kMaxVectors>(
            CeilDiv(width, kLanes<A>), [&](auto vectors) FLEXOPS_INLINE_LAMBDA {
              reduce(Block<vectors, A>{lists.indices + start, stop - start, count, row,
                                       row - cloud * lists.rows, first_source, channel,
                                       width - (vectors - 1) * kLanes<A>});
            });
      }
    }
  };
  cpu.ParallelRanges(
      lists.total_rows(), RowsPerTask(lists, channels),
      [&](int64_t begin, int64_t end, int) { ForEachCloud(lists, begin, end, reduce_rows); });
  return {};
}

// Stores the sum of term(i, channel, lanes) over the entries i that `counts`. Long lists are
// summed in chunks, which bounds the rounding error.
template <typename B, typename T, typename Counts, typename Term>
HWY_INLINE void StoreSum(const B& block, int64_t divisor, T* row, Counts&& counts, Term&& term) {
  using A = Accumulator<T>;
  constexpr int64_t kChunk = 256;
  const Tag<A> d;
  Vec<A> totals[B::kSize];
  FLEXOPS_UNROLL
  for (auto& total : totals) total = hn::Zero(d);
  for (int64_t i = 0; i < block.length;) {
    Vec<A> sums[B::kSize];
    FLEXOPS_UNROLL
    for (auto& sum : sums) sum = hn::Zero(d);
    for (const int64_t stop = std::min(block.length, i + kChunk); i < stop; ++i) {
      if (!counts(i)) continue;
      block.ForEachVector([&](int v, int64_t channel, int64_t lanes) FLEXOPS_INLINE_LAMBDA {
        sums[v] = hn::Add(sums[v], term(i, channel, lanes));
      });
    }
    FLEXOPS_UNROLL
    for (int v = 0; v < B::kSize; ++v) totals[v] = hn::Add(totals[v], sums[v]);
  }
  block.ForEachVector([&](int v, int64_t channel, int64_t lanes) FLEXOPS_INLINE_LAMBDA {
    StoreNarrow(divisor > 1 ? hn::Div(totals[v], hn::Set(d, divisor)) : totals[v], row + channel,
                lanes);
  });
}

template <typename T>
Status PoolSum(const Cpu& cpu, const FlexPoolArgs<T> args) {
  return ForEachBlock<4>(
      cpu, args.lists, args.channels, args.features, args.counts,
      [args](const auto& block) FLEXOPS_INLINE_LAMBDA {
        StoreSum(
            block, args.reduction == Reduction::kMean ? block.count : 1,
            args.output + block.row * args.channels, [&](int64_t i) { return block.list[i] >= 0; },
            [&](int64_t i, int64_t channel, int64_t lanes) FLEXOPS_INLINE_LAMBDA {
              const int64_t source = block.first_source + block.list[i];
              return LoadWide(args.features + source * args.channels + channel, lanes);
            });
      });
}

template <typename T>
Status PoolMax(const Cpu& cpu, const FlexPoolArgs<T> args) {
  using A = Accumulator<T>;
  return ForEachBlock<4>(
      cpu, args.lists, args.channels, args.features, args.counts,
      [args](const auto& block) FLEXOPS_INLINE_LAMBDA {
        const Tag<A> d;
        Vec<A> maxima[std::decay_t<decltype(block)>::kSize];
        FLEXOPS_UNROLL
        for (auto& maximum : maxima) {
          maximum = hn::Set(d, block.count ? -kInfinity<A> : A{0});
        }
        for (int64_t i = 0; i < block.length; ++i) {
          if (block.list[i] < 0) continue;
          const T* const source =
              args.features + (block.first_source + block.list[i]) * args.channels;
          block.ForEachVector([&](int v, int64_t channel, int64_t lanes) FLEXOPS_INLINE_LAMBDA {
            // x86's maximum keeps a NaN in its second operand, and a set mask is a NaN.
            const auto value = LoadWide(source + channel, lanes);
            maxima[v] = hn::Or(hn::Max(value, maxima[v]), hn::VecFromMask(d, hn::IsNaN(value)));
          });
        }
        block.ForEachVector([&](int v, int64_t channel, int64_t lanes) FLEXOPS_INLINE_LAMBDA {
          StoreNarrow(maxima[v], args.output + block.row * args.channels + channel, lanes);
        });
      });
}

template <typename T>
Status Pool(const Cpu& cpu, const FlexPoolArgs<T>& args) {
  return args.reduction == Reduction::kMax ? PoolMax(cpu, args) : PoolSum(cpu, args);
}

// Indices in lanes as wide as A's, and as they are stored.
template <typename A>
using WideIndices = hn::RebindToSigned<Tag<A>>;
template <typename A>
using StoredIndices = hn::Rebind<int32_t, Tag<A>>;

template <typename T>
Status Winners(const Cpu& cpu, const FlexPoolWinnersArgs<T> args) {
  using A = Accumulator<T>;
  return ForEachBlock<4>(
      cpu, args.lists, args.channels, args.features, nullptr,
      [args](const auto& block) FLEXOPS_INLINE_LAMBDA {
        constexpr int kSize = std::decay_t<decltype(block)>::kSize;
        const WideIndices<A> di;
        int64_t i = 0;
        while (i < block.length && block.list[i] < 0) ++i;
        Vec<A> maxima[kSize];
        hn::Vec<WideIndices<A>> winners[kSize];
        FLEXOPS_UNROLL
        for (int v = 0; v < kSize; ++v) {
          maxima[v] = hn::Set(Tag<A>(), -kInfinity<A>);
          winners[v] = hn::Set(di, block.count ? block.list[i] : -1);
        }
        for (; i < block.length; ++i) {
          if (block.list[i] < 0) continue;
          const T* const source =
              args.features + (block.first_source + block.list[i]) * args.channels;
          const auto index = hn::Set(di, block.list[i]);
          block.ForEachVector([&](int v, int64_t channel, int64_t lanes) FLEXOPS_INLINE_LAMBDA {
            const auto value = LoadWide(source + channel, lanes);
            const auto stays = hn::Or(hn::Le(value, maxima[v]), hn::IsNaN(maxima[v]));
            maxima[v] = hn::IfThenElse(stays, maxima[v], value);
            winners[v] = hn::IfThenElse(hn::RebindMask(di, stays), winners[v], index);
          });
        }
        block.ForEachVector([&](int v, int64_t channel, int64_t lanes) FLEXOPS_INLINE_LAMBDA {
          int32_t* const to = args.winners + block.row * args.channels + channel;
          if constexpr (sizeof(A) == sizeof(int32_t)) {
            StoreSome(winners[v], StoredIndices<A>(), to, lanes);
          } else {
            StoreSome(hn::DemoteTo(StoredIndices<A>(), winners[v]), StoredIndices<A>(), to, lanes);
          }
        });
      });
}

template <typename T>
Status MaxGrad(const Cpu& cpu, const FlexPoolMaxGradArgs<T> args) {
  using A = Accumulator<T>;
  return ForEachBlock<4>(
      cpu, args.inverse, args.channels, args.output_grad, nullptr,
      [args](const auto& block) FLEXOPS_INLINE_LAMBDA {
        const WideIndices<A> di;
        const auto self = hn::Set(di, block.local_row);
        StoreSum(
            block, 1, args.features_grad + block.row * args.channels,
            // A list that names a point twice still has one winner.
            [&](int64_t i) {
              return block.list[i] >= 0 && (i == 0 || block.list[i] != block.list[i - 1]);
            },
            [&](int64_t i, int64_t channel, int64_t lanes) FLEXOPS_INLINE_LAMBDA {
              const int64_t at = (block.first_source + block.list[i]) * args.channels + channel;
              const auto stored = LoadSome(StoredIndices<A>(), args.winners + at, lanes);
              hn::Vec<WideIndices<A>> winners;
              if constexpr (sizeof(A) == sizeof(int32_t)) {
                winners = stored;
              } else {
                winners = hn::PromoteTo(di, stored);
              }
              return hn::IfThenElseZero(hn::RebindMask(Tag<A>(), hn::Eq(winners, self)),
                                        LoadWide(args.output_grad + at, lanes));
            });
      });
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPool, ThisCpu, HWY_NAMESPACE::Pool)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPoolWinners, ThisCpu, HWY_NAMESPACE::Winners)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPoolMaxGrad, ThisCpu, HWY_NAMESPACE::MaxGrad)
}  // namespace flexops
