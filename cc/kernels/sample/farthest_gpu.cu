// Farthest-point sampling, with one block for each cloud.
//
// The leaves of the Morton-sorted cloud are dealt out to the block's warps in turn, so that they
// share the work near a sample. Each warp has a tree of its own over its leaves, with a node's 32
// children in its lanes, and skips a child whose box is no nearer than its farthest point. Only
// one thread ever touches a given distance, so a sample needs just one barrier.
#include "cc/kernels/knn/forest.cuh"
#include "cc/kernels/sample/samples.cuh"

namespace flexops {
namespace {

constexpr int kWarps = 8;
constexpr int kMaxLevel = 5;  // kWarps * 32^6 points exceed int32

// A point and its distance to the samples, which is -1 once it is one.
template <typename T>
struct Farthest {
  FLEXOPS_DEVICE void Include(const Farthest& other) {
    if (other.distance > distance || (other.distance == distance && other.index < index)) {
      *this = other;
    }
  }

  T distance = -1;
  int32_t index = kMissing;
};

template <typename T>
FLEXOPS_DEVICE Farthest<T> OfWarp(Farthest<T> own) {
#pragma unroll
  for (int mask = kWarp / 2; mask > 0; mask /= 2) {
    own.Include({__shfl_xor_sync(kWholeWarp, own.distance, mask),
                 __shfl_xor_sync(kWholeWarp, own.index, mask)});
  }
  return own;
}

// Items are leaves at level 0, and nodes above. Item i of a cloud belongs to warp i % kWarps.
FLEXOPS_DEVICE int64_t Child(int64_t item, int lane) {
  return (item / kWarps * kWarp + lane) * kWarps + item % kWarps;
}
FLEXOPS_DEVICE bool Exists(int64_t item, int level, int64_t points) {
  return ((item / kWarps << 5 * level) * kWarps + item % kWarps) * kWarp < points;
}

template <typename T>
struct Trees {
  // Every level has the leaves' slots.
  FLEXOPS_DEVICE int64_t Slot(int64_t first_slot, int level, int64_t item) const {
    return level * forest.leaves.slots + first_slot + item;
  }
  FLEXOPS_DEVICE Quad<T>* Box(int64_t slot) const { return boxes + 2 * slot * forest.quads; }

  Forest<T> forest;
  int top;             // the level at which a warp has one item
  Quad<T>* boxes;      // [top + 1, slots, 2, quads]
  Farthest<T>* items;  // [top + 1, slots]
  T* distances;        // [total], sorted
};

// One thread bounds four axes of one item.
template <typename T>
struct StartItem {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const Forest<T>& forest = trees.forest;
    const int64_t quads = forest.quads, quad = i % quads;
    const auto leaf = forest.leaves.At(i / quads);
    const int64_t size = forest.leaves.clouds.Size(leaf.cloud);
    const int64_t first_slot = forest.leaves.FirstSlot(leaf.cloud);
    if (!Exists(leaf.number, level, size)) return;
    Bounds<T> bounds;
    for (int lane = 0; lane < kWarp; ++lane) {
      if (level > 0 && Exists(Child(leaf.number, lane), level - 1, size)) {
        const int64_t child = trees.Slot(first_slot, level - 1, Child(leaf.number, lane));
        const Quad<T>* const box = trees.Box(child) + quad;
        bounds.Include(box[0], box[quads], trees.items[child].index);
      } else if (level == 0 && lane < leaf.count) {
        const int64_t position = leaf.begin + lane;
        const Quad<T> point = forest.points[position * quads + quad];
        bounds.Include(point, point, forest.Index(position));
        if (quad == 0) trees.distances[position] = forest.keys[position].real() ? kInfinity<T> : -1;
      }
    }
    const int64_t slot = trees.Slot(first_slot, level, leaf.number);
    trees.Box(slot)[quad] = bounds.low;
    trees.Box(slot)[quads + quad] = bounds.high;
    if (quad == 0)
      trees.items[slot] = {bounds.lowest == kMissing ? -1 : kInfinity<T>, bounds.lowest};
  }

