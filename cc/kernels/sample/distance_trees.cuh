// Trees over the leaves of Morton-sorted clouds, which know the farthest point below each item.
//
// Items are leaves at level 0, and nodes above. A node has 32 children, one for each lane of a
// warp. A cloud has kTrees trees, and its item i belongs to tree i % kTrees.
#ifndef CC_KERNELS_SAMPLE_DISTANCE_TREES_CUH_
#define CC_KERNELS_SAMPLE_DISTANCE_TREES_CUH_

#include "cc/kernels/sample/farthest.cuh"
#include "cc/kernels/spatial/forest.cuh"

namespace flexops {

// A point is a box whose corners coincide.
template <typename T>
struct Box {
  const Quad<T>*low, *high;
};

// No two points of the boxes have a lower d², as that is rounded.
template <typename T>
FLEXOPS_DEVICE T SquaredBetween(Box<T> a, Box<T> b, int64_t quads) {
  T squared = 0;
#pragma unroll 1
  for (int64_t quad = 0; quad < quads; ++quad) {
    const Quad<T> a_low = a.low[quad], a_high = a.high[quad];
    const Quad<T> b_low = b.low[quad], b_high = b.high[quad];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const T gap = std::fmax(a_low[i] - b_high[i], b_low[i] - a_high[i]);
      squared = AddSquare(squared, std::fmax(gap, T{0}));
    }
  }
  return squared;
}

// Each sorted point's distance to the samples.
template <typename T>
struct Distances {
  FLEXOPS_DEVICE Farthest<T> At(int64_t position) const {
    return {values[position], forest.Index(position)};
  }
  FLEXOPS_DEVICE Box<T> Point(int64_t position) const {
    const Quad<T>* const point = forest.points + position * forest.quads;
    return {point, point};
  }

  Forest<T> forest;
  T* values;    // [total]; -1 for a sample, and for a point that is not finite
  T* taken_at;  // [total]; the distance at which a point became a sample, or else -1
};

template <typename T>
struct StartDistance {
  FLEXOPS_DEVICE void operator()(int64_t position) const {
    distances.values[position] = distances.forest.keys[position].real() ? kInfinity<T> : -1;
    distances.taken_at[position] = -1;
  }

  Distances<T> distances;
};

template <typename T>
Status StartDistances(const Gpu& gpu, const Clouds<T>& clouds, int64_t dims,
                      Distances<T>& distances) {
  FLEXOPS_RETURN_IF_ERROR(SortClouds(gpu, clouds, dims, distances.forest));
  distances.values = gpu.Allocate<T>(clouds.total());
  distances.taken_at = gpu.Allocate<T>(clouds.total());
  return ForEach(gpu, clouds.total(), StartDistance<T>{distances});
}

template <typename T, int kTrees>
struct DistanceTrees : Distances<T> {
  static FLEXOPS_DEVICE int64_t Child(int64_t item, int lane) {
    return (item / kTrees * kWarp + lane) * kTrees + item % kTrees;
  }
  static FLEXOPS_DEVICE bool Exists(int64_t item, int level, int64_t points) {
    return ((item / kTrees << 5 * level) * kTrees + item % kTrees) * kWarp < points;
  }

  // Every level has the leaves' slots.
  FLEXOPS_DEVICE int64_t Slot(int64_t first_slot, int level, int64_t item) const {
    return level * this->forest.leaves.slots + first_slot + item;
  }
  FLEXOPS_DEVICE Box<T> BoxAt(int64_t slot) const {
    const Quad<T>* const low = boxes + 2 * slot * this->forest.quads;
    return {low, low + this->forest.quads};
  }

  int top;             // the level at which a tree has one item; 1 at least
  Quad<T>* boxes;      // [top + 1, slots, 2, quads]
  Farthest<T>* items;  // [top + 1, slots]
};

// One thread bounds four axes of one item.
template <typename T, int kTrees>
struct StartItem {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const Forest<T>& forest = trees.forest;
    const int64_t quads = forest.quads, quad = i % quads;
    const auto leaf = forest.leaves.At(i / quads);
    const int64_t size = forest.leaves.clouds.Size(leaf.cloud);
    const int64_t first_slot = forest.leaves.FirstSlot(leaf.cloud);
    if (!trees.Exists(leaf.number, level, size)) return;
    Bounds<T> bounds;
    Farthest<T> farthest;
    const auto include = [&](Box<T> box, Farthest<T> child) {
      if (child.distance >= 0) bounds.Include(box.low[quad], box.high[quad], child.index);
      farthest.Include(child);
    };
    for (int lane = 0; lane < kWarp; ++lane) {
      if (level > 0 && trees.Exists(trees.Child(leaf.number, lane), level - 1, size)) {
        const int64_t child = trees.Slot(first_slot, level - 1, trees.Child(leaf.number, lane));
        include(trees.BoxAt(child), trees.items[child]);
      } else if (level == 0 && lane < leaf.count) {
        include(trees.Point(leaf.begin + lane), trees.At(leaf.begin + lane));
      }
    }
    const int64_t slot = trees.Slot(first_slot, level, leaf.number);
    trees.boxes[2 * slot * quads + quad] = bounds.low;
    trees.boxes[(2 * slot + 1) * quads + quad] = bounds.high;
    if (quad == 0) trees.items[slot] = farthest;
  }

  DistanceTrees<T, kTrees> trees;
  int level;
};

template <typename T, int kTrees>
Status BuildTrees(const Gpu& gpu, const Distances<T>& distances, int64_t largest_cloud,
                  DistanceTrees<T, kTrees>& trees) {
  int top = 1;
  while (int64_t{kTrees * kWarp} << 5 * top < largest_cloud) ++top;
  const int64_t slots = distances.forest.leaves.slots, quads = distances.forest.quads;
  trees = {distances, top, gpu.Allocate<Quad<T>>(2 * (top + 1) * slots, quads),
           gpu.Allocate<Farthest<T>>(top + 1, slots)};
  for (int level = 0; level <= top; ++level) {
    FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, slots * quads, StartItem<T, kTrees>{trees, level}));
  }
  return {};
}

}  // namespace flexops

#endif  // CC_KERNELS_SAMPLE_DISTANCE_TREES_CUH_
