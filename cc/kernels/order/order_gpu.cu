// Bounds each cloud, and sorts the batch by keys that hold the cloud above the Morton key.
#include "cc/kernels/common/sort.cuh"
#include "cc/kernels/order/morton_key.h"
#include "cc/kernels/order/order.h"
#include "cc/kernels/spatial/runs.cuh"

namespace flexops {
namespace {

constexpr int kFan = 32;  // points in a run, and boxes that a thread merges
constexpr int64_t kCloudsPerSort = int64_t{1} << (64 - kMortonKeyBits);

template <typename T>
struct BoundRun {
  FLEXOPS_DEVICE void operator()(int64_t slot) const {
    const auto run = runs.At(slot);
    Bounds<T> own;
    for (int i = 0; i < run.count; ++i) own.Add(runs.clouds.coordinates + 3 * (run.begin + i));
    bounds[slot] = own;
  }

  Runs<T, kFan> runs;
  Bounds<T>* bounds;
};

// Before it, every `step`-th run of a cloud has the bounds of the `step` runs from there on.
template <typename T>
struct MergeBounds {
  FLEXOPS_DEVICE void operator()(int64_t slot) const {
    const auto run = runs.At(slot);
    if (run.number % (step * kFan) != 0) return;
    const int64_t end = Min(slot + step * kFan, runs.FirstSlot(run.cloud + 1));
    Bounds<T> own = bounds[slot];
    for (int64_t i = slot + step; i < end; i += step) own.Add(bounds[i].low, bounds[i].high);
    bounds[slot] = own;
  }

  Runs<T, kFan> runs;
  int64_t step;
  Bounds<T>* bounds;
};

template <typename T>
FLEXOPS_DEVICE int64_t CloudAt(const Clouds<T>& clouds, int64_t i) {
  return PartitionPoint(clouds.count, [&](int64_t cloud) { return clouds.Begin(cloud + 1) <= i; });
}

template <typename T>
struct LabelPoint {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const Clouds<T>& clouds = runs.clouds;
    const int64_t cloud = CloudAt(clouds, i);
    const Bounds<T> own = bounds[runs.FirstSlot(cloud)];
    keys[i] = static_cast<uint64_t>(cloud % kCloudsPerSort) << kMortonKeyBits |
              MortonKey(clouds.coordinates + 3 * i, own, own.HalfEdge());
    indices[i] = clouds.FirstIndex(cloud) + i - clouds.Begin(cloud);
  }

  Runs<T, kFan> runs;
  const Bounds<T>* bounds;
  uint64_t* keys;
  int32_t* indices;
};

template <typename T>
struct RankPoint {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t first = clouds.splits ? 0 : i - i % clouds.size;
    ranks[first + order[i]] = i - first;
  }

  Clouds<T> clouds;
  const int32_t* order;
  int32_t* ranks;
};

template <typename T>
Status OrderClouds(const Gpu& gpu, const SpatialOrderArgs<T>& args) {
  const Clouds<T>& clouds = args.points;
  const int64_t total = clouds.total(), largest = clouds.LargestSize();
  if (total == 0) return {};
  Runs<T, kFan> runs;
  FLEXOPS_RETURN_IF_ERROR(CutIntoRuns(gpu, clouds, runs));
  Bounds<T>* const bounds = gpu.Allocate<Bounds<T>>(runs.slots);
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, runs.slots, BoundRun<T>{runs, bounds}));
  for (int64_t step = 1; step * kFan < largest; step *= kFan) {
    FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, runs.slots, MergeBounds<T>{runs, step, bounds}));
  }
  uint64_t* const keys = gpu.Allocate<uint64_t>(2, total);  // before and after the sort
  int32_t* const indices = args.ranks;                      // which is free until the last step
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, total, LabelPoint<T>{runs, bounds, keys, indices}));
  for (int64_t first = 0; first < clouds.count; first += kCloudsPerSort) {
    const int64_t count = Min(clouds.count - first, kCloudsPerSort), begin = clouds.Begin(first);
    const uint64_t largest_key = (static_cast<uint64_t>(count) << kMortonKeyBits) - 1;
    FLEXOPS_RETURN_IF_ERROR(SortPairs(gpu, clouds.Begin(first + count) - begin, largest_key,
                                      keys + begin, indices + begin, keys + total + begin,
                                      args.order + begin));
  }
  return ForEach(gpu, total, RankPoint<T>{runs.clouds, args.order, args.ranks});
}

}  // namespace

FLEXOPS_DEFINE_POSITION_FUNCTORS(SpatialOrder, Gpu, OrderClouds)

}  // namespace flexops
