// Flex-Convolution's basis: it sums the moments of a tile of rows.
#ifndef CC_KERNELS_FLEX_CONV_MOMENTS_SIMD_H_
#define CC_KERNELS_FLEX_CONV_MOMENTS_SIMD_H_

#include "cc/kernels/common/matmul_parts_simd.h"
#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/kernels/flex_conv/row_order_simd.h"
#include "cc/kernels/flex_conv/tile_loop_simd.h"

FLEXOPS_SIMD_BEGIN

template <typename T>
class MomentTiles {
 public:
  using A = Accumulator<T>;
  static constexpr int kRows = kTileRows;
  static constexpr bool kIsFull = true;

  struct Tile {
    A* moments;  // [kTileRows, stride]; rows past the last are 0
    int64_t counts[kTileRows];
    Upcoming* upcoming;  // the next tile's neighbours, for the largest Multiply of this one
  };

  // Sums the last `orders` of: a moment for each axis, and then the plain sum. `tasks` is the
  // size of the ParallelFor that will call ForEach.
  MomentTiles(const Cpu& cpu, const Terms<T>& terms, int64_t orders, int64_t tasks,
              RowOrder order = {})
      : terms_(terms),
        order_(order),
        features_end_(terms.features + terms.lists.batch * terms.lists.sources * terms.channels),
        orders_(orders),
        // The padding takes what whole vectors and blocks overrun, and an odd number of
        // cache lines keeps the rows out of each other's cache sets.
        stride_((CeilDiv(depth() + std::max(kLanes<A>, kBlockRows), kLine) | 1) * kLine),
        tiles_(cpu.AllocatePerWorker<A>(tasks, (kTileRows + 1) * stride_)),
        offsets_(cpu.AllocatePerWorker<A>(tasks, kBatchTerms * (terms.dims + 1))),
        upcoming_(cpu.AllocatePerWorker<int32_t>(tasks, order.rows ? kMaxUpcoming : 0)) {
    std::fill_n(tiles_.data, std::min<int64_t>(tasks, cpu.workers()) * tiles_.stride, A{0});
  }

  int64_t depth() const { return orders_ * terms_.channels; }
  int64_t stride() const { return stride_; }

  // Calls use(first, rows, tile) for each tile of the steps [begin, end). Row i of the tile holds
  // the moments of the list order[first + i].
  template <typename Use>
  HWY_INLINE void ForEach(int64_t begin, int64_t end, int worker, Use&& use) const {
    Upcoming upcoming = SourcesOf(begin, end, worker);
    Tile tile;
    tile.moments = tiles_[worker];
    tile.upcoming = &upcoming;
    for (int64_t first = begin; first < end; first += kTileRows) {
      const int rows = std::min<int64_t>(kTileRows, end - first);
      upcoming.Prefetch(kMaxUpcoming);  // what no product has fetched
      if (terms_.source_positions.is_double) {
        SumForAnyDims<double>(first, rows, worker, tile);
      } else {
        SumForAnyDims<float>(first, rows, worker, tile);
      }
      std::fill(tile.moments + rows * stride_, tile.moments + RoundUp(rows, kBlockRows) * stride_,
                A{0});
      upcoming = SourcesOf(first + rows, end, worker);
      use(first, rows, tile);
    }
  }

  template <typename Use>
  HWY_INLINE void ForEachPart(const Tile& tile, int64_t, int, int, Use&& use) const {
    use(FullPart<A>{tile.moments, stride_, tile.upcoming});
  }

 private:
  static constexpr int kLine = 64 / sizeof(A);
  // Longer lists are summed in chunks, which also bounds the rounding error.
  static constexpr int kChunk = 128;
  static constexpr int kBatchTerms = 2 * kChunk;
  static constexpr int kMaxUpcoming = 32 * kTileRows;  // more would not stay in the cache
  static constexpr int kAxesAtOnce = 3;
  static constexpr int kVectorsAtOnce = kRegisters / 8;

  // The terms of a few chunks. They are all found before any is summed, so that the loads of
  // their positions overlap.
  struct Batch {
    struct Chunk {
      A* moments;
      int terms;
      bool is_first;  // of its list
    };

