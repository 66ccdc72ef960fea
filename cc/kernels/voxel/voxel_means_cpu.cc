#include "cc/kernels/common/simd.h"
#include "cc/kernels/voxel/voxel.h"

FLEXOPS_SIMD_BEGIN
namespace {

// Sums are kept in groups of four channels: a position and its count fill one.
using Doubles = hn::CappedTag<double, 4>;
constexpr int kDoubles = hn::MaxLanes(Doubles());

template <typename T>
HWY_INLINE hn::Vec<Doubles> LoadDoubles(const T* values, int64_t count) {
  if constexpr (std::is_same_v<T, double>) {
    return LoadSome(Doubles(), values, count);
  } else if constexpr (std::is_same_v<T, float>) {
    return hn::PromoteTo(Doubles(), LoadSome(hn::Rebind<float, Doubles>(), values, count));
  } else {
    return hn::PromoteTo(Doubles(),
                         hn::ResizeBitCast(hn::Rebind<float, Doubles>(), LoadWide(values, count)));
  }
}

template <typename T>
HWY_INLINE void StoreDoubles(hn::Vec<Doubles> vector, T* values, int64_t count) {
  const hn::Rebind<float, Doubles> floats;
  if constexpr (std::is_same_v<T, double>) {
    StoreSome(vector, Doubles(), values, count);
  } else if constexpr (std::is_same_v<T, float>) {
    StoreSome(hn::DemoteTo(floats, vector), floats, values, count);
  } else {
    StoreNarrow(hn::ZeroExtendResizeBitCast(Tag<float>(), floats, hn::DemoteTo(floats, vector)),
                values, std::min<int64_t>(count, kDoubles));
  }
}

// The points that have a voxel, by blocks of 2^bits voxels, and in their order within a block.
struct Blocks {
  int bits;
  int64_t count;
  int32_t* points;
  int32_t* starts;  // [count + 1]
};

// A counting sort. Neighbouring points mostly share a block, and would wait for one another's
// counter, so a task takes turns among several parts with counters of their own.
Blocks SortIntoBlocks(const Cpu& cpu, const Lists& voxels, int bits) {
  constexpr int64_t kPartsPerTask = 4, kPointsPerTask = 1 << 15;
  const int64_t blocks = CeilDiv(voxels.sources, int64_t{1} << bits), points = voxels.rows;
  const int64_t tasks =
      std::min<int64_t>(1 + points / std::max(kPointsPerTask, 8 * blocks), cpu.workers());
  const int64_t parts = tasks * kPartsPerTask, length = points / parts;
  const int64_t stride = RoundUp(1 + blocks, 16);  // the first counts -1
  int32_t* const cursors = cpu.Allocate<int32_t>(parts, stride) + 1;
  const auto for_each_point = [&](auto visit) {
    cpu.ParallelFor(tasks, [=, voxel = voxels.indices](int64_t task, int) {
      const int64_t first = task * kPartsPerTask * length, step = length, row = stride;
      int32_t* const own = cursors + task * kPartsPerTask * stride;
      const int shift = bits;
      const auto at = [&](int part, int64_t i) FLEXOPS_INLINE_LAMBDA {
        visit(own[part * row + (voxel[i] >> shift)], i);
      };
      for (int64_t i = first; i < first + step; ++i) {
        FLEXOPS_UNROLL
        for (int part = 0; part < kPartsPerTask; ++part) at(part, i + part * step);
      }
      if (task + 1 < tasks) return;
      for (int64_t i = parts * length; i < points; ++i) at(kPartsPerTask - 1, i);
    });
  };

  std::fill_n(cursors - 1, parts * stride, 0);
  for_each_point([](int32_t& count, int64_t) { ++count; });
  const Blocks sorted = {bits, blocks, cpu.Allocate<int32_t>(points),
                         cpu.Allocate<int32_t>(blocks + 2) + 1};
  for (int64_t block = -1, total = 0; block < blocks; ++block) {
    for (int64_t part = 0; part < parts; ++part) {
      total += std::exchange(cursors[part * stride + block], total);
    }
    sorted.starts[block + 1] = total;
  }
  for_each_point([to = sorted.points](int32_t& cursor, int64_t i) { to[cursor++] = i; });
  return sorted;
}

// A row of `sums` has the count in the first lane after the channels. kNarrow says that it is one
// vector.
template <bool kNarrow, typename T>
void AverageBlock(const VoxelMeansArgs<T> args, const Blocks blocks, int64_t block, double* sums) {
  constexpr int kAhead = 24, kMaxPrefetched = 256 / sizeof(T);
  const Doubles d;
  const int64_t channels = args.channels, values = args.voxels.rows * channels;
  const int64_t whole = kNarrow ? 0 : channels / kDoubles * kDoubles, stride = whole + kDoubles;
  const int64_t first = block << blocks.bits;
  const int64_t size = std::min(args.voxels.sources - first, int64_t{1} << blocks.bits);
  const auto is_channel = hn::FirstN(d, channels - whole);
  std::fill_n(sums, size * stride, 0);
  for (int64_t i = blocks.starts[block], end = blocks.starts[block + 1]; i < end; ++i) {
    const int64_t point = blocks.points[i];
    const int64_t later = blocks.points[std::min(i + kAhead, args.voxels.rows - 1)];
    hwy::Prefetch(args.voxels.indices + later);
    for (int c = 0; c < std::min<int64_t>(stride, kMaxPrefetched); c += 64 / sizeof(T)) {
      hwy::Prefetch(args.values + later * channels + c);
    }
    double* const sum = sums + (args.voxels.indices[point] - first) * stride;
    const auto add = [&](int64_t c, hn::Vec<Doubles> terms) FLEXOPS_INLINE_LAMBDA {
      hn::Store(hn::Add(hn::Load(d, sum + c), terms), d, sum + c);
    };
    const int64_t at = point * channels;
    for (int64_t c = 0; c < whole; c += kDoubles) {
      add(c, LoadDoubles(args.values + at + c, values - at - c));
    }
    const auto last = LoadDoubles(args.values + at + whole, values - at - whole);
    add(whole, hn::IfThenElse(is_channel, last, hn::Set(d, 1)));
  }
  for (int64_t voxel = 0; voxel < size; ++voxel) {
    const double* const sum = sums + voxel * stride;
    args.counts[first + voxel] = sum[channels];
    const auto count = hn::Max(hn::Set(d, sum[channels]), hn::Set(d, 1));
    for (int64_t c = 0; c < channels; c += kDoubles) {
      // What spills into the next row is overwritten.
      StoreDoubles(hn::Div(hn::Load(d, sum + c), count),
                   args.means + (first + voxel) * channels + c, (size - voxel) * channels - c);
    }
  }
}

// A block's sums fit the cache. A voxel's points are added in their order, whatever the blocks are.
template <typename T>
Status AverageVoxels(const Cpu& cpu, const VoxelMeansArgs<T>& args) {
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.voxels));
  if (args.voxels.sources == 0) return {};
  constexpr int64_t kSumsPerBlock = 1 << 14, kPointsPerBlock = 1 << 13;
  const int64_t stride = RoundUp(args.channels + 1, kDoubles);
  const int64_t tasks =
      std::min<int64_t>(1 + args.voxels.rows / kPointsPerBlock, 8 * cpu.workers());
  const int64_t size =
      std::min(CeilDiv(kSumsPerBlock, stride), CeilDiv(args.voxels.sources, tasks));
  const Blocks blocks = SortIntoBlocks(cpu, args.voxels, hwy::CeilLog2(size));
  const auto sums = cpu.AllocatePerWorker<double>(blocks.count, stride << blocks.bits);
  const auto average = stride == kDoubles ? AverageBlock<true, T> : AverageBlock<false, T>;
  cpu.ParallelFor(blocks.count,
                  [&](int64_t block, int worker) { average(args, blocks, block, sums[worker]); });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FEATURE_FUNCTORS(VoxelMeans, ThisCpu, HWY_NAMESPACE::AverageVoxels)
}  // namespace flexops
