// Compares a search on both devices.
#ifndef TESTS_GPU_KNN_TRIAL_H_
#define TESTS_GPU_KNN_TRIAL_H_

#include <optional>

#include "cc/kernels/knn/knn.h"
#include "tests/gpu/harness.h"

namespace flexops {

template <typename T>
struct KnnProblem {
  std::vector<T> points;
  int64_t dims, k;
  int64_t batch = 1;  // unless there are splits
  std::optional<std::vector<T>> queries = {};
  std::vector<int64_t> splits = {}, query_splits = {};
  T radius = kInfinity<T>;
  std::vector<KnnMethod> methods = {KnnMethod::kTree, KnnMethod::kBrute};
};

template <typename T>
void CheckKnn(const KnnProblem<T>& problem) {
  const bool self_query = !problem.queries;
  const std::vector<T>& query_values = self_query ? problem.points : *problem.queries;
  const auto& query_splits = self_query ? problem.splits : problem.query_splits;
  const auto clouds = [&](const T* coordinates, int64_t values,
                          const std::vector<int64_t>& splits) {
    if (!splits.empty())
      return Clouds<T>{coordinates, int64_t(splits.size()) - 1, 0, splits.data()};
    return Clouds<T>{coordinates, problem.batch, values / problem.dims / problem.batch, nullptr};
  };
  Trial trial;
  const auto points = trial.Input(problem.points), queries = trial.Input(query_values);
  for (KnnMethod method : problem.methods) {
    const int64_t count = query_values.size() / problem.dims * problem.k;
    const auto indices = trial.Output<int32_t>("indices", count);
    const auto distances = trial.Output<T>("distances", count);
    trial.Compare([&](const auto& device) {
      return Call<Knn, T>(
          device, KnnArgs<T>{clouds(points[device], problem.points.size(), problem.splits),
                             clouds(queries[device], query_values.size(), query_splits), self_query,
                             problem.dims, problem.k, problem.radius, method, indices[device],
                             distances[device]});
    });
  }
}

}  // namespace flexops

#endif  // TESTS_GPU_KNN_TRIAL_H_
