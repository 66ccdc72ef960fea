// Sums the moments of a tile of rows, which a matrix product then reads from the cache.
#ifndef CC_KERNELS_FLEX_CONV_MOMENTS_SIMD_H_
#define CC_KERNELS_FLEX_CONV_MOMENTS_SIMD_H_

#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/flex_conv.h"

FLEXOPS_SIMD_BEGIN

constexpr int kTileRows = 8 * kBlockRows;

template <typename T>
class MomentTiles {
 public:
  using A = Accumulator<T>;

  struct Tile {
    A* moments;  // [kTileRows, stride]; rows past the last are 0
    int64_t counts[kTileRows];
  };

  // Sums the first `orders` moments, for a ParallelFor of `tasks` tasks.
  MomentTiles(const Cpu& cpu, const Terms<T>& terms, int64_t orders, int64_t tasks)
      : terms_(terms),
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
  static constexpr int kPrefetchAhead = 32;  // list entries
  static constexpr int kPrefetchBytes = 256;

  template <typename P>
  HWY_INLINE void SumForAnyDims(int64_t first, int rows, int worker, Tile& tile) const {
    if (terms_.dims == 3) return Sum<P, 3>(first, rows, worker, tile);
    Sum<P, 0>(first, rows, worker, tile);
  }

  template <typename P, int kDims>
  HWY_NOINLINE void Sum(int64_t first, int rows, int worker, Tile& tile) const {
    const Lists lists = terms_.lists;
    const int64_t dims = kDims ? kDims : terms_.dims, channels = terms_.channels;
    const int64_t prefetched = std::min<int64_t>(channels * sizeof(T), kPrefetchBytes);
    A* const factors = factors_[worker];  // [terms, 1 + dims]: 1, then the offset
    A* const chunk_moments = tile.moments + kTileRows * stride_;
    ForEachCloud(lists, first, first + rows, [&](int64_t cloud, int64_t begin, int64_t end) {
      const T* const features = terms_.features + cloud * lists.sources * channels;
      const P* const positions =
          terms_.source_positions.template As<P>() + cloud * lists.sources * dims;
      const int64_t last_entry = lists.Begin(cloud, (cloud + 1) * lists.rows) - 1;
      for (int64_t row = begin; row < end; ++row) {
        const P* const centre = terms_.row_positions.template As<P>() + row * dims;
        A* const moments = tile.moments + (row - first) * stride_;
        const int64_t start = lists.Begin(cloud, row), stop = lists.End(cloud, row);
        int64_t total = 0, i = start;
        do {
          const bool first_chunk = i == start;
          const T* sources[kChunk];
          int count = 0;
          for (const int64_t chunk_stop = std::min(stop, i + kChunk); i < chunk_stop; ++i) {
            const int64_t ahead = lists.indices[std::min(i + kPrefetchAhead, last_entry)];
            const int64_t source = lists.indices[i];
            if (ahead >= 0) {
              hwy::Prefetch(positions + ahead * dims);
              PrefetchBytes(features + ahead * channels, prefetched);
            }
            if (source < 0) continue;
            A* const factor = factors + count * (dims + 1);
            factor[0] = 1;
            P zero_if_finite = 0;
#pragma GCC unroll 3
            for (int64_t axis = 0; axis < dims; ++axis) {
              const P offset = positions[source * dims + axis] - centre[axis];
              zero_if_finite += offset - offset;
              factor[1 + axis] = offset;
            }
            if (HWY_UNLIKELY(zero_if_finite != zero_if_finite)) continue;
            sources[count++] = features + source * channels;
          }
          SumChunk(sources, factors, dims + 1, count, first_chunk ? moments : chunk_moments);
          if (!first_chunk) AddTo(chunk_moments, depth(), moments);
          total += count;
        } while (i < stop);
        tile.counts[row - first] = total;
      }
    });
  }

  HWY_INLINE void SumChunk(const T* const* sources, const A* factors, int64_t factor_stride,
                           int count, A* moments) const {
    const int64_t channels = terms_.channels, whole = channels / kLanes<A> * kLanes<A>;
    for (int64_t order = 0; order < orders_; order += kOrdersAtOnce) {
      const int orders = std::min<int64_t>(orders_ - order, kOrdersAtOnce);
      WithConstant<kOrdersAtOnce>(orders, [&](auto height) FLEXOPS_INLINE_LAMBDA {
        const auto sum = [&](auto width, int64_t channel, int64_t valid) FLEXOPS_INLINE_LAMBDA {
          SumBlock<height, width>(sources, channel, valid, factors + order, factor_stride, count,
                                  moments + order * channels + channel);
        };
        // The partial vector goes first: the others overwrite what it spills into the next moment.
        if (whole < channels) sum(Constant<1>(), whole, channels - whole);
        for (int64_t channel = 0; channel < whole; channel += kVectorsAtOnce * kLanes<A>) {
          WithConstant<kVectorsAtOnce>(
              std::min<int64_t>((whole - channel) / kLanes<A>, kVectorsAtOnce),
              [&](auto width) FLEXOPS_INLINE_LAMBDA { sum(width, channel, kLanes<A>); });
        }
      });
    }
  }

  template <int kOrders, int kVectors>
  HWY_INLINE void SumBlock(const T* const* sources, int64_t channel, int64_t valid_lanes,
                           const A* factors, int64_t factor_stride, int count, A* moments) const {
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
        values[v] = LoadWide(sources[term] + channel + v * kLanes<A>, valid_lanes);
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
  int64_t orders_, stride_;
  PerWorker<A> tiles_, factors_;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_FLEX_CONV_MOMENTS_SIMD_H_
