// Dot products and weighted sums over neighbours whose channels come in groups.
#include "cc/kernels/attention/attention.h"
#include "cc/kernels/attention/rows_simd.h"
#include "cc/kernels/common/simd.h"

FLEXOPS_SIMD_BEGIN
namespace {

// While an edge is added, the same channels of the edge so far ahead are fetched. One loop for both
// spreads the fetches evenly, and has only one end to mispredict.
constexpr int kAhead = 32;

template <int kCount, typename T>
HWY_INLINE void Prefetch(const T* values) {
  FLEXOPS_UNROLL
  for (int i = 0; i < kCount; i += 64 / sizeof(T)) hwy::Prefetch(values + i);
}

// Stores the sum of each vector's lanes.
template <typename A>
HWY_INLINE void StoreFourSums(const Vec<A> (&vectors)[4], A* sums) {
  const Tag<A> d;
  if constexpr (std::is_same_v<A, float>) {
    const auto fold = [](auto tag, auto a, auto b) FLEXOPS_INLINE_LAMBDA {
      const auto x = hn::BitCast(tag, a), y = hn::BitCast(tag, b);
      return hn::Add(hn::BitCast(Tag<A>(), hn::InterleaveLower(tag, x, y)),
                     hn::BitCast(Tag<A>(), hn::InterleaveUpper(tag, x, y)));
    };
    const auto blocks =
        fold(Tag<double>(), fold(d, vectors[0], vectors[1]), fold(d, vectors[2], vectors[3]));
    auto total = hn::ExtractBlock<0>(blocks);
    if constexpr (kLanes<A> > 4) total = hn::Add(total, hn::ExtractBlock<kLanes<A> / 8>(blocks));
    if constexpr (kLanes<A> > 8) {
      total = hn::Add(total, hn::Add(hn::ExtractBlock<kLanes<A> / 16>(blocks),
                                     hn::ExtractBlock<kLanes<A> / 4 - 1>(blocks)));
    }
    hn::StoreU(total, hn::Full128<A>(), sums);
  } else {
    for (int i = 0; i < 4; ++i) sums[i] = hn::ReduceSum(d, vectors[i]);
  }
}

// The dots of kGroups groups from `group` on, for the edges of one row. A group is kVectors whole
// vectors, or has any width if that is 0.
template <int kGroups, int kVectors, typename T, typename A = Accumulator<T>>
HWY_INLINE void DotsOfGroups(const GroupedDotsArgs<T>& args, int64_t cloud, int64_t row,
                             int64_t group) {
  const Tag<A> d;
  const Lists& lists = args.lists;
  const int64_t width = kVectors ? kVectors * kLanes<A> : args.width, groups = args.groups;
  const int64_t channels = groups * width, whole = width / kLanes<A> * kLanes<A>;
  const T* const values = args.values + cloud * lists.sources * channels + group * width;
  const T* const values_end = args.values + lists.batch * lists.sources * channels;
  const A* const own = args.rows + row * channels + group * width;
  const A* const rows_end = args.rows + lists.total_rows() * channels;
  const auto rest = hn::FirstN(d, width - whole);
  const int32_t* const indices = lists.indices;
  const int64_t begin = lists.Begin(cloud, row), end = lists.End(cloud, row), last = lists.size - 1;
  Vec<A> held[kGroups][std::max(kVectors, 1)];
  FLEXOPS_UNROLL
  for (int i = 0; i < kGroups * kVectors; ++i) {
    held[i % kGroups][i / kGroups] = LoadWide(own + i % kGroups * width + i / kGroups * kLanes<A>);
  }
  A* dots = args.dots + begin * groups + group;
  for (int64_t edge = begin; edge < end; ++edge, dots += groups) {
    const int64_t ahead = std::max(indices[std::min(edge + kAhead, last)], 0);
    Prefetch<kGroups * std::max(kVectors, 1) * kLanes<A>>(values + ahead * channels);
    if (indices[edge] < 0) {
      std::fill_n(dots, kGroups, A{0});
      continue;
    }
    const T* const other = values + indices[edge] * channels;
    Vec<A> sums[kGroups];
    FLEXOPS_UNROLL
    for (auto& sum : sums) sum = hn::Zero(d);
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      FLEXOPS_UNROLL
      for (int g = 0; g < kGroups; ++g) {
        sums[g] = hn::MulAdd(LoadWide(other + g * width + v * kLanes<A>), held[g][v], sums[g]);
      }
    }
    for (int64_t c = 0; kVectors == 0 && c < whole; c += kLanes<A>) {
      FLEXOPS_UNROLL
      for (int g = 0; g < kGroups; ++g) {
        const int64_t at = g * width + c;
        sums[g] = hn::MulAdd(LoadWide(other + at), LoadWide(own + at), sums[g]);
      }
    }
    if (whole < width) {
      FLEXOPS_UNROLL
      for (int g = 0; g < kGroups; ++g) {
        const int64_t c = g * width + whole;
        const auto product = hn::Mul(LoadWide(other + c, values_end - other - c),
                                     LoadWide(own + c, rows_end - own - c));
        sums[g] = hn::Add(sums[g], hn::IfThenElseZero(rest, product));
      }
    }
    if constexpr (kGroups == 4) {
      StoreFourSums(sums, dots);
    } else {
      *dots = hn::ReduceSum(d, sums[0]);
    }
  }
}