    int chunk_count = 0, term_count = 0;
    Chunk chunks[kTileRows];
    const T* sources[kBatchTerms];  // each term's features
    A* offsets;                     // [kBatchTerms, dims + 1]; the last column is padding
    A* spare_row;                   // for the moments of a chunk that is not the first
  };

  // One chunk's terms within a batch.
  struct Span {
    const T* const* sources;
    const A* offsets;
    int64_t offset_stride;
    int terms;
  };

  // What the first tile of the steps [begin, end) gathers from its first cloud.
  Upcoming SourcesOf(int64_t begin, int64_t end, int worker) const {
    constexpr int64_t kCachedBytes = 1 << 19;
    const Lists& lists = terms_.lists;
    const int64_t feature_bytes = terms_.channels * sizeof(T);
    const int64_t position_bytes = terms_.dims * (terms_.source_positions.is_double ? 8 : 4);
    if (begin >= end || lists.sources * feature_bytes <= kCachedBytes) return {};
    const int64_t cloud = begin / lists.rows, first_source = cloud * lists.sources;
    const int64_t stop = std::min({begin + kTileRows, end, (cloud + 1) * lists.rows});
    const int32_t* indices = lists.indices + lists.Begin(cloud, begin);
    int64_t count =
        std::min<int64_t>(lists.indices + lists.Begin(cloud, stop) - indices, kMaxUpcoming);
    if (order_.rows) {
      const char* const centres = terms_.row_positions.template As<char>();
      for (int64_t step = begin; step < stop; ++step) {
        hwy::Prefetch(lists.indices + lists.Begin(cloud, order_[step]));
        hwy::Prefetch(centres + order_[step] * position_bytes);
      }
      indices = upcoming_[worker], count = 0;
      for (int64_t step = begin; step < stop; ++step) {
        const int64_t start = lists.Begin(cloud, order_[step]);
        const int64_t length =
            std::min(lists.End(cloud, order_[step]) - start, kMaxUpcoming - count);
        std::copy_n(lists.indices + start, length, upcoming_[worker] + count);
        count += length;
      }
    }
    return {.next = indices,
            .end = indices + count,
            .wide = reinterpret_cast<const char*>(terms_.features) + first_source * feature_bytes,
            .narrow = terms_.source_positions.template As<char>() + first_source * position_bytes,
            .wide_bytes = feature_bytes,
            .narrow_bytes = position_bytes};
  }

  template <typename P>
  HWY_INLINE void SumForAnyDims(int64_t first, int rows, int worker, Tile& tile) const {
    if (terms_.dims == 3) return Sum<P, 3>(first, rows, worker, tile);
    Sum<P, 0>(first, rows, worker, tile);
  }

  template <typename P, int kDims>
  HWY_NOINLINE void Sum(int64_t first, int rows, int worker, Tile& tile) const {
    const Lists lists = terms_.lists;
    const int64_t dims = kDims ? kDims : terms_.dims;
    Batch batch;
    batch.offsets = offsets_[worker];
    batch.spare_row = tile.moments + kTileRows * stride_;
    const auto sum_rows = [&](int64_t cloud, int64_t begin, int64_t end) FLEXOPS_INLINE_LAMBDA {
      const T* const features = terms_.features + cloud * lists.sources * terms_.channels;
      const P* const positions =
          terms_.source_positions.template As<P>() + cloud * lists.sources * dims;
      for (int64_t step = begin; step < end; ++step) {
        const int64_t row = order_[step];
        const P* const centre = terms_.row_positions.template As<P>() + row * dims;
        const int64_t start = lists.Begin(cloud, row), stop = lists.End(cloud, row);
        int64_t total = 0, i = start;
        do {
          const int length = std::min<int64_t>(stop - i, kChunk);
          if (batch.term_count + length > kBatchTerms) SumBatch(batch);
          const int count = FindTerms<P, kDims>(lists.indices + i, length, features, positions,
                                                centre, batch.sources + batch.term_count,
                                                batch.offsets + batch.term_count * (dims + 1));
          batch.chunks[batch.chunk_count++] = {tile.moments + (step - first) * stride_, count,
                                               i == start};
          batch.term_count += count;
          total += count;
          i += length;
          if (i < stop) SumBatch(batch);  // so a batch has at most one chunk for each row
        } while (i < stop);
        tile.counts[step - first] = total;
      }
    };
    ForEachCloud(lists, first, first + rows, sum_rows);
    SumBatch(batch);
  }

