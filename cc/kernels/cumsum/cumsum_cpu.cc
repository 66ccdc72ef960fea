// Rows are cut into chunks. Where a segment crosses from one into the next, a first pass totals
// what each chunk hands on, so that the second can sum all chunks at once.
#include "cc/kernels/common/simd.h"
#include "cc/kernels/cumsum/cumsum.h"

FLEXOPS_SIMD_BEGIN
namespace {

constexpr int64_t kStripColumns = 2048;  // whose sums stay in L1
constexpr int64_t kChunkValues = 1 << 16, kMinChunkRows = 128;
constexpr int64_t kEnoughTiles = 32;  // to keep threads busy without cutting the summed axis
constexpr int64_t kBlockValues = 64, kMinBlockRows = 4;

template <typename T>
using SumTag = Tag<RunningSum<T>>;

// LoadSome, widened to running sums.
template <typename T>
HWY_INLINE hn::Vec<SumTag<T>> LoadTerms(const T* values, int64_t count) {
  const SumTag<T> d;
  if constexpr (std::is_same_v<T, RunningSum<T>>) {
    return LoadSome(d, values, count);
  } else if constexpr (std::is_same_v<T, float>) {
    return hn::PromoteTo(d, LoadSome(hn::Half<FloatTag>(), values, count));
  } else {
    const auto bits = LoadSome(hn::Half<BitsTag>(), &values->bits, count);
    return hn::PromoteLowerTo(d, FromBits(T(), hn::ZeroExtendVector(BitsTag(), bits)));
  }
}

// StoreSome, rounded to T.
template <typename T>
HWY_INLINE void StoreSums(hn::Vec<SumTag<T>> sums, T* values, int64_t count) {
  const hn::Half<FloatTag> floats;
  if constexpr (std::is_same_v<T, RunningSum<T>>) {
    StoreSome(sums, SumTag<T>(), values, count);
  } else if constexpr (std::is_same_v<T, float>) {
    StoreSome(hn::DemoteTo(floats, sums), floats, values, count);
  } else {
    const auto bits = ToBits(T(), hn::ZeroExtendVector(FloatTag(), hn::DemoteTo(floats, sums)));
    StoreSome(hn::LowerHalf(bits), hn::Half<BitsTag>(), &values->bits, count);
  }
}

// Each lane plus all before it.
template <int kShift = 1, typename D>
HWY_INLINE hn::Vec<D> LaneSums(D d, hn::Vec<D> terms) {
  if constexpr (kShift >= hn::MaxLanes(D())) {
    return terms;
  } else {
    return LaneSums<2 * kShift>(d, hn::Add(terms, hn::SlideUpLanes(d, terms, kShift)));
  }
}

struct Range {
  int64_t size() const { return end - begin; }

  int64_t begin, end;
};

// One column: consecutive terms share a vector.
template <typename T, typename A>
HWY_INLINE void SumLine(const CumsumArgs<T>& args, Range rows, A start) {
  const Tag<A> d;
  const bool exclusive = args.exclusive, reverse = args.reverse;
  const T* const values = args.values;
  T* const sums = args.sums;
  auto carry = hn::Set(d, start);
  // Reversed, a partial vector starts with zeros, which do no harm.
  const auto step = [&](int64_t at, int64_t count) FLEXOPS_INLINE_LAMBDA {
    const auto terms = LoadTerms(values + at, count);
    const auto own = LaneSums(d, reverse ? hn::Reverse(d, terms) : terms);
    const auto result = hn::Add(carry, exclusive ? hn::Slide1Up(d, own) : own);
    StoreSums(reverse ? hn::Reverse(d, result) : result, sums + at, count);
    carry = hn::Add(carry, hn::BroadcastLane<kLanes<A> - 1>(own));
  };
  const int64_t rest = rows.size() % kLanes<A>, stride = reverse ? -kLanes<A> : kLanes<A>;
  int64_t at = reverse ? rows.end - kLanes<A> : rows.begin;
  for (int64_t left = rows.size() / kLanes<A>; left > 0; --left, at += stride) step(at, kLanes<A>);
  if (rest > 0) step(reverse ? rows.begin : at, rest);
}

template <typename T, typename A = RunningSum<T>>
A TotalOfLine(const T* values, int64_t count) {
  const Tag<A> d;
  auto even = hn::Zero(d), odd = hn::Zero(d);
  int64_t i = 0;
  for (; i + 2 * kLanes<A> <= count; i += 2 * kLanes<A>) {
    even = hn::Add(even, LoadTerms(values + i, kLanes<A>));
    odd = hn::Add(odd, LoadTerms(values + i + kLanes<A>, kLanes<A>));
  }
  for (; i < count; i += kLanes<A>) even = hn::Add(even, LoadTerms(values + i, count - i));
  return hn::ReduceSum(d, hn::Add(even, odd));
}

// Several columns, one to a lane. Adds the rows to `running`, which is padded to whole vectors.
template <bool kStore, typename T, typename A>
void SumColumns(const CumsumArgs<T> args, Range rows, Range columns, A* running) {
  const Tag<A> d;
  // Rows go in blocks, through which a sum stays in its register.
  const int64_t block = std::max(kMinBlockRows, kBlockValues / columns.size());
  const int64_t stride = args.reverse ? -args.columns : args.columns;
  int64_t first = (args.reverse ? rows.end - 1 : rows.begin) * args.columns + columns.begin;
  for (int64_t left = rows.size(); left > 0; left -= block, first += block * stride) {
    const int64_t steps = std::min(left, block);
    const auto add = [&](int64_t column, int64_t count) FLEXOPS_INLINE_LAMBDA {
      auto sum = hn::LoadU(d, running + column);
      for (int64_t step = 0, at = first + column; step < steps; ++step, at += stride) {
        const auto terms = LoadTerms(args.values + at, count);
        if (kStore && args.exclusive) StoreSums(sum, args.sums + at, count);
        sum = hn::Add(sum, terms);
        if (kStore && !args.exclusive) StoreSums(sum, args.sums + at, count);
      }
      hn::StoreU(sum, d, running + column);
    };
    int64_t column = 0;
    for (; column + kLanes<A> <= columns.size(); column += kLanes<A>) add(column, kLanes<A>);
    if (column < columns.size()) add(column, columns.size() - column);
  }
}

// Chunks of rows by strips of columns. They fix the order of additions, so the number of threads
// has no say in them.
class Tiles {
 public:
  Tiles(const Segments& segments, int64_t columns, bool reverse)
      : segments_(segments),
        columns_(columns),
        reverse_(reverse),
        width_(std::min(columns, kStripColumns)),
        strips_(CeilDiv(columns, width_)),
        height_(std::max(kMinChunkRows, kChunkValues / width_)) {
    if (segments.length <= height_) {
      height_ -= height_ % segments.length;
    } else if (segments.outer * strips_ >= kEnoughTiles) {
      height_ = segments.length;
    }
  }

