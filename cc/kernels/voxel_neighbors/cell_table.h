// A hash table of cells, for both devices. It holds only rows, and compares the cells themselves.
#ifndef CC_KERNELS_VOXEL_NEIGHBORS_CELL_TABLE_H_
#define CC_KERNELS_VOXEL_NEIGHBORS_CELL_TABLE_H_

#include "cc/kernels/voxel_neighbors/voxel_neighbors.h"

namespace flexops {

// Makes both directions one search, in which a cell times its scale must equal a query times its
// scale plus an offset. With factors below 2^31, none of these overflows 64 bits.
struct CellSearch : VoxelNeighborsArgs<int32_t> {
  constexpr int64_t CellScale() const { return transpose ? stride : 1; }
  constexpr int64_t QueryScale() const { return transpose ? 1 : stride; }
  // Along one axis, for a step in [0, kernel_size).
  constexpr int64_t Offset(int64_t step) const {
    return (step - (kernel_size - 1) / 2) * (transpose ? -dilation : dilation);
  }

  constexpr bool IsPadding(const int32_t* cell) const { return IsPadding(cell, dims); }
  // For a caller that has `dims` as a constant.
  constexpr bool IsPadding(const int32_t* cell, int64_t axes) const {
    if (!skip_padding) return false;
    bool padding = false;
    for (int64_t axis = 0; axis < axes; ++axis) padding |= cell[axis] == INT32_MIN;
    return padding;
  }
};

constexpr int64_t CloudOfRow(const Clouds<int32_t>& clouds, int64_t row) {
  if (!clouds.splits) return row / clouds.size;
  int64_t low = 0, high = clouds.count;
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    (clouds.splits[middle] <= row ? low : high) = middle;
  }
  return low;
}

// Each cloud has its own share of the buckets, and probes them in a circle.
struct TableOfCells {
  static constexpr int32_t kEmpty = -1;
  static constexpr int64_t kBucketsPerCell = 4;  // most searches find nothing, and should end soon

  // Returns the bucket of the row's cell. claim(bucket) must put the row into the bucket if that
  // is empty, and return what it held before.
  template <typename Claim>
  FLEXOPS_HOST_DEVICE int32_t* Insert(int64_t row, Claim claim) const {
    const int32_t* const cell = search.cells.coordinates + row * search.dims;
    const auto place = [&](auto visit) {
      for (int64_t axis = search.dims; axis-- > 0;) visit(axis, cell[axis] * search.CellScale());
    };
    return Probe(CloudOfRow(search.cells, row), place, claim);
  }

  // What neighbors[query, slot] must be.
  FLEXOPS_HOST_DEVICE int32_t Find(int64_t cloud, int64_t query, uint32_t slot) const {
    const int32_t* const cell = search.queries.coordinates + query * search.dims;
    if (search.cells.Size(cloud) == 0 || search.IsPadding(cell)) return -1;
    const auto place = [&](auto visit) {
      const uint32_t size = search.kernel_size;
      uint32_t steps = slot;
      for (int64_t axis = search.dims; axis-- > 0; steps /= size) {
        visit(axis, cell[axis] * search.QueryScale() + search.Offset(steps % size));
      }
    };
    const int32_t row = *Probe(cloud, place, [](const int32_t* bucket) { return *bucket; });
    return row == kEmpty ? -1 : row - search.cells.Begin(cloud) + search.cells.FirstIndex(cloud);
  }

  // The first bucket that is empty, or whose cell is at the place. place(visit) calls
  // visit(axis, coordinate) for each axis.
  template <typename Place, typename Read>
  FLEXOPS_HOST_DEVICE int32_t* Probe(int64_t cloud, Place place, Read read) const {
    uint64_t hash = 0;
    place([&](int64_t, int64_t coordinate) {
      hash = (hash + coordinate) * 0x9e3779b97f4a7c15;
      hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
      hash ^= hash >> 32;
    });
    const int64_t cells = search.cells.Size(cloud), size = kBucketsPerCell * cells;
    int32_t* const own = buckets + kBucketsPerCell * search.cells.Begin(cloud);
    for (int64_t i = (hash >> 33) * size >> 31;; i = i + 1 == size ? 0 : i + 1) {
      const int32_t row = read(own + i);
      if (row == kEmpty) return own + i;
      const int32_t* const cell = search.cells.coordinates + row * search.dims;
      bool same = true;
      place([&](int64_t axis, int64_t coordinate) {
        same &= cell[axis] * search.CellScale() == coordinate;
      });
      if (same) return own + i;
    }
  }

  CellSearch search;
  int32_t* buckets;  // [kBucketsPerCell * search.cells.total]
};

}  // namespace flexops

#endif  // CC_KERNELS_VOXEL_NEIGHBORS_CELL_TABLE_H_