  // Writes each term's features and its offset, and returns their number.
  template <typename P, int kDims>
  HWY_INLINE int FindTerms(const int32_t* list, int length, const T* features, const P* positions,
                           const P* centre, const T** sources, A* offsets) const {
    const int64_t dims = kDims ? kDims : terms_.dims, channels = terms_.channels;
    if constexpr (kDims == 3 && std::is_same_v<P, float> && std::is_same_v<A, float>) {
      // The usual case, one vector for each term, on the bet that all points are finite.
      const hn::Full128<float> d;
      const auto origin = hn::LoadN(d, centre, 3);
      auto total = hn::Zero(d);
      int64_t count = 0, i = 0;
      const auto add_term = [&](int64_t source, auto point) FLEXOPS_INLINE_LAMBDA {
        const auto offset = hn::Sub(point, origin);
        hn::Store(offset, d, offsets + 4 * count);
        sources[count++] = features + source * channels;
        return offset;
      };
      const auto add_usual = [&](int64_t source) FLEXOPS_INLINE_LAMBDA {
        return add_term(source, hn::LoadU(d, positions + source * 3));
      };
      // Four at a time, until one is -1 or the last point, which a vector would overrun.
      const hn::Full128<int32_t> di;
      const auto last = hn::Set(di, SaturatedCount(terms_.lists.sources) - 1);
      for (; i + 4 <= length; i += 4) {
        const auto four = hn::LoadU(di, list + i);
        if (!hn::AllTrue(di, hn::AndNot(hn::IsNegative(four), hn::Lt(four, last)))) break;
        const auto a = add_usual(list[i]), b = add_usual(list[i + 1]);
        const auto c = add_usual(list[i + 2]), e = add_usual(list[i + 3]);
        total = hn::Add(total, hn::Add(hn::Add(a, b), hn::Add(c, e)));
      }
      for (; i < length; ++i) {
        const int64_t source = list[i], left = (terms_.lists.sources - source) * 3;
        if (source < 0) continue;
        total = hn::Add(total, add_term(source, LoadSome(d, positions + source * 3, left)));
      }
      const auto is_finite = hn::Eq(hn::Sub(total, total), hn::Zero(d));
      if (HWY_LIKELY(hn::AllFalse(d, hn::AndNot(is_finite, hn::FirstN(d, 3))))) return count;
    }
    int count = 0;
    for (int i = 0; i < length; ++i) {
      const int64_t source = list[i];
      if (source < 0) continue;
      P zero_if_finite = 0;
#pragma GCC unroll 3
      for (int64_t axis = 0; axis < dims; ++axis) {
        const P offset = positions[source * dims + axis] - centre[axis];
        zero_if_finite += offset - offset;
        offsets[count * (dims + 1) + axis] = offset;
      }
      if (HWY_LIKELY(zero_if_finite == zero_if_finite)) {
        sources[count++] = features + source * channels;
      }
    }
    return count;
  }