// Where each group is one channel, a vector holds several groups.
template <typename T, typename A = Accumulator<T>>
HWY_INLINE void DotsOfChannels(const GroupedDotsArgs<T>& args, int64_t cloud, int64_t row,
                               int64_t channels) {
  const Lists& lists = args.lists;
  const A* const own = args.rows + row * args.groups;
  for (int64_t edge = lists.Begin(cloud, row); edge < lists.End(cloud, row); ++edge) {
    const int32_t source = lists.indices[edge];
    A* const dots = args.dots + edge * args.groups;
    if (source < 0) {
      std::fill_n(dots, channels, A{0});
      continue;
    }
    const T* const other = args.values + (cloud * lists.sources + source) * args.groups;
    for (int64_t c = 0; c < channels; c += kLanes<A>) {
      StoreNarrow(hn::Mul(LoadWide(other + c), LoadWide(own + c)), dots + c);
    }
  }
}

template <int kVectors, typename T>
HWY_NOINLINE void DotsOfRows(const GroupedDotsArgs<T> args, int64_t cloud, int64_t begin,
                             int64_t end) {
  constexpr int kWide = kLanes<Accumulator<T>>;
  const int64_t channels = args.groups * args.width;
  const int64_t singles = kVectors == 0 && args.width == 1 ? channels / kWide * kWide : 0;
  for (int64_t row = begin; row < end; ++row) {
    if (singles > 0) DotsOfChannels(args, cloud, row, singles);
    int64_t group = singles;
    for (; group + 4 <= args.groups; group += 4) DotsOfGroups<4, kVectors>(args, cloud, row, group);
    for (; group < args.groups; ++group) DotsOfGroups<1, kVectors>(args, cloud, row, group);
  }
}

template <typename T>
Status TakeDots(const Cpu& cpu, const GroupedDotsArgs<T>& args) {
  constexpr int kWide = kLanes<Accumulator<T>>;
  const Lists& lists = args.lists;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  if (lists.size == 0 || args.groups == 0) return {};
  ClearUnlisted(lists, args.groups, args.dots);
  const auto dot_rows = args.width == kWide       ? DotsOfRows<1, T>
                        : args.width == 2 * kWide ? DotsOfRows<2, T>
                                                  : DotsOfRows<0, T>;
  ForRows(cpu, lists, args.groups * args.width,
          [&](int64_t cloud, int64_t begin, int64_t end) { dot_rows(args, cloud, begin, end); });
  return {};
}

// How a vector of channels gets its weights from those of an edge.
enum class Spread {
  kSingle,     // it is a group
  kPair,       // it is half a group
  kBroadcast,  // all its lanes are in one group
  kLoad,       // each lane is a group
  kPermute,    // anything else
};

