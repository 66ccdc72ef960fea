// A warp sums one chunk of rows, in up to 32 columns. The sums that chunks hand on are themselves
// a cumulative sum, over the chunks' totals, which the same kernels take one level up.
#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/splits.cuh"
#include "cc/kernels/cumsum/cumsum.h"

namespace flexops {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp;
constexpr int kSteps = 32;  // of a warp through its chunk
constexpr int kBatch = 4;   // of steps whose loads are in flight together

// Positions count a level's rows in the order of summing.
struct Level {
  constexpr int step_rows() const { return kWarp >> width_log2; }
  constexpr int chunk_rows() const { return kSteps * step_rows(); }
  constexpr int64_t chunks() const { return CeilDiv(rows, chunk_rows()); }
  constexpr int64_t strips() const { return CeilDiv(columns, 1 << width_log2); }

  // Totals are stored in the order of summing, so only the input can be reversed.
  FLEXOPS_DEVICE int64_t Offset(int64_t position, int64_t column) const {
    return (reverse && scale_log2 == 0 ? rows - 1 - position : position) * columns + column;
  }

  struct Span {
    int64_t first;  // the position where the sum starts
    int64_t stop;   // positions before this have the same `first`
  };

  // For the segment in which a position ends.
  FLEXOPS_DEVICE Span SpanAt(int64_t position) const {
    const int64_t all = segments.rows(), last = Min((position + 1) << scale_log2, all) - 1;
    const Segments::Segment segment = segments.Around(reverse ? all - 1 - last : last);
    return {(reverse ? all - segment.end : segment.begin) >> scale_log2,
            (reverse ? all - segment.begin : segment.end) >> scale_log2};
  }

