// Sampling, spatial order, voxels, weighted sums, normals and relief features.
#include "tests/gpu/geometry_trial.h"
#include "tests/gpu/order_trial.h"

namespace flexops {
namespace {

// Small whole numbers, so there are ties and duplicates, and some points that are not finite.
template <typename T>
std::vector<T> Awkward(int64_t count, int64_t dims) {
  std::vector<T> values = Uniform<T>(count * dims, -4, 4);
  for (T& value : values) value = std::round(value);
  const T holes[] = {NAN, INFINITY, -INFINITY};
  for (int64_t i = 0; i < count; i += 11) values[i * dims + i % dims] = holes[i % 3];
  return values;
}

const Shares kPacked({0, 5, 5, 6, 300, 341});

// Either side of one leaf, one leaf for each warp, and one node for each. Up to three dimensions,
// clouds of up to 8,192 points stay in registers.
void FarthestSizes() {
  for (int size : {1, 32, 33, 256, 257, 512, 513, 8192, 8193}) {
    for (int dims : {3, 4}) {
      CheckFarthest(Uniform<float>(size * dims), dims, {1, size}, {1, size > 1000 ? 25 : 40});
    }
  }
  for (int size : {4096, 4097}) CheckFarthest(Uniform<double>(size * 2), 2, {1, size}, {1, 25});
}

// Enough samples for rounds, beside clouds that need few or none.
void FarthestInRounds() {
  CheckFarthest(Uniform<float>(4 * 2100), 4, {1, 2100}, {1, 1024});
  CheckFarthest(Uniform<float>(4 * 1100, -3e19, 3e19), 4, {1, 1100}, {1, 1024});
  CheckFarthest(Awkward<double>(1400, 4), 4, Shares({0, 5, 5, 1200, 1400}),
                Shares({0, 8, 10, 1210, 1230}));
}

// Points that crowd towards the origin take a round for each halving, so work is left over.
void FarthestAfterRounds() {
  std::vector<double> points = Uniform<double>(4 * 1300, -1, 1);
  for (size_t i = 0; i < points.size(); ++i) points[i] = std::ldexp(points[i], -int(i / 16));
  CheckFarthest(points, 4, {1, 1300}, {1, 1100});
}

void FarthestTiesAndHoles() {
  CheckFarthest(Awkward<float>(5 * 70, 3), 3, {5, 70}, {5, 72});
  CheckFarthest(Awkward<double>(341, 2), 2, kPacked, Shares({0, 8, 10, 10, 310, 315}));
  CheckFarthest(Awkward<float>(341, 9), 9, kPacked, {5, 9});
  CheckFarthest(std::vector<float>(300, 1), 1, {1, 300}, {1, 300});
  CheckFarthest(Uniform<float>(300, -3e38, 3e38), 3, {1, 100}, {1, 30});
  CheckFarthest(Uniform<double>(900, 6277500, 6277501), 3, {1, 300}, {1, 30});
  for (int dims : {3, 4}) CheckFarthest<float>({}, dims, {2, 0}, {2, 3});
  CheckFarthest(Uniform<float>(400, -3e38, 3e38), 4, {1, 100}, {1, 30});
}

void Highest() {
  CheckHighest(Uniform<double>(3 * 200, -1e3, 0), {3, 200}, {3, 50});
  CheckHighest(Awkward<double>(341, 1), kPacked, Shares({0, 8, 10, 10, 310, 315}));
  CheckHighest(Awkward<double>(341, 1), kPacked, {5, 9});
  CheckHighest({0.0, -0.0, 5e-324, -INFINITY, NAN, 0.0, INFINITY, -5e-324}, {1, 8}, {1, 8});
  CheckHighest({}, {2, 0}, {2, 3});
}

void Order() {
  // Either side of each round that merges bounds.
  for (int size : {0, 1, 32, 33, 1024, 1025}) CheckOrder(Uniform<float>(2 * size * 3), {2, size});
  CheckOrder(Awkward<float>(341, 3), kPacked);
  CheckOrder(Uniform<double>(341 * 3, 6277500, 6277501), kPacked);
  CheckOrder(Uniform<float>(300, -3e38, 3e38), {1, 100});
  // More clouds than one sort has bits for.
  std::vector<int64_t> splits(33000, 0);
  for (size_t i = 0; i < splits.size(); ++i) splits[i] = i / 256 * 3;
  splits.back() += 40;
  CheckOrder(Uniform<float>(splits.back() * 3), Shares(splits));
}

void Voxels() {
  for (int dims : {1, 3, 5}) CheckVoxelize(Awkward<float>(341, dims), dims, kPacked, 1.7f);
  CheckVoxelize(Uniform<double>(341 * 3, 6277500, 6277501), 3, kPacked, 0.3);
  std::vector<float> far = Uniform<float>(341 * 3, -1, 1);
  far[30] = 1e7, far[40] = -3e38, far[50] = 3e38, far[60] = -0.0f, far[70] = -1e-45f;
  CheckVoxelize(far, 3, kPacked, 0.5f);
  CheckVoxelize<float>({}, 3, Shares(std::vector<int64_t>(3, 0)), 1);
}

void Means() {
  for (int channels : {0, 1, 3, 4, 37}) CheckVoxelMeans<float>(200, 30, channels);
  CheckVoxelMeans<double>(3000, 2, 3);
  CheckVoxelMeans<Float16>(100, 150, 5);
  CheckVoxelMeans<BFloat16>(100, 9, 8);
  CheckVoxelMeans<float>(0, 3, 3);
}

void Weighted() {
  for (int channels : {0, 1, 4, 13, 70}) CheckWeighted<float, float>({2, 45, 38, 3}, channels);
  CheckWeighted<float, double>({2, 700, 2, 3}, 5, /*holes=*/true);
  CheckWeighted<double, double>({1, 20, 30, 5}, 6);
  CheckWeighted<Float16, float>({1, 20, 30, 5}, 8);
  CheckWeighted<BFloat16, float>({1, 20, 30, 5}, 7);
  CheckWeighted<float, float>({2, 4, 0, 3}, 4);
}

void PlaneFits() {
  CheckNormals<float>({2, 60, 50, 16}, 0);
  CheckNormals<double>({1, 60, 200, 12}, 6277500, /*holes=*/true);
  CheckNormals<float>({1, 10, 50, 2}, 0);
  CheckNormals<float>({2, 50, 50, 16}, 0, /*holes=*/true);
}

void Relief() {
  CheckRelief(70, 20, 18, 9, 8);
  CheckRelief(5, 0, 1, 2, 0);
}

const Cases cases({
    {"farthest_sizes", FarthestSizes},
    {"farthest_ties_and_holes", FarthestTiesAndHoles},
    {"farthest_in_rounds", FarthestInRounds},
    {"farthest_after_rounds", FarthestAfterRounds},
    {"highest_scores", Highest},
    {"spatial_order", Order},
    {"voxelize", Voxels},
    {"voxel_means", Means},
    {"weighted_sums", Weighted},
    {"normals", PlaneFits},
    {"relief_features", Relief},
});

}  // namespace
}  // namespace flexops
