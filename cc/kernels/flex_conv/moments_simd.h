// Sums the moments of a tile of rows, which a matrix product then reads from the cache.
#ifndef CC_KERNELS_FLEX_CONV_MOMENTS_SIMD_H_
#define CC_KERNELS_FLEX_CONV_MOMENTS_SIMD_H_

#include "cc/kernels/common/matmul_parts_simd.h"
#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/flex_conv.h"

FLEXOPS_SIMD_BEGIN

// Whole tiles, and enough of them to outweigh handing out the task.
template <typename T>
int64_t TileRowsPerTask(const Terms<T>& terms) {
  return RoundUp(RowsPerTask(terms.lists, terms.channels), kTileRows);
}

template <typename T>
class MomentTiles {
 public:
  using A = Accumulator<T>;

  struct Tile {
    A* moments;  // [kTileRows, stride]; rows past the last are 0
    int64_t counts[kTileRows];
  };

  // Sums the last `orders` of: a moment for each axis, and then the plain sum. `tasks` is the
  // size of the ParallelFor that will call ForEach.
  MomentTiles(const Cpu& cpu, const Terms<T>& terms, int64_t orders, int64_t tasks)
      : terms_(terms),
        features_end_(terms.features + terms.lists.batch * terms.lists.sources * terms.channels),
        orders_(orders),
        // The padding takes what whole vectors and blocks overrun, and an odd number of
        // cache lines keeps the rows out of each other's cache sets.
        stride_((CeilDiv(depth() + std::max(kLanes<A>, kBlockRows), kLine) | 1) * kLine),
        tiles_(cpu.AllocatePerWorker<A>(tasks, (kTileRows + 1) * stride_)),
        factors_(cpu.AllocatePerWorker<A>(tasks, kChunk * (terms.dims + 1))) {
    std::fill_n(tiles_.data, std::min<int64_t>(tasks, cpu.workers()) * tiles_.stride, A{0});
  }

  int64_t depth() const { return orders_ * terms_.channels; }
  int64_t stride() const { return stride_; }

  // Calls use(first row, rows, tile) for each tile of the rows [begin, end).
  template <typename Use>
  HWY_INLINE void ForEach(int64_t begin, int64_t end, int worker, Use&& use) const {
    Tile tile;
    tile.moments = tiles_[worker];
    for (int64_t first = begin; first < end; first += kTileRows) {
      const int rows = std::min<int64_t>(kTileRows, end - first);
      if (terms_.source_positions.is_double) {
        SumForAnyDims<double>(first, rows, worker, tile);
      } else {
        SumForAnyDims<float>(first, rows, worker, tile);
      }
      std::fill(tile.moments + rows * stride_, tile.moments + RoundUp(rows, kBlockRows) * stride_,
                A{0});
      use(first, rows, tile);
    }
  }

 private:
  static constexpr int kLine = 64 / sizeof(A);
  // Longer lists are summed in chunks, which also bounds the rounding error.
  static constexpr int kChunk = 128;
  static constexpr int kOrdersAtOnce = 4;
  static constexpr int kVectorsAtOnce = kRegisters / 8;

  template <typename P>
  HWY_INLINE void SumForAnyDims(int64_t first, int rows, int worker, Tile& tile) const {
    if (terms_.dims == 3) return Sum<P, 3>(first, rows, worker, tile);
    Sum<P, 0>(first, rows, worker, tile);
  }

  template <typename P, int kDims>
  HWY_NOINLINE void Sum(int64_t first, int rows, int worker, Tile& tile) const {
    const Lists lists = terms_.lists;
    const int64_t dims = kDims ? kDims : terms_.dims, channels = terms_.channels;
    A* const factors = factors_[worker];
    A* const chunk_moments = tile.moments + kTileRows * stride_;
    const auto sum_rows = [&](int64_t cloud, int64_t begin, int64_t end) FLEXOPS_INLINE_LAMBDA {
      const T* const features = terms_.features + cloud * lists.sources * channels;
      const P* const positions =
          terms_.source_positions.template As<P>() + cloud * lists.sources * dims;
      const RowPrefetcher<T> prefetch_features(lists, cloud, features, channels);
      const RowPrefetcher<P> prefetch_positions(lists, cloud, positions, dims);
      for (int64_t row = begin; row < end; ++row) {
        const P* const centre = terms_.row_positions.template As<P>() + row * dims;
        A* const moments = tile.moments + (row - first) * stride_;
        const int64_t start = lists.Begin(cloud, row), stop = lists.End(cloud, row);
        int64_t total = 0, i = start;
        do {
          const int length = std::min<int64_t>(stop - i, kChunk);
          prefetch_positions.Ahead(i, i + length);
          prefetch_features.Ahead(i, i + length);
          const T* sources[kChunk];
          const int count = FindTerms<P, kDims>(lists.indices + i, length, features, positions,
                                                centre, sources, factors);
          SumChunk(sources, factors + dims + 1 - orders_, dims + 1, count,
                   i == start ? moments : chunk_moments);
          if (i != start) AddTo(chunk_moments, depth(), moments);
          total += count;
          i += length;
        } while (i < stop);
        tile.counts[row - first] = total;
      }
    };
    ForEachCloud(lists, first, first + rows, sum_rows);
  }

