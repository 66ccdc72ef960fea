// Compares the search among cells on both devices.
#ifndef TESTS_GPU_VOXEL_NEIGHBORS_TRIAL_H_
#define TESTS_GPU_VOXEL_NEIGHBORS_TRIAL_H_

#include "cc/kernels/voxel_neighbors/voxel_neighbors.h"
#include "tests/gpu/geometry_trial.h"

namespace flexops {

struct CellClouds {
  std::vector<int32_t> values;
  Shares clouds;
};

struct CellKernel {
  int64_t dims, size = 3, stride = 1, dilation = 1;
  bool transpose = false, skip_padding = false;
};

// Given `for_gpu`, the GPU takes those values in place of the cells'.
inline void CheckVoxelNeighbors(const CellClouds& cells, const CellClouds& queries,
                                const CellKernel& kernel,
                                const std::vector<int32_t>* for_gpu = nullptr) {
  int64_t slots = 1;
  for (int64_t axis = 0; axis < kernel.dims; ++axis) slots *= kernel.size;
  Trial trial;
  const auto cell_values = trial.Input(cells.values, for_gpu ? *for_gpu : cells.values);
  const auto query_values = trial.Input(queries.values);
  const auto neighbors = trial.Output<int32_t>("neighbors", queries.clouds.total() * slots);
  trial.Compare([&](const auto& device) {
    return Call<VoxelNeighbors, int32_t>(
        device, VoxelNeighborsArgs<int32_t>{
                    cells.clouds.Of(cell_values[device]), queries.clouds.Of(query_values[device]),
                    kernel.dims, kernel.size, kernel.stride, kernel.dilation, slots,
                    kernel.transpose, kernel.skip_padding, neighbors[device]});
  });
}

}  // namespace flexops

#endif  // TESTS_GPU_VOXEL_NEIGHBORS_TRIAL_H_
