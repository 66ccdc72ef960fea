// A hash table finds each cell's first point, and a running count of those numbers the voxels.
// Threads race for the slots, but a cell's slot always ends with its lowest point.
#include "cc/kernels/common/invert.h"
#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/cumsum/cumsum.h"
#include "cc/kernels/spatial/distance.cuh"
#include "cc/kernels/spatial/runs.cuh"
#include "cc/kernels/voxel/voxel.h"

namespace flexops {
namespace {

constexpr int32_t kEmpty = -1;

struct CellTable {
  int64_t points;
  int32_t* first_points;  // [2 * points], by slot
  uint32_t* slots;        // [points]; UINT32_MAX for a point that is not finite
  uint32_t* is_first;     // [points + 1]
};

struct ClearSlot {
  FLEXOPS_DEVICE void operator()(int64_t slot) const { table.first_points[slot] = kEmpty; }

  CellTable table;
};

FLEXOPS_DEVICE uint64_t Scrambled(uint64_t bits) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 32) * kGoldenRatio;
  return (bits ^ bits >> 29) * kGoldenRatio;
}

template <typename T>
struct InsertPoint {
  FLEXOPS_DEVICE T Cell(int64_t point, int64_t axis) const {
    return std::floor(runs.clouds.coordinates[point * dims + axis] / size) + 0;  // never -0
  }

  FLEXOPS_DEVICE bool ShareVoxel(int64_t cloud, int64_t point, int64_t other) const {
    bool same = runs.clouds.Begin(cloud) <= other && other < runs.clouds.Begin(cloud + 1);
    for (int64_t axis = 0; axis < dims; ++axis) same &= Cell(point, axis) == Cell(other, axis);
    return same;
  }

  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const auto run = runs.At(i);
    if (run.count == 0) return;
    const int32_t point = run.begin;
    table.slots[point] = UINT32_MAX;
    if (!IsReal(runs.clouds.coordinates + point * dims, dims)) return;
    uint64_t hash = Scrambled(run.cloud);
    for (int64_t axis = 0; axis < dims; ++axis) hash = Scrambled(hash + BitsOf(Cell(point, axis)));
    for (int64_t slot = __umul64hi(hash, 2 * table.points);; ++slot) {
      if (slot == 2 * table.points) slot = 0;
      const int32_t other = atomicCAS(table.first_points + slot, kEmpty, point);
      if (other != kEmpty && !ShareVoxel(run.cloud, point, other)) continue;
      if (point < other) atomicMin(table.first_points + slot, point);
      table.slots[point] = slot;
      return;
    }
  }

  Runs<T, 1> runs;
  int64_t dims;
  T size;
  CellTable table;
};

struct FindFirstPoint {
  FLEXOPS_DEVICE void operator()(int64_t point) const {
    int32_t first = -1;
    if (point < table.points) {
      if (table.slots[point] != UINT32_MAX) first = table.first_points[table.slots[point]];
      voxels[point] = first;
    }
    table.is_first[point] = first == point;
  }

  CellTable table;
  int32_t* voxels;
};

// Writes each point's voxel, and then each cloud's first.
struct NumberVoxel {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    if (i >= points) {
      voxel_splits[i - points] = voxels_before[splits[i - points]];
    } else if (voxels[i] >= 0) {
      voxels[i] = voxels_before[voxels[i]];
    }
  }

  int64_t points;
  const uint32_t* voxels_before;  // [points + 1]
  const int64_t* splits;
  int32_t* voxels;  // on entry, their first points
  int64_t* voxel_splits;
};

template <typename T>
Status FindVoxels(const Gpu& gpu, const VoxelizeArgs<T>& args) {
  const int64_t total = args.points.total();
  Runs<T, 1> runs;
  FLEXOPS_RETURN_IF_ERROR(CutIntoRuns(gpu, args.points, runs));
  const CellTable table = {total, gpu.Allocate<int32_t>(2, total), gpu.Allocate<uint32_t>(total),
                           gpu.Allocate<uint32_t>(total + 1)};
  uint32_t* const voxels_before = gpu.Allocate<uint32_t>(total + 1);
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, 2 * total, ClearSlot{table}));
  FLEXOPS_RETURN_IF_ERROR(
      ForEach(gpu, runs.slots, InsertPoint<T>{runs, args.dims, args.size, table}));
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, total + 1, FindFirstPoint{table, args.voxels}));
  FLEXOPS_RETURN_IF_ERROR(Cumsum<Gpu, uint32_t>()(
      gpu, {{1, total + 1}, 1, /*exclusive=*/true, false, table.is_first, voxels_before}));
  return ForEach(
      gpu, total + args.points.count + 1,
      NumberVoxel{total, voxels_before, runs.clouds.splits, args.voxels, args.voxel_splits});
}

// Each thread averages four channels of one voxel.
template <typename T>
struct MeanReducer {
  using State = Quad<double>;

  static constexpr int kInFlight = 4;

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const QuadColumn<T> values(args.values, args.channels, 4 * place.column);
    return [values](int64_t, int32_t point) { return values[point]; };
  }

  template <typename A>
  static FLEXOPS_DEVICE void Merge(State& sums, const Quad<A>& later) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += later[i];
  }

  FLEXOPS_DEVICE void Finish(const State& sums, const Place& place) const {
    const int64_t channel = 4 * place.column, count = place.end - place.begin;
    const State means = Divided(sums, count);
    using A = Accumulator<T>;
    StoreQuad(Quad<A>{{A(means[0]), A(means[1]), A(means[2]), A(means[3])}},
              args.means + place.row * args.channels + channel, args.channels - channel);
    if (channel == 0) args.counts[place.row] = count;
  }

  VoxelMeansArgs<T> args;
};

template <typename T>
Status AverageVoxels(const Gpu& gpu, const VoxelMeansArgs<T>& args) {
  const int64_t points = args.voxels.rows, voxels = args.voxels.sources;
  if (voxels == 0) return {};
  int32_t* const members = gpu.Allocate<int32_t>(points);
  int64_t* const splits = gpu.Allocate<int64_t>(voxels + 1);
  FLEXOPS_RETURN_IF_ERROR(InvertLists<Gpu, int32_t>()(gpu, {args.voxels, members, splits}));
  const Lists lists = {"members", 1, voxels, points, members, points, true, 0, splits};
  // One column at least, for the counts.
  return ReduceLists(gpu, lists, Max<int64_t>(CeilDiv(args.channels, 4), 1), MeanReducer<T>{args});
}

}  // namespace

FLEXOPS_DEFINE_POSITION_FUNCTORS(Voxelize, Gpu, FindVoxels)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(VoxelMeans, Gpu, AverageVoxels)

}  // namespace flexops
