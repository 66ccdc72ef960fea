// Sampling, spatial order, voxels, interpolation and normals.
#include "benchmarks/gpu/bench.h"
#include "cc/kernels/interpolate/interpolate.h"
#include "cc/kernels/knn/knn.h"
#include "cc/kernels/normals/normals.h"
#include "cc/kernels/order/order.h"
#include "cc/kernels/relief/relief.h"
#include "cc/kernels/sample/sample.h"
#include "cc/kernels/voxel/voxel.h"

namespace flexops {
namespace {

constexpr int64_t kNeighbors = 16, kChannels = 64;

void TimeSamplers(Bench& bench, const Clouds<float>& cloud) {
  int32_t* const indices = bench.Array<int32_t>(cloud.size);
  bench.Time("FPS of a quarter, large cloud", [&](const Gpu& gpu) {
    Require(FarthestPoints<Gpu, float>()(gpu, {cloud, 3, {indices, cloud.size / 4, nullptr}}));
  });
  const int64_t size = std::min<int64_t>(cloud.size, 4096);
  const int64_t batch = std::min<int64_t>(cloud.size / size, 32);
  const Clouds<float> small = {bench.Upload(Uniform<float>(batch * size * 3)), batch, size, {}};
  bench.Time("FPS of an eighth, clouds of 4,096", [&](const Gpu& gpu) {
    Require(FarthestPoints<Gpu, float>()(gpu, {small, 3, {indices, size / 8, nullptr}}));
  });
  const Clouds<double> scores = {bench.Upload(Uniform<double>(cloud.size)), 1, cloud.size, {}};
  bench.Time("The highest quarter of the scores", [&](const Gpu& gpu) {
    Require(HighestScores<Gpu, double>()(gpu, {scores, {indices, cloud.size / 4, nullptr}}));
  });
}

void TimeOrder(Bench& bench, const Clouds<float>& cloud) {
  int32_t* const order = bench.Array<int32_t>(cloud.size);
  int32_t* const ranks = bench.Array<int32_t>(cloud.size);
  bench.Time("Spatial order", [&](const Gpu& gpu) {
    Require(SpatialOrder<Gpu, float>()(gpu, {cloud, order, ranks}));
  });
}

void TimeVoxels(Bench& bench, const float* points, int64_t size) {
  const int64_t splits[] = {0, size}, cells = std::ceil(std::cbrt(size / 10.0));
  const int64_t most_voxels = (cells + 1) * (cells + 1) * (cells + 1);
  int32_t *const voxels = bench.Array<int32_t>(size), *const counts =
                                                          bench.Array<int32_t>(most_voxels);
  int64_t* const voxel_splits = bench.Array<int64_t>(2);
  float* const means = bench.Array<float>(3 * most_voxels);
  bench.Time("Voxel means, to a tenth", [&](const Gpu& gpu) {
    Require(Voxelize<Gpu, float>()(
        gpu, {{points, 1, 0, splits}, 3, 1.0f / cells, voxels, voxel_splits}));
    const Lists lists = {"voxels", 1, size, most_voxels, voxels, size, false, 1, nullptr};
    Require(VoxelMeans<Gpu, float>()(gpu, {lists, 3, points, means, counts}));
  });
}

void TimeAll(Bench& bench, int64_t size) {
  const float* const points = bench.Upload(OrderedPoints(size));
  const Clouds<float> cloud = {points, 1, size, nullptr};
  TimeSamplers(bench, cloud);
  TimeOrder(bench, cloud);
  TimeVoxels(bench, points, size);

  int32_t* const indices = bench.Array<int32_t>(size * kNeighbors);
  float* const distances = bench.Array<float>(size * kNeighbors);
  const float* const features = bench.Upload(Uniform<float>(size * kChannels));
  float* const output = bench.Array<float>(size * kChannels);
  const auto search = [&](const Gpu& gpu, int64_t k) {
    Require(Knn<Gpu, float>()(
        gpu, {cloud, cloud, true, 3, k, kInfinity<float>, KnnMethod::kAuto, indices, distances}));
    return Lists{"neighbors", 1, size, size, indices, size * k, false, k, nullptr};
  };
  bench.Time("Normals k=16, with their search", [&](const Gpu& gpu) {
    Require(Normals<Gpu, float>()(gpu, {search(gpu, kNeighbors), points, output}));
  });
  Lists lists = {"neighbors",       1,     size,       size,   indices,
                 size * kNeighbors, false, kNeighbors, nullptr};
  bench.Time("The shapes of those neighbourhoods", [&](const Gpu& gpu) {
    Require(LocalShapes<Gpu, float>()(gpu, {lists, points, output}));
  });
  const double* const wide = bench.Upload(Uniform<double>(size * 3));
  bench.Time("The labeller's 35 features", [&](const Gpu& gpu) {
    const Lists cells = {"cells", 1, size, size, indices, size, false, 1, nullptr};
    Require(ReliefFeatures<Gpu, float>()(
        gpu, {cells, 18, 9, 8, wide, wide, features, features, features, features, output}));
  });
  bench.Time("Weighted sum k=3, with its search", [&](const Gpu& gpu) {
    lists = search(gpu, 3);
    Require(WeightedSum<Gpu, float>()(gpu,
                                      {lists, 0, kChannels, features, {distances, false}, output}));
  });
  bench.Time("The weights' gradient", [&](const Gpu& gpu) {
    Require(
        NeighborDots<Gpu, float>()(gpu, {lists, kChannels, features, output, {distances, false}}));
  });
}

const Timings kRows("geometry", TimeAll);

}  // namespace
}  // namespace flexops
