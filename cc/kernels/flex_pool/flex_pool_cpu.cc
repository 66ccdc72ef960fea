#include <numeric>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_pool/flex_pool.h"

FLEXOPS_SIMD_BEGIN
namespace {

// One list, and a few vectors' worth of its channels.
template <int kVectors, typename A>
struct Block {
  static constexpr int kSize = kVectors;

  // Calls use(v, offset, readable) for each vector of the row that entry i names. The last
  // vector may reach into the next row, and `readable` keeps it within the array.
  template <typename Use>
  HWY_INLINE void ReadEntry(int64_t i, Use&& use) const {
    const int64_t start = first_value + list[i] * channels;
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t offset = start + v * kLanes<A>;
      use(v, offset, v + 1 < kVectors ? kLanes<A> : total_values - offset);
    }
  }

  // Calls use(v, offset, valid lanes) for each vector of the output row.
  template <typename Use>
  HWY_INLINE void WriteRow(Use&& use) const {
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      use(v, first_output + v * kLanes<A>, v + 1 < kVectors ? kLanes<A> : last_lanes);
    }
  }

  const int32_t* list;
  int64_t length, count;  // with and without -1
  int64_t local_row;      // within the cloud
  int64_t channels, first_value, total_values, first_output, last_lanes;
};

HWY_INLINE int64_t CountSources(const Lists& lists, int64_t begin, int64_t end) {
  const Tag<int32_t> d;
  int64_t missing = 0;
  for (int64_t i = begin; i < end; i += kLanes<int32_t>) {
    const auto is_missing = hn::IsNegative(LoadSome(d, lists.indices + i, lists.size - i));
    const auto in_list = hn::FirstN(d, std::min<int64_t>(end - i, kLanes<int32_t>));
    missing += hn::CountTrue(d, hn::And(is_missing, in_list));
  }
  return end - begin - missing;
}

// Calls reduce(block) over all rows and channels, and prefetches the rows of `values`.
template <int kMaxVectors, typename T, typename Reduce>
void ForEachBlock(const Cpu& cpu, const Lists& lists, int64_t channels, const T* values,
                  int32_t* counts, Reduce&& reduce) {
  using A = Accumulator<T>;
  if (channels == 0 && counts == nullptr) return;
  const auto reduce_rows = [=](int64_t cloud, int64_t begin, int64_t end) {
    const int64_t cloud_values = lists.sources * channels;
    const RowPrefetcher<T> prefetch(lists, cloud, values + cloud * cloud_values, channels);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t start = lists.Begin(cloud, row), stop = lists.End(cloud, row);
      const int64_t count = CountSources(lists, start, stop);
      prefetch.Ahead(start, stop);
      if (counts != nullptr) counts[row] = SaturatedCount(count);
      for (int64_t channel = 0; channel < channels; channel += kMaxVectors * kLanes<A>) {
        const int width = std::min<int64_t>(channels - channel, kMaxVectors * kLanes<A>);
        WithConstant<kMaxVectors>(CeilDiv(width, kLanes<A>), [&](auto size) FLEXOPS_INLINE_LAMBDA {
          reduce(Block<size, A>{lists.indices + start, stop - start, count,
                                row - cloud * lists.rows, channels, cloud * cloud_values + channel,
                                lists.batch * cloud_values, row * channels + channel,
                                width - (size - 1) * kLanes<A>});
        });
      }
    }
  };
  cpu.ParallelRanges(
      lists.total_rows(), RowsPerTask(lists, channels),
      [&](int64_t begin, int64_t end, int) { ForEachCloud(lists, begin, end, reduce_rows); });
}

// Results are rounded to T, unless they are only parts of results.
template <typename T>
struct Results {
  using A = Accumulator<T>;

  HWY_INLINE void Store(Vec<A> vector, int64_t offset, int64_t lanes) const {
    if (parts != nullptr) return StoreNarrow(vector, parts + offset, lanes);
    StoreNarrow(vector, whole + offset, lanes);
  }

  T* whole;
  A* parts = nullptr;
};

// Long lists are summed in chunks, which bounds the rounding error.
constexpr int64_t kChunk = 256;