  Trees<T> trees;
  int level;
};

// What one warp does for one sample.
template <typename T>
struct Update {
  // A point is a box whose corners coincide.
  FLEXOPS_DEVICE T DistanceTo(const Quad<T>* low, const Quad<T>* high) const {
    T squared = 0;
    for (int64_t quad = 0; quad < trees.forest.quads; ++quad) {
      const Quad<T> at =
          quad == 0 ? first_axes : LoadQuad(sample + 4 * quad, trees.forest.dims - 4 * quad);
      const Quad<T> from = low[quad], to = high[quad];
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
        const Quad<T>* const point = trees.forest.points + position * trees.forest.quads;
        own = {trees.distances[position], trees.forest.Index(position)};
        own.distance = own.index == chosen ? -1 : Min(own.distance, DistanceTo(point, point));
        trees.distances[position] = own.distance;
      }
    } else {
      // Above the top, an item is its own only child.
      const bool above = kLevel > trees.top;
      const int64_t slot = trees.Slot(first_slot, kLevel - 1, Child(item, lane));
      bool reached = above && lane == 0;
      if (!above && Exists(Child(item, lane), kLevel - 1, size)) {
        own = trees.items[slot];
        const Quad<T>* const box = trees.Box(slot);
        reached =
            (DistanceTo(box, box + trees.forest.quads) < own.distance) | (own.index == chosen);
      }
      for (unsigned lanes = above ? 1 : __ballot_sync(kWholeWarp, reached); lanes != 0;
           lanes &= lanes - 1) {
        const int next = __ffs(lanes) - 1;
        const Farthest<T> found = Visit<kLevel - 1>(Child(item, next));
        if (above) return found;
        if (lane == next) own = found;
      }
      if (reached) trees.items[slot] = own;
    }
    return OfWarp(own);
  }

  const Trees<T>& trees;
  int64_t begin, size, first_slot;  // of the cloud
  int32_t chosen;
  const T* sample;
  Quad<T> first_axes;
};

// Two sets take turns, so that a warp can write the next while others still read this one.
template <typename T>
struct WarpResults {
  Farthest<T> of[2][kWarps];
};

template <typename T>
__global__ void __launch_bounds__(kWarps* kWarp, 1)
    FarthestKernel(const __grid_constant__ Trees<T> trees, const Samples samples) {
  const Clouds<T>& clouds = trees.forest.leaves.clouds;
  const int64_t dims = trees.forest.dims;
  const int warp = threadIdx.x / kWarp;
  int turn = 0;
  for (int64_t cloud = blockIdx.x; cloud < clouds.count; cloud += gridDim.x) {
    const int64_t begin = clouds.Begin(cloud), size = clouds.Size(cloud);
    const int64_t first_slot = trees.forest.leaves.FirstSlot(cloud), count = samples.Size(cloud);
    int32_t* const indices = samples.indices + samples.Begin(cloud);
    const bool has_points = Exists(warp, trees.top, size);
    Farthest<T> own;
    if (has_points) own = trees.items[trees.Slot(first_slot, trees.top, warp)];
    int64_t taken = 0;
    for (; taken < count; ++taken) {
      Farthest<T>* const results = Shared<WarpResults<T>>().of[turn ^= 1];
      if (threadIdx.x % kWarp == 0) results[warp] = own;
      __syncthreads();
      Farthest<T> best;
#pragma unroll
      for (int i = 0; i < kWarps; ++i) best.Include(results[i]);
      if (best.distance < 0) break;
      if (threadIdx.x == 0) indices[taken] = best.index;
      if (!has_points) continue;
      const T* const sample =
          clouds.coordinates + (begin - clouds.FirstIndex(cloud) + best.index) * dims;
      const Update<T> update = {
          trees, begin, size, first_slot, best.index, sample, LoadQuad(sample, dims)};
      own = update.template Visit<kMaxLevel>(warp);
    }
    for (int64_t i = taken + threadIdx.x; i < count; i += kWarps * kWarp) indices[i] = -1;
  }
}

template <typename T>
Status SampleFarthest(const Gpu& gpu, const FarthestPointsArgs<T>& args) {
  const int64_t clouds = args.points.count, largest = args.points.LargestSize();
  if (args.samples.Begin(clouds) == 0) return {};
  Samples samples;
  FLEXOPS_RETURN_IF_ERROR(UploadSamples(gpu, args.samples, clouds, samples));
  Trees<T> trees = {};
  FLEXOPS_RETURN_IF_ERROR(SortClouds(gpu, args.points, args.dims, trees.forest));
  while (int64_t{kWarps * kWarp} << 5 * trees.top < largest) ++trees.top;
  const int64_t slots = trees.forest.leaves.slots, quads = trees.forest.quads;
  trees.boxes = gpu.Allocate<Quad<T>>(2 * (trees.top + 1) * slots, quads);
  trees.items = gpu.Allocate<Farthest<T>>(trees.top + 1, slots);
  trees.distances = gpu.Allocate<T>(args.points.total());
  for (int level = 0; level <= trees.top; ++level) {
    FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, slots * quads, StartItem<T>{trees, level}));
  }
  return Launch(gpu, FarthestKernel<T>, {clouds, kWarps * kWarp, sizeof(WarpResults<T>)}, trees,
                samples);
}

}  // namespace

FLEXOPS_DEFINE_POSITION_FUNCTORS(FarthestPoints, Gpu, SampleFarthest)

}  // namespace flexops
