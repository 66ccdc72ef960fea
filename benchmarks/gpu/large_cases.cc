// Comparisons with the CPU at sizes that only a real GPU gets through.
#include "tests/gpu/geometry_trial.h"
#include "tests/gpu/knn_trial.h"
#include "tests/gpu/list_trial.h"
#include "tests/gpu/radius_trial.h"

namespace flexops {
namespace {

void CheckSearch(std::vector<float> points, int64_t dims, int64_t k, int64_t batch = 1) {
  KnnProblem<float> problem{std::move(points), dims, k, batch};
  problem.methods = {KnnMethod::kAuto};
  CheckKnn(problem);
}

// The moments take more than one band.
template <typename T>
void Bands() {
  Trial trial;
  CheckConvolution<T, float>(trial, RandomGraph(trial, {2, 140'001, 9'000, 2}), {3, 64, 4});
}

void Farthest() {
  CheckFarthest(Uniform<float>(3'000'000), 3, {1, 1'000'000}, {1, 250'000});
  CheckFarthest(Uniform<double>(3 * 60'000), 3, {3, 20'000}, {3, 20'001});
  std::vector<float> lattice = Uniform<float>(2 * 200'000, 0, 300);
  for (float& value : lattice) value = std::round(value);
  CheckFarthest(lattice, 2, Shares({0, 150'000, 150'000, 200'000}), {3, 90'000});
}

void Voxels() {
  const Shares clouds({0, 300'000, 1'000'000});
  for (float size : {0.001f, 0.02f, 2.0f})
    CheckVoxelize(Uniform<float>(3'000'000), 3, clouds, size);
}

const Cases cases({
    {"large_knn", [] { CheckSearch(Uniform<float>(3'000'000), 3, 16); }},
    {"large_knn_equal_points", [] { CheckSearch(std::vector<float>(3 * 200'000, 1), 3, 16); }},
    {"large_knn_features", [] { CheckSearch(Uniform<float>(32 * 1024 * 64), 64, 20, 32); }},
    {"large_knn_batch", [] { CheckSearch(Uniform<float>(70'000 * 10 * 3), 3, 4, 70'000); }},
    {"large_radius", [] { CheckRadius<float>({Uniform<float>(3'000'000), 3, 0}, {0.02f}); }},
    {"large_radius_long_rows",
     [] {
       CheckRadius<double>({Uniform<double>(3 * 300'000), 3, 0, 1, Uniform<double>(3 * 5)}, {0.8});
     }},
    {"large_radius_refusal", [] { CheckRefusal(1'000'000, 1'000'000, 10'000'000'000); }},
    {"large_lists", [] { CheckRandom<float, float>({2, 30'000, 20'000, 16}, {3, 64, 64}); }},
    {"large_lists_float16",
     [] { CheckRandom<Float16, float>({1, 9'000, 9'000, 16}, {3, 64, 64}); }},
    {"large_bands", Bands<float>},
    {"large_bands_bfloat16", Bands<BFloat16>},
    {"large_farthest", Farthest},
    {"large_highest", [] { CheckHighest(Uniform<double>(900'000), {3, 300'000}, {3, 99'000}); }},
    {"large_voxels", Voxels},
});

}  // namespace
}  // namespace flexops