// Stores the sum of term(offset, readable) over the entries i for which counts(i).
template <typename B, typename T, typename Counts, typename Term>
HWY_INLINE void StoreSum(const B& block, int64_t divisor, Results<T> results, Counts&& counts,
                         Term&& term) {
  using A = Accumulator<T>;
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
      block.ReadEntry(i, [&](int v, int64_t offset, int64_t readable) FLEXOPS_INLINE_LAMBDA {
        sums[v] = hn::Add(sums[v], term(offset, readable));
      });
    }
    FLEXOPS_UNROLL
    for (int v = 0; v < B::kSize; ++v) totals[v] = hn::Add(totals[v], sums[v]);
  }
  block.WriteRow([&](int v, int64_t offset, int64_t lanes) FLEXOPS_INLINE_LAMBDA {
    const auto total = divisor > 1 ? hn::Div(totals[v], hn::Set(d, divisor)) : totals[v];
    results.Store(total, offset, lanes);
  });
}

template <typename T>
void PoolSum(const Cpu& cpu, const FlexPoolArgs<T>& args, Results<T> results) {
  const auto sum = [args, results](const auto& block) FLEXOPS_INLINE_LAMBDA {
    StoreSum(
        block, args.reduction == Reduction::kMean ? block.count : 1, results,
        [&](int64_t i) { return block.list[i] >= 0; },
        [&](int64_t offset, int64_t readable)
            FLEXOPS_INLINE_LAMBDA { return LoadWide(args.features + offset, readable); });
  };
  ForEachBlock<4>(cpu, args.lists, args.channels, args.features, args.counts, sum);
}

// x86's maximum keeps a NaN in its second operand, and a set mask is a NaN.
template <typename A>
HWY_INLINE Vec<A> Raise(Vec<A> maximum, Vec<A> value) {
  return hn::Or(hn::Max(value, maximum), hn::VecFromMask(Tag<A>(), hn::IsNaN(value)));
}

template <typename T>
void PoolMax(const Cpu& cpu, const FlexPoolArgs<T>& args, Results<T> results) {
  using A = Accumulator<T>;
  const auto maximize = [args, results](const auto& block) FLEXOPS_INLINE_LAMBDA {
    const Tag<A> d;
    Vec<A> maxima[std::decay_t<decltype(block)>::kSize];
    FLEXOPS_UNROLL
    for (auto& maximum : maxima) maximum = hn::Set(d, block.count ? -kInfinity<A> : A{0});
    for (int64_t i = 0; i < block.length; ++i) {
      if (block.list[i] < 0) continue;
      block.ReadEntry(i, [&](int v, int64_t offset, int64_t readable) FLEXOPS_INLINE_LAMBDA {
        maxima[v] = Raise<A>(maxima[v], LoadWide(args.features + offset, readable));
      });
    }
    block.WriteRow([&](int v, int64_t offset, int64_t lanes)
                       FLEXOPS_INLINE_LAMBDA { results.Store(maxima[v], offset, lanes); });
  };
  ForEachBlock<8>(cpu, args.lists, args.channels, args.features, args.counts, maximize);
}

template <typename T>
void PoolLists(const Cpu& cpu, const FlexPoolArgs<T>& args, Results<T> results) {
  args.reduction == Reduction::kMax ? PoolMax(cpu, args, results) : PoolSum(cpu, args, results);
}

// Lets threads share the long lists of one cloud. Each chunk is pooled as a list of its own, and
// the chunks are merged in order, which gives the bits that PoolLists would.
template <typename T>
void PoolChunks(const Cpu& cpu, const FlexPoolArgs<T>& args) {
  using A = Accumulator<T>;
  const Lists& lists = args.lists;
  const int64_t channels = args.channels;
  int64_t* const splits = cpu.Allocate<int64_t>(lists.size / kChunk + lists.rows + 1);
  int64_t* const first_chunks = cpu.Allocate<int64_t>(lists.rows + 1);
  int64_t chunks = 0;
  for (int64_t row = 0; row < lists.rows; ++row) {
    first_chunks[row] = chunks;
    for (int64_t i = lists.Begin(0, row); i < lists.End(0, row); i += kChunk) splits[chunks++] = i;
  }
  first_chunks[lists.rows] = chunks;
  splits[chunks] = lists.Begin(0, lists.rows);

  const bool is_max = args.reduction == Reduction::kMax;
  FlexPoolArgs<T> chunked = args;
  chunked.lists.rows = chunks;
  chunked.lists.ragged = true;
  chunked.lists.splits = splits;
  chunked.reduction = is_max ? Reduction::kMax : Reduction::kSum;
  chunked.counts = cpu.Allocate<int32_t>(chunks);
  A* const parts = cpu.Allocate<A>(chunks, channels);
  PoolLists(cpu, chunked, {nullptr, parts});

  cpu.ParallelFor(lists.rows, [&](int64_t row, int) {
    const Tag<A> d;
    const int64_t begin = first_chunks[row], end = first_chunks[row + 1];
    const int64_t count = std::accumulate(chunked.counts + begin, chunked.counts + end, int64_t{0});
    args.counts[row] = SaturatedCount(count);
    for (int64_t c = 0; c < channels; c += kLanes<A>) {
      auto total = hn::Set(d, is_max && count > 0 ? -kInfinity<A> : A{0});
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        if (chunked.counts[chunk] == 0) continue;
        const auto part =
            LoadSome(d, parts + chunk * channels + c, (chunks - chunk) * channels - c);
        total = is_max ? Raise<A>(total, part) : hn::Add(total, part);
      }
      if (args.reduction == Reduction::kMean && count > 1)
        total = hn::Div(total, hn::Set(d, count));
      StoreNarrow(total, args.output + row * channels + c, channels - c);
    }
  });
}

