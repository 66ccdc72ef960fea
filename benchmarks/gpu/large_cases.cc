// Comparisons with the CPU at sizes that only a real GPU gets through.
#include "tests/gpu/knn_trial.h"
#include "tests/gpu/list_trial.h"

namespace flexops {
namespace {

void CheckSearch(std::vector<float> points, int64_t dims, int64_t k, int64_t batch = 1) {
  KnnProblem<float> problem{std::move(points), dims, k, batch};
  problem.methods = {KnnMethod::kAuto};
  CheckKnn(problem);
}

const Cases cases({
    {"large_knn", [] { CheckSearch(Uniform<float>(3'000'000), 3, 16); }},
    {"large_knn_equal_points", [] { CheckSearch(std::vector<float>(3 * 200'000, 1), 3, 16); }},
    {"large_knn_features", [] { CheckSearch(Uniform<float>(32 * 1024 * 64), 64, 20, 32); }},
    {"large_knn_batch", [] { CheckSearch(Uniform<float>(70'000 * 10 * 3), 3, 4, 70'000); }},
    {"large_lists", [] { CheckRandom<float, float>({2, 30'000, 20'000, 16}, {3, 64, 64}); }},
});

}  // namespace
}  // namespace flexops
