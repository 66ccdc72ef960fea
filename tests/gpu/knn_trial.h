// Compares a search on both devices.
#ifndef TESTS_GPU_KNN_TRIAL_H_
#define TESTS_GPU_KNN_TRIAL_H_

#include <optional>

#include "cc/kernels/knn/knn.h"
#include "tests/gpu/harness.h"

namespace flexops {

template <typename T>
std::vector<T> Lattice(int64_t count, int side) {
  std::vector<T> values = Uniform<T>(count, -side / 2.0, side / 2.0);
  for (T& value : values) value = std::round(value);  // gives -0 too
  return values;
}

template <typename T>
struct KnnProblem {
  const std::vector<T>& query_values() const { return queries ? *queries : points; }
  int64_t rows() const { return query_values().size() / dims; }

  Clouds<T> PointsAt(const T* coordinates) const { return At(coordinates, points.size(), splits); }
  Clouds<T> QueriesAt(const T* coordinates) const {
    return At(coordinates, query_values().size(), queries ? query_splits : splits);
  }
  Clouds<T> At(const T* coordinates, int64_t values, const std::vector<int64_t>& cuts) const {
    if (cuts.empty()) return {coordinates, batch, values / dims / batch, nullptr};
    return {coordinates, static_cast<int64_t>(cuts.size()) - 1, 0, cuts.data()};
  }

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
  Trial trial;
  const auto points = trial.Input(problem.points), queries = trial.Input(problem.query_values());
  for (KnnMethod method : problem.methods) {
    const auto indices = trial.Output<int32_t>("indices", problem.rows() * problem.k);
    const auto distances = trial.Output<T>("distances", problem.rows() * problem.k);
    trial.Compare([&](const auto& device) {
      return Call<Knn, T>(
          device, KnnArgs<T>{problem.PointsAt(points[device]), problem.QueriesAt(queries[device]),
                             !problem.queries, problem.dims, problem.k, problem.radius, method,
                             indices[device], distances[device]});
    });
  }
}

inline std::function<void()> Both(void (*in_float)(), void (*in_double)()) {
  return [=] { in_float(), in_double(); };
}

}  // namespace flexops

#endif  // TESTS_GPU_KNN_TRIAL_H_
