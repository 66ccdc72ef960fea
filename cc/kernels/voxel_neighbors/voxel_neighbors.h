// The occupied cells under a convolution's kernel, for each query cell of a sparse grid.
#ifndef CC_KERNELS_VOXEL_NEIGHBORS_VOXEL_NEIGHBORS_H_
#define CC_KERNELS_VOXEL_NEIGHBORS_VOXEL_NEIGHBORS_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/spatial/clouds.h"

namespace flexops {

// Count slot t in row-major order as a vector, and let offset = (t - (kernel_size - 1) / 2) *
// dilation. Then neighbors[m, t] = j means that cells[j] = queries[m] * stride + offset, or with
// `transpose`, that cells[j] * stride + offset = queries[m]. Nothing wraps around. Where the
// query's cloud has no such cell, the slot is -1.
//
// Equal cells in one cloud are an error on the CPU, and a GPU takes the first of them.
template <typename T>
struct VoxelNeighborsArgs {
  Clouds<T> cells, queries;  // as many clouds, and fewer than 2^31 rows in all, in each
  int64_t dims;
  int64_t kernel_size, stride, dilation;  // each in [1, 2^31)
  int64_t slots;                          // kernel_size^dims, below 2^31
  bool transpose;
  // Whether a row with the coordinate -2^31 is nobody's neighbour, and has no neighbours.
  bool skip_padding;
  int32_t* neighbors;  // [queries.total, slots]
};
FLEXOPS_DECLARE_FUNCTOR(VoxelNeighbors);

}  // namespace flexops

#endif  // CC_KERNELS_VOXEL_NEIGHBORS_VOXEL_NEIGHBORS_H_
