// Transposes tile by tile, and within a tile in square blocks that fit the registers.
#include "cc/kernels/common/simd.h"
#include "cc/kernels/permute/permute.h"

FLEXOPS_SIMD_BEGIN
namespace {

constexpr int64_t kTileSide = 64, kTileValues = kTileSide * kTileSide;
constexpr int64_t kMinTaskBytes = 1 << 17;

template <typename T>
using BlockTag = hn::CappedTag<T, 16>;

template <typename T>
struct Tile {
  const T* from;
  T* to;
  int64_t rows, columns;           // as in the input
  int64_t from_stride, to_stride;  // between its rows, and between its columns in the output
};

// Interleaving the upper half of the rows with the lower, log2(side) times, transposes them.
template <typename D, int kSide>
HWY_INLINE void TransposeVectors(D d, hn::Vec<D> (&vectors)[kSide]) {
  FLEXOPS_UNROLL
  for (int round = 1; round < kSide; round *= 2) {
    hn::Vec<D> mixed[kSide];
    FLEXOPS_UNROLL
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(d, vectors[i], vectors[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(d, vectors[i], vectors[i + kSide / 2]);
    }
    FLEXOPS_UNROLL
    for (int i = 0; i < kSide; ++i) vectors[i] = mixed[i];
  }
}

// Reads and writes whole vectors, even where the block has fewer rows or columns.
template <typename T>
HWY_INLINE void TransposeBlock(const Tile<T>& block) {
  const BlockTag<T> d;
  constexpr int kSide = hn::MaxLanes(d);
  hn::Vec<BlockTag<T>> vectors[kSide];
  FLEXOPS_UNROLL
  for (int i = 0; i < kSide; ++i) {
    vectors[i] = i < block.rows ? hn::LoadU(d, block.from + i * block.from_stride) : hn::Zero(d);
  }
  TransposeVectors(d, vectors);
  FLEXOPS_UNROLL
  for (int i = 0; i < kSide; ++i) {
    if (i < block.columns) hn::StoreU(vectors[i], d, block.to + i * block.to_stride);
  }
}

template <int kCount, typename T>
HWY_INLINE void PrefetchLines(const T* first, int64_t stride) {
  constexpr int kIntoL2 = 2;  // with a stride of a power of two, they would share one set of L1
  FLEXOPS_UNROLL
  for (int i = 0; i < kCount; ++i) __builtin_prefetch(first + i * stride, 0, kIntoL2);
}

template <typename T>
void TransposeSingly(const Tile<T> tile) {
  for (int64_t column = 0; column < tile.columns; ++column) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      tile.to[column * tile.to_stride + row] = tile.from[row * tile.from_stride + column];
    }
  }
}

// Partial loads and stores are slow, so none is made. A short side's surplus is read from the
// rest of the input, and written where the tile's later columns will cover it.
template <typename T>
void TransposeTile(const Tile<T> tile, const T* input_end) {
  constexpr int64_t kSide = hn::MaxLanes(BlockTag<T>());
  constexpr int64_t kLine = 64 / sizeof(T);
  const bool scattered = std::min(tile.rows, tile.columns) > kLine;  // the hardware loses track
  const int64_t height = std::min(kSide, tile.rows);
  int64_t done = tile.columns;
  if (height < kSide) done = tile.to_stride == height ? done - (kSide - 1) / height : 0;
  const int64_t readable = input_end - (tile.from + (tile.rows - 1) * tile.from_stride);
  done = std::clamp<int64_t>(done, 0, readable / kSide * kSide);
  for (int64_t column = 0; column < done; column += kSide) {
    for (int64_t next = 0; next < tile.rows; next += kSide) {
      const int64_t row = std::min(next, tile.rows - height);  // the last block steps back
      const T* const from = tile.from + row * tile.from_stride + column;
      T* const to = tile.to + column * tile.to_stride + row;
      if (scattered && column % kLine == 0) PrefetchLines<kSide>(from + kLine, tile.from_stride);
      if (scattered && next % kLine == 0) {
        PrefetchLines<kSide>(to + kSide * tile.to_stride, tile.to_stride);
      }
      TransposeBlock<T>({from, to, height, done - column, tile.from_stride, tile.to_stride});
    }
  }
  if (done == tile.columns) return;
  TransposeSingly<T>({tile.from + done, tile.to + done * tile.to_stride, tile.rows,
                      tile.columns - done, tile.from_stride, tile.to_stride});
}

template <typename T>
void CopyRuns(const Tile<T> tile, int64_t run) {
  constexpr int kMaxInlinedRun = 4;  // too short to repay a call of memcpy
  const auto copy = [&](auto length) FLEXOPS_INLINE_LAMBDA {
    for (int64_t column = 0; column < tile.columns; ++column) {
      for (int64_t row = 0; row < tile.rows; ++row) {
        std::memcpy(tile.to + column * tile.to_stride + row * length,
                    tile.from + row * tile.from_stride + column * length, length * sizeof(T));
      }
    }
  };
  if (run > kMaxInlinedRun) return copy(run);
  WithConstant<kMaxInlinedRun>(run, copy);
}

// The number of pieces into which an axis is cut, of which the last takes the remainder: a sliver
// of its own would be too thin for a block.
int64_t Pieces(int64_t size, int64_t piece) { return std::max<int64_t>(1, size / piece); }

template <typename T>
Status Reorder(const Cpu& cpu, const PermuteArgs<T>& args) {
  if (IsEmpty(args.permutation)) return {};
  const Transposes plan(args.permutation);
  const int64_t rows = plan.rows.size, columns = plan.columns.size;
  const int64_t values = plan.matrices() * rows * columns * plan.run;
  // In long stretches, so that threads seldom fault in the same huge page.
  const int64_t tasks =
      std::min<int64_t>(CeilDiv(values * sizeof(T), kMinTaskBytes), 8 * cpu.workers());
  if (plan.run == values) {
    cpu.ParallelRanges(values, CeilDiv(values, tasks), [&](int64_t begin, int64_t end, int) {
      std::memcpy(args.output + begin, args.input + begin, (end - begin) * sizeof(T));
    });
    return {};
  }
  const int64_t entries = CeilDiv(kTileValues, plan.run);
  const int64_t height =
      std::min({rows, entries, std::max(kTileSide, RoundUp(entries / columns, kTileSide))});
  const int64_t width = plan.run > 1 ? entries / height : RoundUp(entries / height, kTileSide);
  const int64_t down = Pieces(rows, height), across = Pieces(columns, width);
  const int64_t tiles = plan.matrices() * across * down;
  cpu.ParallelRanges(tiles, CeilDiv(tiles, tasks), [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t y = i % down, x = i / down % across;
      const auto [from, to] = plan.At(i / down / across, y * height, x * width);
      const Tile<T> tile = {args.input + from,
                            args.output + to,
                            y + 1 < down ? height : rows - y * height,
                            x + 1 < across ? width : columns - x * width,
                            plan.rows.from,
                            plan.columns.to};
      plan.run == 1 ? TransposeTile(tile, args.input + values) : CopyRuns(tile, plan.run);
    }
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_WIDTH_FUNCTORS(Permute, ThisCpu, HWY_NAMESPACE::Reorder)
}  // namespace flexops