// Sums rows of `In` into rows of `Out`. The entries of `lists` are edges or, if kTransposed, slots.
template <typename In, typename Out, bool kTransposed>
class GroupedSums {
  using A = Accumulator<In>;
  using Lane = hwy::MakeSigned<A>;
  static constexpr int kWide = kLanes<A>;

 public:
  // `edges` are the lists that the weights belong to.
  GroupedSums(const Lists& lists, const Lists& edges, int64_t groups, int64_t width,
              const In* inputs, const A* weights, Out* outputs)
      : lists_(lists),
        edges_(edges),
        groups_(groups),
        width_(width),
        channels_(groups * width),
        input_rows_(kTransposed ? edges.rows : edges.sources),
        inputs_(inputs),
        weights_(weights),
        outputs_(outputs) {}

  Status Run(const Cpu& cpu) {
    if (lists_.total_rows() == 0 || channels_ == 0) return {};
    FindGroups(cpu);
    if (kTransposed) FindRows(cpu);
    const auto sum_rows = width_ == kWide       ? &GroupedSums::SumRows<Spread::kSingle>
                          : width_ == 2 * kWide ? &GroupedSums::SumRows<Spread::kPair>
                          : width_ % kWide == 0 ? &GroupedSums::SumRows<Spread::kBroadcast>
                          : width_ == 1         ? &GroupedSums::SumRows<Spread::kLoad>
                                                : &GroupedSums::SumRows<Spread::kPermute>;
    ForRows(cpu, lists_, channels_, [&](int64_t cloud, int64_t begin, int64_t end) {
      (this->*sum_rows)(cloud, begin, end);
    });
    return {};
  }

 private:
  void FindGroups(const Cpu& cpu) {
    const int64_t vectors = CeilDiv(channels_, kWide);
    first_groups_ = cpu.Allocate<int64_t>(vectors);
    lanes_ = cpu.Allocate<Lane>(vectors, kWide);
    for (int64_t c = 0; c < vectors * kWide; ++c) {
      if (c % kWide == 0) first_groups_[c / kWide] = c / width_;
      lanes_[c] = c / width_ - first_groups_[c / kWide];
    }
  }

  // Prepares RowOf for slots.
  void FindRows(const Cpu& cpu) {
    if (!edges_.ragged) {
      // The reciprocal of the width, rounded up, is exact for every slot below 2^31.
      const uint64_t width = std::clamp<int64_t>(edges_.width, 1, INT32_MAX);
      while ((uint64_t{1} << (shift_ - 31)) < width) ++shift_;
      reciprocal_ = (uint64_t{1} << shift_) / width + 1;
      return;
    }
    slot_rows_ = cpu.Allocate<int32_t>(edges_.size);
    std::fill_n(slot_rows_, edges_.size, -1);
    for (int64_t row = 0; row < edges_.rows; ++row) {
      std::fill(slot_rows_ + edges_.Begin(0, row), slot_rows_ + edges_.End(0, row), row);
    }
  }

  // The row of the inputs that an index other than -1 names, or -1 for a slot in no list.
  HWY_INLINE int64_t RowOf(int64_t index) const {
    if (!kTransposed) return index;
    return slot_rows_ ? slot_rows_[index] : static_cast<int64_t>(index * reciprocal_ >> shift_);
  }

  template <Spread kSpread>
  HWY_NOINLINE void SumRows(int64_t cloud, int64_t begin, int64_t end) const {
    for (int64_t row = begin; row < end; ++row) {
      int64_t c = 0;
      for (; c + 8 * kWide <= channels_; c += 8 * kWide) SumBlock<kSpread, 8>(cloud, row, c);
      for (; c + 4 * kWide <= channels_; c += 4 * kWide) SumBlock<kSpread, 4>(cloud, row, c);
      for (; c < channels_; c += kWide) SumBlock<kSpread, 1>(cloud, row, c);
    }
  }