  Segments segments;  // of the input, with the splits on the device
  int64_t rows, columns;
  int scale_log2;  // a row here stands for this many of the input
  int width_log2;  // a warp spans this many columns, and with its other lanes further rows
  bool exclusive, reverse;
};

struct Lane {
  int64_t chunk, column;
  int row;  // within a step
};

template <typename Visit>
FLEXOPS_DEVICE void ForEachChunk(const Level& level, Visit visit) {
  const int lane = threadIdx.x % kWarp, column = lane & ((1 << level.width_log2) - 1);
  const int64_t strips = level.strips(), tiles = level.chunks() * strips;
  for (int64_t tile = int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarp; tile < tiles;
       tile += int64_t{gridDim.x} * kWarps) {
    visit(Lane{tile / strips, (tile % strips << level.width_log2) + column,
               lane >> level.width_log2});
  }
}

// What each chunk adds to the sum that is under way at its end.
template <typename T, typename A>
__global__ void __launch_bounds__(kThreads, 2)
    ChunkTotalsKernel(const __grid_constant__ Level level, const T* values, A* totals) {
  ForEachChunk(level, [&](const Lane& lane) {
    const int64_t begin = lane.chunk * level.chunk_rows();
    const int64_t end = Min(begin + level.chunk_rows(), level.rows);
    const int64_t first = Max(begin, level.SpanAt(end - 1).first);
    const bool active = lane.column < level.columns;
    A total = 0;
#pragma unroll kBatch
    for (int64_t at = first + lane.row; active && at < end; at += level.step_rows()) {
      total += Widen(values[level.Offset(at, lane.column)]);
    }
    for (int lanes = 1 << level.width_log2; lanes < kWarp; lanes *= 2) {
      total += __shfl_xor_sync(kWholeWarp, total, lanes);
    }
    if (active && lane.row == 0) totals[lane.chunk * level.columns + lane.column] = total;
  });
}

// One step: adds the rows in earlier lanes, of which `reach` are in this lane's segment. Returns
// the result to store, and leaves the last row's inclusive sum in `carry`.
template <typename A>
FLEXOPS_DEVICE A SumStep(const Level& level, int row, int64_t reach, A term, A& carry) {
  const int width = 1 << level.width_log2;
  const A start = reach > row ? carry : A{0};
  if (width == kWarp) {
    carry = start + term;
    return level.exclusive ? start : carry;
  }
  const int within = Min<int64_t>(reach, row);
  for (int rows = 1; rows < level.step_rows(); rows *= 2) {
    const A earlier = __shfl_up_sync(kWholeWarp, term, rows * width);
    if (rows <= within) term += earlier;
  }
  carry = __shfl_sync(kWholeWarp, start + term, kWarp - width + (threadIdx.x & (width - 1)));
  if (!level.exclusive) return start + term;
  const A earlier = __shfl_up_sync(kWholeWarp, term, width);
  return within > 0 ? start + earlier : start;
}

// `carries` has the sums with which the chunks end, or is null if no segment crosses chunks.
template <typename T, typename A>
__global__ void __launch_bounds__(kThreads, 2)
    ChunkSumsKernel(const __grid_constant__ Level level, const T* values, const A* carries,
                    T* sums) {
  ForEachChunk(level, [&](const Lane& lane) {
    const int64_t begin = lane.chunk * level.chunk_rows();
    const int64_t end = Min(begin + level.chunk_rows(), level.rows);
    const bool active = lane.column < level.columns;
    A carry = 0;
    if (active && carries != nullptr && lane.chunk > 0) {
      carry = carries[(lane.chunk - 1) * level.columns + lane.column];
    }
    Level::Span span = {begin, begin};
    for (int64_t batch = begin; batch < end; batch += kBatch * level.step_rows()) {
      T terms[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int64_t at = batch + i * level.step_rows() + lane.row;
        terms[i] = active && at < end ? values[level.Offset(at, lane.column)] : T{};
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int64_t at = batch + i * level.step_rows() + lane.row;
        if (at < end && at >= span.stop) span = level.SpanAt(at);
        const A sum = SumStep<A>(level, lane.row, at - span.first, Widen(terms[i]), carry);
        if (active && at < end) sums[level.Offset(at, lane.column)] = Narrow<T>(sum);
      }
    }
  });
}

template <typename T, typename A = RunningSum<T>>
Status SumLevel(const Gpu& gpu, const Level& level, const T* values, T* sums) {
  const Grid grid = {CeilDiv(level.chunks() * level.strips(), kWarps), kThreads};
  A* carries = nullptr;
  const int64_t input_rows = int64_t{level.chunk_rows()} << level.scale_log2;  // in a chunk
  if (level.chunks() > 1 && input_rows % level.segments.length != 0) {
    carries = gpu.Allocate<A>(level.chunks(), level.columns);
    FLEXOPS_RETURN_IF_ERROR(Launch(gpu, ChunkTotalsKernel<T, A>, grid, level, values, carries));
    Level above = level;
    above.rows = level.chunks();
    above.scale_log2 = __builtin_ctzll(input_rows);
    above.exclusive = false;
    // In place: a value is read and written by the same thread.
    FLEXOPS_RETURN_IF_ERROR(SumLevel<A>(gpu, above, carries, carries));
  }
  return Launch(gpu, ChunkSumsKernel<T, A>, grid, level, values, carries, sums);
}

template <typename T>
Status Sum(const Gpu& gpu, const CumsumArgs<T>& args) {
  Segments segments = args.segments;
  if (segments.rows() == 0 || args.columns == 0) return {};
  if (segments.splits != nullptr) {
    FLEXOPS_RETURN_IF_ERROR(
        UploadSplits(gpu, args.segments.splits, segments.count + 1, &segments.splits));
  }
  int width_log2 = 0;
  while (1 << width_log2 < Min<int64_t>(args.columns, kWarp)) ++width_log2;
  return SumLevel(
      gpu, {segments, segments.rows(), args.columns, 0, width_log2, args.exclusive, args.reverse},
      args.values, args.sums);
}

}  // namespace

FLEXOPS_DEFINE_CUMSUM_FUNCTORS(Gpu, Sum)

}  // namespace flexops
