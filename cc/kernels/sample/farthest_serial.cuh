// Farthest points one after another, with one block for each cloud.
//
// Each warp has a tree of its own, so the warps share the leaves near a sample. A warp skips a
// child whose box is no nearer than its farthest point. Only one thread ever touches a given
// distance, so a sample needs just one barrier.
#ifndef CC_KERNELS_SAMPLE_FARTHEST_SERIAL_CUH_
#define CC_KERNELS_SAMPLE_FARTHEST_SERIAL_CUH_

#include "cc/kernels/sample/distance_trees.cuh"
#include "cc/kernels/sample/sample.h"

namespace flexops {

constexpr int kSerialWarps = 8;
constexpr int kSerialLevels = 5;  // kSerialWarps * 32^6 points exceed int32

// What one warp does for one sample.
template <typename T>
struct SerialUpdate {
  FLEXOPS_DEVICE T DistanceTo(Box<T> box) const {
    T squared = 0;
    for (int64_t quad = 0; quad < trees.forest.quads; ++quad) {
      const Quad<T> at =
          quad == 0 ? first_axes : LoadQuad(sample + 4 * quad, trees.forest.dims - 4 * quad);
      const Quad<T> from = box.low[quad], to = box.high[quad];
#pragma unroll
      for (int axis = 0; axis < 4; ++axis) {
        squared = AddSquare(squared, at[axis] - Min(Max(at[axis], from[axis]), to[axis]));
      }
    }
    return squared;
  }

  // Returns the item's farthest point, to every lane.
  template <int kLevel>
  FLEXOPS_DEVICE Farthest<T> Visit(int64_t item) const {
    const int lane = threadIdx.x % kWarp;
    Farthest<T> own;
    if constexpr (kLevel == 0) {
      if (item * kWarp + lane < size) {
        const int64_t position = begin + item * kWarp + lane;
        own = trees.At(position);
        const T nearer = Min(own.distance, DistanceTo(trees.Point(position)));
        if (own.index == chosen) trees.taken_at[position] = own.distance;
        own.distance = own.index == chosen ? -1 : nearer;
        trees.values[position] = own.distance;
      }
    } else {
      // Above the top, an item is its own only child.
      const bool above = kLevel > trees.top;
      const int64_t slot = trees.Slot(first_slot, kLevel - 1, trees.Child(item, lane));
      bool reached = above && lane == 0;
      if (!above && trees.Exists(trees.Child(item, lane), kLevel - 1, size)) {
        own = trees.items[slot];
        reached = (DistanceTo(trees.BoxAt(slot)) < own.distance) | (own.index == chosen);
      }
      for (unsigned lanes = above ? 1 : __ballot_sync(kWholeWarp, reached); lanes != 0;
           lanes &= lanes - 1) {
        const int next = __ffs(lanes) - 1;
        const Farthest<T> found = Visit<kLevel - 1>(trees.Child(item, next));
        if (above) return found;
        if (lane == next) own = found;
      }
      if (reached) trees.items[slot] = own;
    }
    return OfWarp(own);
  }

  const DistanceTrees<T, kSerialWarps>& trees;
  int64_t begin, size, first_slot;  // of the cloud
  int32_t chosen;
  const T* sample;
  Quad<T> first_axes;
};

template <typename T>
__global__ void __launch_bounds__(kSerialWarps* kWarp, 1)
    FarthestKernel(const __grid_constant__ DistanceTrees<T, kSerialWarps> trees,
                   const Samples samples, const int32_t* settled) {
  const Clouds<T>& clouds = trees.forest.leaves.clouds;
  const int64_t dims = trees.forest.dims;
  const int warp = threadIdx.x / kWarp;
  BlockVote<T, kSerialWarps> vote;
  for (int64_t cloud = blockIdx.x; cloud < clouds.count; cloud += gridDim.x) {
    const int64_t begin = clouds.Begin(cloud), size = clouds.Size(cloud);
    const int64_t first_slot = trees.forest.leaves.FirstSlot(cloud), count = samples.Size(cloud);
    int32_t* const indices = samples.indices + samples.Begin(cloud);
    const bool has_points = trees.Exists(warp, trees.top, size);
    Farthest<T> own;
    if (has_points) own = trees.items[trees.Slot(first_slot, trees.top, warp)];
    int64_t taken = settled ? settled[cloud] : 0;
    for (; taken < count; ++taken) {
      const Farthest<T> best = vote(own);
      if (best.distance < 0) break;
      if (threadIdx.x == 0) indices[taken] = best.index;
      if (!has_points) continue;
      const T* const sample =
          clouds.coordinates + (begin - clouds.FirstIndex(cloud) + best.index) * dims;
      const SerialUpdate<T> update = {
          trees, begin, size, first_slot, best.index, sample, LoadQuad(sample, dims)};
      own = update.template Visit<kSerialLevels>(warp);
    }
    for (int64_t i = taken + threadIdx.x; i < count; i += kSerialWarps * kWarp) indices[i] = -1;
  }
}

// Takes each cloud's samples, less the number in `settled` unless that is null.
template <typename T>
Status SampleSerially(const Gpu& gpu, const Distances<T>& distances, int64_t largest_cloud,
                      const Samples& samples, const int32_t* settled) {
  DistanceTrees<T, kSerialWarps> trees;
  FLEXOPS_RETURN_IF_ERROR(BuildTrees(gpu, distances, largest_cloud, trees));
  return Launch(gpu, FarthestKernel<T>,
                {distances.forest.leaves.clouds.count, kSerialWarps * kWarp,
                 sizeof(typename BlockVote<T, kSerialWarps>::Memory)},
                trees, samples, settled);
}

}  // namespace flexops

#endif  // CC_KERNELS_SAMPLE_FARTHEST_SERIAL_CUH_
