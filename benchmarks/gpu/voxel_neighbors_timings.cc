// The search of a sparse convolution.
#include "benchmarks/gpu/bench.h"
#include "cc/kernels/voxel_neighbors/voxel_neighbors.h"

namespace flexops {
namespace {

void TimeAll(Bench& bench, int64_t size) {
  // A hilly surface, row by row.
  const int64_t edge = std::ceil(std::sqrt(size));
  std::vector<int32_t> surface;
  for (int64_t i = 0; i < size; ++i) {
    const int32_t x = i / edge, y = i % edge, z = 20 * std::sin(x / 30.0) * std::cos(y / 40.0);
    surface.insert(surface.end(), {x, y, z});
  }
  const Clouds<int32_t> cells = {bench.Upload(surface), 1, size, nullptr};
  int32_t* const neighbors = bench.Array<int32_t>(27 * size);
  bench.Time("Voxel neighbours, 3×3×3", [&](const Gpu& gpu) {
    Require(VoxelNeighbors<Gpu, int32_t>()(
        gpu, {cells, cells, 3, 3, 1, 1, 27, false, false, neighbors}));
  });
}

const Timings kRows("voxel_neighbors", TimeAll);

}  // namespace
}  // namespace flexops
