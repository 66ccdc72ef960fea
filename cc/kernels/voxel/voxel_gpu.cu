// Sorts the points by cell, so that each voxel is a run that starts with its first point. A stable
// sort of one bit then lists those first points in order, and their ranks number the voxels.
#include "cc/kernels/common/invert.h"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/knn/forest.cuh"
#include "cc/kernels/voxel/voxel.h"

namespace flexops {
namespace {

template <typename T>
struct FindCell {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const auto point = points.At(i);
    if (point.count == 0) return;
    const T* const at = points.clouds.coordinates + point.begin * dims;
    for (int64_t axis = 0; axis < dims; ++axis) {
      cells[point.begin * dims + axis] = std::floor(at[axis] / size);
    }
    keys[point.begin] = {static_cast<uint32_t>(2 * point.cloud + !IsReal(at, dims)),
                         static_cast<int32_t>(point.begin)};
  }

  Runs<T, 1> points;
  int64_t dims;
  T size;
  T* cells;
  PointKey* keys;
};

template <typename T>
struct FindFirstPoint {
  FLEXOPS_DEVICE void operator()(int64_t position) const {
    const PointKey key = keys[position];
    const auto before = [&](int64_t i) {
      return keys[i].group < key.group ||
             CompareMorton(order.Point(keys[i]), order.Point(key), order.dims) != 0;
    };
    first_points[key.index] = key.real() ? keys[PartitionPoint(position, before)].index : -1;
    follows[key.index] = first_points[key.index] != key.index;
    indices[key.index] = key.index;
  }

  const PointKey* keys;  // sorted
  MortonOrder<T> order;
  int32_t* first_points;
  uint64_t* follows;  // 0 for a voxel's first point
  int32_t* indices;
};

// Writes each point's voxel, and then each cloud's first.
struct NumberVoxel {
  FLEXOPS_DEVICE int64_t VoxelsBefore(int64_t point) const {
    return PartitionPoint(points, [&](int64_t i) { return follows[i] == 0 && indices[i] < point; });
  }

  FLEXOPS_DEVICE void operator()(int64_t i) const {
    if (i >= points) {
      voxel_splits[i - points] = VoxelsBefore(splits[i - points]);
    } else if (voxels[i] >= 0) {
      voxels[i] = VoxelsBefore(voxels[i]);
    }
  }

  int64_t points;
  const uint64_t* follows;  // sorted
  const int32_t* indices;
  const int64_t* splits;
  int32_t* voxels;  // on entry, their first points
  int64_t* voxel_splits;
};

template <typename T>
Status FindVoxels(const Gpu& gpu, const VoxelizeArgs<T>& args) {
  const int64_t total = args.points.total(), clouds = args.points.count;
  // A PointKey has 31 bits for its cloud.
  if (clouds > INT32_MAX) {
    return InvalidArgument("a GPU takes fewer than 2^31 clouds at once, got ", clouds);
  }
  Runs<T, 1> points;
  FLEXOPS_RETURN_IF_ERROR(CutIntoRuns(gpu, args.points, points));
  T* const cells = gpu.Allocate<T>(total, args.dims);
  PointKey* const keys = gpu.Allocate<PointKey>(total);
  uint64_t* const follows = gpu.Allocate<uint64_t>(2, total);  // before and after the sort
  int32_t* const indices = gpu.Allocate<int32_t>(2, total);
  const MortonOrder<T> order = {cells, args.dims, 0};
  FLEXOPS_RETURN_IF_ERROR(
      ForEach(gpu, points.slots, FindCell<T>{points, args.dims, args.size, cells, keys}));
  FLEXOPS_RETURN_IF_ERROR(SortPoints(gpu, total, order, keys));
  FLEXOPS_RETURN_IF_ERROR(
      ForEach(gpu, total, FindFirstPoint<T>{keys, order, args.voxels, follows, indices}));
  FLEXOPS_RETURN_IF_ERROR(
      SortPairs(gpu, total, 1, follows, indices, follows + total, indices + total));
  return ForEach(gpu, total + clouds + 1,
                 NumberVoxel{total, follows + total, indices + total, points.clouds.splits,
                             args.voxels, args.voxel_splits});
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