template <typename T>
Status Pool(const Cpu& cpu, const FlexPoolArgs<T>& args) {
  const Lists& lists = args.lists;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  constexpr int64_t kLongList = 1 << 13;
  if (lists.batch == 1 && lists.rows > 0 && lists.size / lists.rows >= kLongList) {
    PoolChunks(cpu, args);
  } else {
    PoolLists(cpu, args, {args.output});
  }
  return {};
}

// Indices in lanes as wide as A's, and as they are stored.
template <typename A>
using WideIndices = hn::RebindToSigned<Tag<A>>;
template <typename A>
using StoredIndices = hn::Rebind<int32_t, Tag<A>>;

template <typename To, typename V>
HWY_INLINE hn::Vec<To> ConvertIndices(To to, V indices) {
  if constexpr (sizeof(hn::TFromD<To>) < sizeof(hn::TFromV<V>)) {
    return hn::DemoteTo(to, indices);
  } else if constexpr (sizeof(hn::TFromD<To>) > sizeof(hn::TFromV<V>)) {
    return hn::PromoteTo(to, indices);
  } else {
    return indices;
  }
}

template <typename T>
Status Winners(const Cpu& cpu, const FlexPoolWinnersArgs<T>& args) {
  using A = Accumulator<T>;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.lists));
  const auto find = [args](const auto& block) FLEXOPS_INLINE_LAMBDA {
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
      const auto index = hn::Set(di, block.list[i]);
      block.ReadEntry(i, [&](int v, int64_t offset, int64_t readable) FLEXOPS_INLINE_LAMBDA {
        const auto value = LoadWide(args.features + offset, readable);
        const auto stays = hn::Or(hn::Le(value, maxima[v]), hn::IsNaN(maxima[v]));
        maxima[v] = hn::IfThenElse(stays, maxima[v], value);
        winners[v] = hn::IfThenElse(hn::RebindMask(di, stays), winners[v], index);
      });
    }
    block.WriteRow([&](int v, int64_t offset, int64_t lanes) FLEXOPS_INLINE_LAMBDA {
      const StoredIndices<A> stored;
      StoreSome(ConvertIndices(stored, winners[v]), stored, args.winners + offset, lanes);
    });
  };
  ForEachBlock<4>(cpu, args.lists, args.channels, args.features, nullptr, find);
  return {};
}

template <typename T>
Status MaxGrad(const Cpu& cpu, const FlexPoolMaxGradArgs<T>& args) {
  using A = Accumulator<T>;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.inverse));
  const auto sum_wins = [args](const auto& block) FLEXOPS_INLINE_LAMBDA {
    const WideIndices<A> di;
    const auto self = hn::Set(di, block.local_row);
    StoreSum(
        block, 1, Results<T>{args.features_grad},
        // A list that names a point twice still has one winner.
        [&](int64_t i) {
          return block.list[i] >= 0 && (i == 0 || block.list[i] != block.list[i - 1]);
        },
        [&](int64_t offset, int64_t readable) FLEXOPS_INLINE_LAMBDA {
          const auto winners = LoadSome(StoredIndices<A>(), args.winners + offset, readable);
          const auto won = hn::RebindMask(Tag<A>(), hn::Eq(ConvertIndices(di, winners), self));
          return hn::IfThenElseZero(won, LoadWide(args.output_grad + offset, readable));
        });
  };
  ForEachBlock<4>(cpu, args.inverse, args.channels, args.output_grad, nullptr, sum_wins);
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPool, ThisCpu, HWY_NAMESPACE::Pool)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPoolWinners, ThisCpu, HWY_NAMESPACE::Winners)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPoolMaxGrad, ThisCpu, HWY_NAMESPACE::MaxGrad)
}  // namespace flexops
