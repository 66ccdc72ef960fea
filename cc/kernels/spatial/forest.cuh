// One implicit binary tree for each cloud, over its points in Morton order.
//
// A leaf is a run of kWarp sorted points. The node (first, level) covers the leaves from `first`,
// 2^level of them or as many as the cloud has left. Points that are not finite come last, at +inf
// and with the index kMissing, so no count of the real ones has to reach the host.
#ifndef CC_KERNELS_SPATIAL_FOREST_CUH_
#define CC_KERNELS_SPATIAL_FOREST_CUH_

#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/spatial/distance.cuh"
#include "cc/kernels/spatial/runs.cuh"

namespace flexops {

// The lowest level at which a node covers `leaves` leaves.
FLEXOPS_DEVICE int LevelFor(int leaves) { return leaves > 1 ? 32 - __clz(leaves - 1) : 0; }

// Numbers one cloud's nodes from left to right. A node with one child is that child.
struct TreeShape {
  FLEXOPS_DEVICE int Level(int first, int level) const {
    return Min(level, LevelFor(leaves - first));
  }
  FLEXOPS_DEVICE int64_t Node(int first, int level) const {
    return first_node + 2 * first + (1 << Level(first, level)) - 1;
  }

  int64_t first_node;
  int leaves;
};

template <typename T>
struct Forest {
  FLEXOPS_DEVICE TreeShape Shape(int64_t cloud) const {
    return {2 * leaves.FirstSlot(cloud),
            static_cast<int>(CeilDiv(leaves.clouds.Size(cloud), kWarp))};
  }
  FLEXOPS_DEVICE int32_t Index(int64_t position) const {
    const PointKey key = keys[position];
    return key.real() ? key.index : kMissing;
  }

  Runs<T, kWarp> leaves;
  int64_t dims;
  int64_t quads;    // in a point, whose coordinates are padded with zeros
  PointKey* keys;   // [total], sorted
  Quad<T>* points;  // [total, quads], sorted
  Quad<T>* boxes;   // [nodes, 2, quads]: the low and the high corner
  int32_t* lowest;  // [nodes]: the lowest index
};

template <typename T>
struct CopyPoint {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const PointKey key = forest.keys[i / forest.quads];
    const int64_t axis = i % forest.quads * 4;
    Quad<T> quad = {{kInfinity<T>, kInfinity<T>, kInfinity<T>, kInfinity<T>}};
    if (key.real()) quad = LoadQuad(order.Point(key) + axis, forest.dims - axis);
    forest.points[i] = quad;
  }

  Forest<T> forest;
  MortonOrder<T> order;
};

// Four axes of the box around some points, and the lowest of their indices.
template <typename T>
struct Bounds {
  FLEXOPS_DEVICE void Include(Quad<T> from, Quad<T> to, int32_t index) {
    if (index == kMissing) return;
    lowest = Min(lowest, index);
#pragma unroll
    for (int axis = 0; axis < 4; ++axis) {
      low[axis] = Min(low[axis], from[axis]);
      high[axis] = Max(high[axis], to[axis]);
    }
  }

  Quad<T> low = {{kInfinity<T>, kInfinity<T>, kInfinity<T>, kInfinity<T>}};
  Quad<T> high = {{-kInfinity<T>, -kInfinity<T>, -kInfinity<T>, -kInfinity<T>}};
  int32_t lowest = kMissing;
};

// One thread bounds four axes of one node of `level`: a leaf from its points, any other node
// from its children.
template <typename T>
struct BoundNode {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t quads = forest.quads, quad = i % quads;
    const auto leaf = forest.leaves.At(i / quads);
    const TreeShape shape = forest.Shape(leaf.cloud);
    const int first = leaf.number;
    if (leaf.count == 0 || first % (1 << level) != 0 || shape.Level(first, level) < level) return;
    Bounds<T> bounds;
    if (level == 0) {
      for (int64_t position = leaf.begin; position < leaf.begin + leaf.count; ++position) {
        const Quad<T> point = forest.points[position * quads + quad];
        bounds.Include(point, point, forest.Index(position));
      }
    } else {
      for (int side = 0; side < 2; ++side) {
        const int64_t child = shape.Node(first + (side << (level - 1)), level - 1);
        const Quad<T>* const box = forest.boxes + 2 * child * quads + quad;
        bounds.Include(box[0], box[quads], forest.lowest[child]);
      }
    }
    const int64_t node = shape.Node(first, level);
    forest.boxes[2 * node * quads + quad] = bounds.low;
    forest.boxes[(2 * node + 1) * quads + quad] = bounds.high;
    if (quad == 0) forest.lowest[node] = bounds.lowest;
  }

  Forest<T> forest;
  int level;
};

// Fills in everything but the nodes.
template <typename T>
Status SortClouds(const Gpu& gpu, const Clouds<T>& clouds, int64_t dims, Forest<T>& forest) {
  FLEXOPS_RETURN_IF_ERROR(CutIntoRuns(gpu, clouds, forest.leaves));
  forest.dims = dims;
  forest.quads = CeilDiv(dims, 4);
  forest.keys = gpu.Allocate<PointKey>(clouds.total());
  forest.points = gpu.Allocate<Quad<T>>(clouds.total(), forest.quads);
  const MortonOrder<T> order = {clouds.coordinates, dims, clouds.splits ? 0 : clouds.size};
  FLEXOPS_RETURN_IF_ERROR(SortPoints(gpu, clouds, forest.leaves, order, forest.keys));
  return ForEach(gpu, clouds.total() * forest.quads, CopyPoint<T>{forest, order});
}

template <typename T>
Status BoundNodes(const Gpu& gpu, int64_t largest_cloud, Forest<T>& forest) {
  const int64_t nodes = 2 * forest.leaves.slots;
  forest.boxes = gpu.Allocate<Quad<T>>(2 * nodes, forest.quads);
  forest.lowest = gpu.Allocate<int32_t>(nodes);
  for (int level = 0; level == 0 || int64_t{kWarp} << (level - 1) < largest_cloud; ++level) {
    FLEXOPS_RETURN_IF_ERROR(
        ForEach(gpu, forest.leaves.slots * forest.quads, BoundNode<T>{forest, level}));
  }
  return {};
}

}  // namespace flexops

#endif  // CC_KERNELS_SPATIAL_FOREST_CUH_
