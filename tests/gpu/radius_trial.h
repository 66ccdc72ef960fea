// Compares a radius search on both devices.
#ifndef TESTS_GPU_RADIUS_TRIAL_H_
#define TESTS_GPU_RADIUS_TRIAL_H_

#include "cc/kernels/radius/radius.h"
#include "tests/gpu/knn_trial.h"

namespace flexops {

// The problem's k and radius are not used. There is one radius, or one for each query.
template <typename T>
class RadiusTrial {
 public:
  RadiusTrial(const KnnProblem<T>& problem, const std::vector<T>& radii)
      : problem_(problem),
        per_query_(radii.size() != 1),
        points_(trial_.Input(problem.points)),
        queries_(trial_.Input(problem.query_values())),
        radii_(trial_.Input(radii)),
        splits_(trial_.Output<int64_t>("splits", problem.rows() + 1)) {}

  // How many edges the GPU asks room for.
  int64_t EdgesAskedFor(int64_t max_edges = INT64_MAX) {
    try {
      trial_.RunOnGpu([&](const Gpu& gpu) {
        return Search(gpu, max_edges, [](int64_t edges) -> Edges<T> { throw edges; });
      });
    } catch (int64_t edges) {
      return edges;
    }
    throw std::runtime_error("the result was not allocated");
  }

  void Compare() {
    const int64_t edges = EdgesAskedFor();
    const auto indices = trial_.Output<int32_t>("indices", edges);
    const auto distances = trial_.Output<T>("distances", edges);
    trial_.Compare([&](const auto& device) {
      return Search(device, edges, [&](int64_t counted) {
        if (counted != edges) throw std::runtime_error("the numbers of edges differ");
        return Edges<T>{indices[device], distances[device]};
      });
    });
  }

 private:
  template <typename Device>
  Status Search(const Device& device, int64_t max_edges,
                std::function<Edges<T>(int64_t)> allocate) const {
    return Call<RadiusSearch, T>(
        device,
        RadiusSearchArgs<T>{problem_.PointsAt(points_[device]),
                            problem_.QueriesAt(queries_[device]), !problem_.queries, problem_.dims,
                            radii_[device], per_query_, splits_[device], allocate, max_edges});
  }

  Trial trial_;
  KnnProblem<T> problem_;
  bool per_query_;
  Mirror<const T> points_, queries_, radii_;
  Mirror<int64_t> splits_;
};

template <typename T>
void CheckRadius(const KnnProblem<T>& problem, const std::vector<T>& radii) {
  RadiusTrial<T>(problem, radii).Compare();
}

// A result that cannot fit must be refused before a tenth of it has been counted.
inline void CheckRefusal(int64_t points, int64_t queries, int64_t max_edges) {
  const KnnProblem<float> problem{Uniform<float>(3 * points), 3, 0, 1, Uniform<float>(3 * queries)};
  const std::vector<float> radii = {kInfinity<float>};
  const int64_t counted = RadiusTrial<float>(problem, radii).EdgesAskedFor(max_edges);
  if (counted <= max_edges || counted > points * queries / 10) {
    throw std::runtime_error("it counted " + std::to_string(counted) + " edges");
  }
}

}  // namespace flexops

#endif  // TESTS_GPU_RADIUS_TRIAL_H_
