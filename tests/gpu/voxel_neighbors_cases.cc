// Searches among cells, which must equal the CPU's exactly.
#include <numeric>

#include "tests/gpu/voxel_neighbors_trial.h"

namespace flexops {
namespace {

// Each cloud takes distinct cells from the same cube, which starts at `low`.
CellClouds Distinct(const Shares& shares, int64_t dims, int edge, int32_t low) {
  std::vector<int> places(std::pow(edge, dims));
  std::iota(places.begin(), places.end(), 0);
  CellClouds cells = {{}, shares};
  for (int64_t cloud = 0; cloud < shares.count; ++cloud) {
    std::shuffle(places.begin(), places.end(), Generator());
    for (int64_t i = 0; i < shares.Of<int32_t>(nullptr).Size(cloud); ++i) {
      for (int axis = 0, rest = places.at(i); axis < dims; ++axis, rest /= edge) {
        cells.values.push_back(low + rest % edge);
      }
    }
  }
  return cells;
}

void Kernels() {
  for (const auto& [dims, edge] : {std::pair{1, 60}, {2, 8}, {3, 4}, {4, 3}}) {
    const CellClouds cells = Distinct({1, 40}, dims, edge, -edge / 2);
    const CellClouds queries = Distinct({1, 9}, dims, edge, -edge / 2);
    for (bool transpose : {false, true}) {
      for (const auto& [size, stride, dilation] :
           {std::tuple{1, 1, 1}, {2, 2, 1}, {3, 1, 1}, {3, 2, 2}, {4, 3, 1}}) {
        CheckVoxelNeighbors(cells, queries, {dims, size, stride, dilation, transpose});
      }
    }
  }
}

void Batches() {
  const auto check = [](const Shares& cells, const Shares& queries) {
    CheckVoxelNeighbors(Distinct(cells, 2, 20, -9), Distinct(queries, 2, 20, -9), {2});
  };
  check({3, 300}, {3, 70});
  check({2, 0}, {2, 5});
  check({2, 5}, {2, 0});
  check(Shares({0, 0, 290, 291, 291, 400, 400}), Shares({0, 4, 50, 99, 99, 130, 130}));
}

void Extremes() {
  CellClouds cells = Distinct({1, 20}, 3, 3, INT32_MIN);
  for (int32_t low : {-1, INT32_MAX - 2}) {
    const CellClouds more = Distinct({1, 20}, 3, 3, low);
    cells.values.insert(cells.values.end(), more.values.begin(), more.values.end());
    cells.clouds.size += 20;
  }
  for (bool flag : {false, true}) {
    CheckVoxelNeighbors(cells, cells, {3, 3, 1, 1, false, /*skip_padding=*/flag});
    CheckVoxelNeighbors(cells, cells, {3, 3, INT32_MAX, INT32_MAX, /*transpose=*/flag});
  }
}

// Where the GPU has repeats, the CPU has padding.
void EqualCells() {
  const CellClouds queries = Distinct({1, 100}, 2, 12, 0);
  CellClouds padded = {queries.values, {1, 700}};
  padded.values.resize(2 * 700, INT32_MIN);
  std::vector<int32_t> repeated(2 * 700);
  for (size_t i = 0; i < repeated.size(); ++i) repeated[i] = queries.values[i % 200];
  CheckVoxelNeighbors(padded, queries, {2, 3, 1, 1, false, true}, &repeated);
}

const Cases cases({
    {"voxel_neighbors_kernels", Kernels},
    {"voxel_neighbors_batches", Batches},
    {"voxel_neighbors_extremes", Extremes},
    {"voxel_neighbors_equal_cells", EqualCells},
});

}  // namespace
}  // namespace flexops