  // Writes each term's features and its factors (the offset, then 1), and returns their number.
  template <typename P, int kDims>
  HWY_NOINLINE int FindTerms(const int32_t* list, int length, const T* features, const P* positions,
                             const P* centre, const T** sources, A* factors) const {
    const int64_t dims = kDims ? kDims : terms_.dims, channels = terms_.channels;
    int count = 0;
    if constexpr (kDims == 3 && std::is_same_v<P, float> && std::is_same_v<A, float>) {
      // The usual case, one vector for each term, on the bet that all points are finite.
      const hn::Full128<float> d;
      const auto is_axis = hn::FirstN(d, 3);
      const auto origin = hn::LoadN(d, centre, 3), one = hn::Set(d, 1);
      const int64_t coordinates = terms_.lists.sources * 3;
      auto not_finite = hn::Zero(d);
      for (int i = 0; i < length; ++i) {
        const int64_t source = list[i];
        if (source < 0) continue;
        const auto point = LoadSome(d, positions + source * 3, coordinates - source * 3);
        const auto factor = hn::IfThenElse(is_axis, hn::Sub(point, origin), one);
        not_finite = hn::Or(not_finite, hn::Sub(factor, factor));
        hn::Store(factor, d, factors + 4 * count);
        sources[count++] = features + source * channels;
      }
      if (HWY_LIKELY(hn::AllFalse(d, hn::IsNaN(not_finite)))) return count;
      count = 0;
    }
    for (int i = 0; i < length; ++i) {
      const int64_t source = list[i];
      if (source < 0) continue;
      A* const factor = factors + count * (dims + 1);
      P zero_if_finite = 0;
#pragma GCC unroll 3
      for (int64_t axis = 0; axis < dims; ++axis) {
        const P offset = positions[source * dims + axis] - centre[axis];
        zero_if_finite += offset - offset;
        factor[axis] = offset;
      }
      factor[dims] = 1;
      if (HWY_LIKELY(zero_if_finite == zero_if_finite)) {
        sources[count++] = features + source * channels;
      }
    }
    return count;
  }

  HWY_NOINLINE void SumChunk(const T* const* sources, const A* factors, int64_t factor_stride,
                             int count, A* moments) const {
    const int64_t channels = terms_.channels, whole = channels / kLanes<A> * kLanes<A>;
    for (int64_t order = 0; order < orders_; order += kOrdersAtOnce) {
      const int orders = std::min<int64_t>(orders_ - order, kOrdersAtOnce);
      WithConstant<kOrdersAtOnce>(orders, [&](auto height) FLEXOPS_INLINE_LAMBDA {
        const auto sum = [&](auto width, int64_t channel, auto partial) FLEXOPS_INLINE_LAMBDA {
          SumBlock<height, width, partial>(sources, channel, factors + order, factor_stride, count,
                                           moments + order * channels + channel);
        };
        // The partial vector goes first: the others overwrite what it spills into the next moment.
        if (whole < channels) sum(Constant<1>(), whole, std::true_type());
        for (int64_t channel = 0; channel < whole; channel += kVectorsAtOnce * kLanes<A>) {
          WithConstant<kVectorsAtOnce>(
              std::min<int64_t>((whole - channel) / kLanes<A>, kVectorsAtOnce),
              [&](auto width) FLEXOPS_INLINE_LAMBDA { sum(width, channel, std::false_type()); });
        }
      });
    }
  }

  template <int kOrders, int kVectors, bool kPartial>
  HWY_INLINE void SumBlock(const T* const* sources, int64_t channel, const A* factors,
                           int64_t factor_stride, int count, A* moments) const {
    const Tag<A> d;
    Vec<A> sums[kOrders][kVectors];
    FLEXOPS_UNROLL
    for (auto& row : sums) {
      FLEXOPS_UNROLL
      for (auto& sum : row) sum = hn::Zero(d);
    }
    for (int term = 0; term < count; ++term, factors += factor_stride) {
      Vec<A> values[kVectors];
      FLEXOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const T* const from = sources[term] + channel + v * kLanes<A>;
        values[v] = LoadWide(from, kPartial ? features_end_ - from : kLanes<A>);
      }
      FLEXOPS_UNROLL
      for (int order = 0; order < kOrders; ++order) {
        const auto factor = hn::Set(d, factors[order]);
        FLEXOPS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[order][v] = hn::MulAdd(factor, values[v], sums[order][v]);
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
  const T* features_end_;
  int64_t orders_, stride_;
  PerWorker<A> tiles_, factors_;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_FLEX_CONV_MOMENTS_SIMD_H_