  // Sums the batch into the tile, and empties it.
  HWY_NOINLINE void SumBatch(Batch& batch) const {
    const int64_t axes = orders_ - 1, channels = terms_.channels;
    const auto for_each_chunk = [&](int64_t offset_stride, auto sum) FLEXOPS_INLINE_LAMBDA {
      Span span{batch.sources, batch.offsets, offset_stride, 0};
      for (int i = 0; i < batch.chunk_count; ++i) {
        const auto chunk = batch.chunks[i];
        span.terms = chunk.terms;
        sum(span, chunk.is_first ? chunk.moments : batch.spare_row);
        if (HWY_UNLIKELY(!chunk.is_first)) AddTo(batch.spare_row, depth(), chunk.moments);
        span.sources += chunk.terms, span.offsets += chunk.terms * offset_stride;
      }
    };
    if (axes == 3 && terms_.dims == 3) {
      for_each_chunk(4, [&](Span span, A* moments)
                            FLEXOPS_INLINE_LAMBDA { SumChannels<3, true>(span, moments); });
    } else {
      for_each_chunk(terms_.dims + 1, [&](Span span, A* moments) FLEXOPS_INLINE_LAMBDA {
        span.offsets += terms_.dims - axes;
        int64_t left = axes;
        for (; left > kAxesAtOnce; left -= kAxesAtOnce) {
          SumChannels<kAxesAtOnce, false>(span, moments);
          span.offsets += kAxesAtOnce, moments += kAxesAtOnce * channels;
        }
        WithConstant<kAxesAtOnce + 1>(left + 1, [&](auto orders) FLEXOPS_INLINE_LAMBDA {
          SumChannels<orders - 1, true>(span, moments);
        });
      });
    }
    batch.chunk_count = batch.term_count = 0;
  }

  // Writes the moments of kAxes axes, and after them the plain sum if kWithSum.
  template <int kAxes, bool kWithSum>
  HWY_INLINE void SumChannels(Span span, A* moments) const {
    const int64_t channels = terms_.channels, whole = channels & -kLanes<A>;
    const auto sum = [&](auto width, int64_t channel, auto partial) FLEXOPS_INLINE_LAMBDA {
      SumBlock<kAxes, kWithSum, width, partial>(span, channel, moments + channel);
    };
    // The partial vector goes first: the others overwrite what it spills into the next moment.
    if (whole < channels) sum(Constant<1>(), whole, std::true_type());
    int64_t channel = 0;
    for (; channel + kVectorsAtOnce * kLanes<A> <= whole; channel += kVectorsAtOnce * kLanes<A>) {
      sum(Constant<kVectorsAtOnce>(), channel, std::false_type());
    }
    if (channel == whole) return;
    WithConstant<kVectorsAtOnce - 1>(
        (whole - channel) / kLanes<A>,
        [&](auto width) FLEXOPS_INLINE_LAMBDA { sum(width, channel, std::false_type()); });
  }

  template <int kAxes, bool kWithSum, int kVectors, bool kPartial>
  HWY_INLINE void SumBlock(Span span, int64_t channel, A* moments) const {
    constexpr int kOrders = kAxes + kWithSum;
    const Tag<A> d;
    Vec<A> sums[kOrders][kVectors];
    FLEXOPS_UNROLL
    for (auto& row : sums) {
      FLEXOPS_UNROLL
      for (auto& sum : row) sum = hn::Zero(d);
    }
    for (int term = 0; term < span.terms; ++term, span.offsets += span.offset_stride) {
      Vec<A> values[kVectors];
      FLEXOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const T* const from = span.sources[term] + channel + v * kLanes<A>;
        values[v] = LoadWide(from, kPartial ? features_end_ - from : kLanes<A>);
        if constexpr (kWithSum) sums[kAxes][v] = hn::Add(sums[kAxes][v], values[v]);
      }
      FLEXOPS_UNROLL
      for (int axis = 0; axis < kAxes; ++axis) {
        const auto factor = hn::Set(d, span.offsets[axis]);
        FLEXOPS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[axis][v] = hn::MulAdd(factor, values[v], sums[axis][v]);
        }
      }
    }
    const int64_t channels = terms_.channels;
    FLEXOPS_UNROLL
    for (int order = 0; order < kOrders; ++order) {
      FLEXOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        hn::StoreU(sums[order][v], d, moments + order * channels + v * kLanes<A>);
      }
    }
  }

  Terms<T> terms_;
  RowOrder order_;
  const T* features_end_;
  int64_t orders_, stride_;
  PerWorker<A> tiles_, offsets_;
  PerWorker<int32_t> upcoming_;  // the next tile's lists, unless they lie together
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_FLEX_CONV_MOMENTS_SIMD_H_