  int64_t chunks() const { return CeilDiv(segments_.rows(), height_); }
  int64_t count() const { return chunks() * strips_; }
  int64_t width() const { return width_; }
  bool CutsTheAxis() const { return height_ % segments_.length != 0; }

  Range Rows(int64_t chunk) const {
    return {chunk * height_, std::min(segments_.rows(), (chunk + 1) * height_)};
  }

  // The chunk that is summed before this one.
  int64_t Before(int64_t chunk) const { return reverse_ ? chunk + 1 : chunk - 1; }

  // Whether the segment's sum began before these rows.
  bool Continues(const Segments::Segment& segment, Range rows) const {
    return reverse_ ? segment.end > rows.end : segment.begin < rows.begin;
  }

  // The segment that is summed last in these rows.
  Segments::Segment Last(Range rows) const {
    return segments_.Around(reverse_ ? rows.begin : rows.end - 1);
  }

  // In long stretches, so that threads seldom fault in the same huge page.
  void ForEach(const Cpu& cpu,
               const std::function<void(int64_t chunk, Range columns, int worker)>& run) const {
    const int64_t grain = CeilDiv(count(), 8 * cpu.workers());
    cpu.ParallelRanges(count(), grain, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t first = tile % strips_ * width_;
        run(tile / strips_, {first, std::min(columns_, first + width_)}, worker);
      }
    });
  }

 private:
  Segments segments_;
  int64_t columns_;
  bool reverse_;
  int64_t width_, strips_, height_;
};

HWY_INLINE Range Within(const Segments::Segment& segment, Range rows) {
  return {std::max(segment.begin, rows.begin), std::min(segment.end, rows.end)};
}

// For each chunk, the sums with which it ends, in rows of `stride`.
template <typename T, typename A = RunningSum<T>>
const A* Carries(const Cpu& cpu, const CumsumArgs<T>& args, const Tiles& tiles, int64_t stride) {
  A* const carries = cpu.Allocate<A>(tiles.chunks(), stride);
  tiles.ForEach(cpu, [&](int64_t chunk, Range columns, int) {
    const Range rows = Within(tiles.Last(tiles.Rows(chunk)), tiles.Rows(chunk));
    A* const totals = carries + chunk * stride + columns.begin;
    std::fill_n(totals, RoundUp(columns.size(), kLanes<A>), A{0});
    if (args.columns > 1) return SumColumns<false>(args, rows, columns, totals);
    *totals = TotalOfLine(args.values + rows.begin, rows.size());
  });
  for (int64_t i = 1; i < tiles.chunks(); ++i) {
    const int64_t chunk = args.reverse ? tiles.chunks() - 1 - i : i;
    if (!tiles.Continues(tiles.Last(tiles.Rows(chunk)), tiles.Rows(chunk))) continue;
    AddTo(carries + tiles.Before(chunk) * stride, args.columns, carries + chunk * stride);
  }
  return carries;
}

template <typename T, typename A = RunningSum<T>>
Status Sum(const Cpu& cpu, const CumsumArgs<T>& args) {
  if (args.segments.rows() == 0 || args.columns == 0) return {};
  const Tiles tiles(args.segments, args.columns, args.reverse);
  const int64_t stride = RoundUp(args.columns, kLanes<A>);
  const A* const carries = tiles.CutsTheAxis() ? Carries(cpu, args, tiles, stride) : nullptr;
  const PerWorker<A> scratch = cpu.AllocatePerWorker<A>(tiles.count(), tiles.width());
  tiles.ForEach(cpu, [&](int64_t chunk, Range columns, int worker) {
    const Tag<A> d;
    const Range rows = tiles.Rows(chunk);
    for (auto segment = args.segments.Around(rows.begin); segment.begin < rows.end;
         segment = args.segments.After(segment)) {
      if (segment.begin == segment.end) continue;  // or each would cost as much as a row
      const A* const start = tiles.Continues(segment, rows)
                                 ? carries + tiles.Before(chunk) * stride + columns.begin
                                 : nullptr;
      if (args.columns == 1) {
        SumLine(args, Within(segment, rows), start ? *start : A{0});
        continue;
      }
      for (int64_t i = 0; i < columns.size(); i += kLanes<A>) {
        hn::StoreU(start ? hn::LoadU(d, start + i) : hn::Zero(d), d, scratch[worker] + i);
      }
      SumColumns<true>(args, Within(segment, rows), columns, scratch[worker]);
    }
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_CUMSUM_FUNCTORS(ThisCpu, HWY_NAMESPACE::Sum)
}  // namespace flexops