  // Sums kVectors vectors of one row. Only a single vector may reach past the row's end.
  template <Spread kSpread, int kVectors>
  HWY_INLINE void SumBlock(int64_t cloud, int64_t row, int64_t channel) const {
    const Tag<A> d;
    const In* const inputs = inputs_ + cloud * input_rows_ * channels_ + channel;
    const In* const inputs_end = inputs_ + lists_.batch * input_rows_ * channels_;
    // Slots count from the start of a cloud, and edges from the start of the batch.
    const A* const weights = weights_ + (kTransposed ? cloud * lists_.sources * groups_ : 0);
    const A* const weights_end = weights_ + edges_.size * groups_;
    const int64_t* const first_groups = first_groups_ + channel / kWide;
    Vec<A> sums[kVectors];
    FLEXOPS_UNROLL
    for (auto& sum : sums) sum = hn::Zero(d);
    const int64_t end = lists_.End(cloud, row), last = lists_.size - 1, group = first_groups[0];
    for (int64_t entry = lists_.Begin(cloud, row); entry < end; ++entry) {
      const int64_t ahead = std::max(lists_.indices[std::min(entry + kAhead, last)], 0);
      Prefetch<kVectors * kWide>(inputs + std::max<int64_t>(RowOf(ahead), 0) * channels_);
      if (kTransposed) {
        Prefetch<kSpread == Spread::kLoad ? kVectors * kWide : 1>(weights + ahead * groups_ +
                                                                  group);
      }
      const int64_t index = lists_.indices[entry], source = index < 0 ? -1 : RowOf(index);
      if (source < 0) continue;
      const In* const input = inputs + source * channels_;
      const A* const own = weights + (kTransposed ? index : entry) * groups_;
      FLEXOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Vec<A> weight;
        if constexpr (kSpread == Spread::kSingle || kSpread == Spread::kPair) {
          weight = hn::Set(d, own[group + (kSpread == Spread::kPair ? v / 2 : v)]);
        } else if constexpr (kSpread == Spread::kBroadcast) {
          weight = hn::Set(d, own[first_groups[v]]);
        } else if constexpr (kSpread == Spread::kLoad) {
          const A* const first = own + channel + v * kWide;
          weight = LoadSome(d, first, kVectors > 1 ? kWide : weights_end - first);
        } else {
          const A* const first = own + first_groups[v];
          weight = hn::TableLookupLanes(LoadSome(d, first, weights_end - first),
                                        hn::SetTableIndices(d, lanes_ + channel + v * kWide));
        }
        const auto value = LoadWide(input + v * kWide, kVectors > 1 ? kWide : inputs_end - input);
        sums[v] = hn::MulAdd(value, weight, sums[v]);
      }
    }
    Out* const output = outputs_ + row * channels_ + channel;
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      StoreNarrow(sums[v], output + v * kWide, kVectors > 1 ? kWide : channels_ - channel);
    }
  }

  const Lists lists_, edges_;
  const int64_t groups_, width_, channels_, input_rows_;
  const In* const inputs_;
  const A* const weights_;
  Out* const outputs_;
  int32_t* slot_rows_ = nullptr;
  uint64_t reciprocal_ = 0;
  int shift_ = 31;
  int64_t* first_groups_ = nullptr;  // of each vector of channels
  Lane* lanes_ = nullptr;            // each channel's group, less its vector's first
};

template <typename T>
Status SumGroups(const Cpu& cpu, const GroupedSumArgs<T>& args) {
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.lists));
  return GroupedSums<T, Accumulator<T>, false>(args.lists, args.lists, args.groups, args.width,
                                               args.values, args.weights, args.rows)
      .Run(cpu);
}

template <typename T>
Status SpreadGroups(const Cpu& cpu, const GroupedSumTransposeArgs<T>& args) {
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.lists));
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.inverse));
  return GroupedSums<Accumulator<T>, T, true>(args.inverse, args.lists, args.groups, args.width,
                                              args.rows, args.weights, args.values)
      .Run(cpu);
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FEATURE_FUNCTORS(GroupedDots, ThisCpu, HWY_NAMESPACE::TakeDots)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(GroupedSum, ThisCpu, HWY_NAMESPACE::SumGroups)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(GroupedSumTranspose, ThisCpu, HWY_NAMESPACE::SpreadGroups)
}  // namespace flexops
