// Voxel grids: which voxel each point is in, and means over each voxel's points.
#ifndef CC_KERNELS_VOXEL_VOXEL_H_
#define CC_KERNELS_VOXEL_VOXEL_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"
#include "cc/kernels/spatial/clouds.h"

namespace flexops {

// A point's cell is floor(p / size) in T, with subnormals kept. Cells stay floating-point
// numbers, so no extent overflows them. Each cloud's occupied cells are its voxels, which are
// numbered through the batch in the order of their first points.
template <typename T>
struct VoxelizeArgs {
  Clouds<T> points;  // packed
  int64_t dims;
  T size;
  int32_t* voxels;        // [points.total]; -1 for a point that is not finite
  int64_t* voxel_splits;  // [points.count + 1]
};
FLEXOPS_DECLARE_FUNCTOR(Voxelize);

// Sums are kept in double, so float32 map coordinates lose nothing. A voxel with no point is 0.
template <typename T>
struct VoxelMeansArgs {
  Lists voxels;  // of width 1 and one cloud: rows are points, and sources are voxels
  int64_t channels;
  const T* values;  // [voxels.rows, channels]
  T* means;         // [voxels.sources, channels]
  int32_t* counts;  // [voxels.sources]
};
FLEXOPS_DECLARE_FUNCTOR(VoxelMeans);

}  // namespace flexops

#endif  // CC_KERNELS_VOXEL_VOXEL_H_
