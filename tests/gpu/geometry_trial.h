// Compares the samplers, voxels, weighted sums, normals and relief features on both devices.
#ifndef TESTS_GPU_GEOMETRY_TRIAL_H_
#define TESTS_GPU_GEOMETRY_TRIAL_H_

#include "cc/kernels/interpolate/interpolate.h"
#include "cc/kernels/normals/normals.h"
#include "cc/kernels/relief/relief.h"
#include "cc/kernels/sample/sample.h"
#include "cc/kernels/voxel/voxel.h"
#include "tests/gpu/list_trial.h"

namespace flexops {

// Equal shares of `size` for `count` clouds, or the shares between the splits.
struct Shares {
  Shares(int64_t count, int64_t size) : count(count), size(size) {}
  explicit Shares(std::vector<int64_t> splits)
      : count(splits.size() - 1), size(0), splits(std::move(splits)) {}

  const int64_t* Splits() const { return splits.empty() ? nullptr : splits.data(); }
  int64_t total() const { return splits.empty() ? count * size : splits.back(); }
  template <typename T>
  Clouds<T> Of(const T* values) const {
    return {values, count, size, Splits()};
  }

  int64_t count, size;
  std::vector<int64_t> splits;
};

template <typename T>
void CheckFarthest(const std::vector<T>& values, int64_t dims, const Shares& clouds,
                   const Shares& samples) {
  Trial trial;
  const auto points = trial.Input(values);
  const auto indices = trial.Output<int32_t>("indices", samples.total());
  trial.Compare([&](const auto& device) {
    return Call<FarthestPoints, T>(
        device,
        FarthestPointsArgs<T>{
            clouds.Of(points[device]), dims, {indices[device], samples.size, samples.Splits()}});
  });
}

inline void CheckHighest(const std::vector<double>& values, const Shares& clouds,
                         const Shares& samples) {
  Trial trial;
  const auto scores = trial.Input(values);
  const auto indices = trial.Output<int32_t>("indices", samples.total());
  trial.Compare([&](const auto& device) {
    return Call<HighestScores, double>(
        device, HighestScoresArgs<double>{clouds.Of(scores[device]),
                                          {indices[device], samples.size, samples.Splits()}});
  });
}

template <typename T>
void CheckVoxelize(const std::vector<T>& values, int64_t dims, const Shares& clouds, T size) {
  Trial trial;
  const auto points = trial.Input(values);
  const auto voxels = trial.Output<int32_t>("voxels", clouds.total());
  const auto splits = trial.Output<int64_t>("voxel splits", clouds.count + 1);
  trial.Compare([&](const auto& device) {
    return Call<Voxelize, T>(device, VoxelizeArgs<T>{clouds.Of(points[device]), dims, size,
                                                     voxels[device], splits[device]});
  });
}

template <typename T>
void CheckVoxelMeans(int64_t points, int64_t voxels, int64_t channels) {
  Trial trial;
  const Graph graph = RandomGraph(trial, {1, points, voxels, 1});
  const auto values = trial.Input(Uniform<T>(points * channels, -1, 1));
  const auto means = trial.Output<T, double>("means", voxels * channels, points);
  const auto counts = trial.Output<int32_t>("counts", voxels);
  trial.Compare([&](const auto& device) {
    return Call<VoxelMeans, T>(device, VoxelMeansArgs<T>{graph[device], channels, values[device],
                                                         means[device], counts[device]});
  });
}

// The sum, its transpose and the weights' gradient.
template <typename T, typename W>
void CheckWeighted(GraphSizes sizes, int64_t channels, bool holes = false) {
  constexpr bool kDouble = std::is_same_v<W, double>;
  Trial trial;
  const Graph graph = RandomGraph(trial, sizes), slots = Inverse(trial, graph.Slots());
  const auto weights = trial.Input(Values<W>(slots, graph.shape.size, -1, 1, 0.5));
  const auto features = trial.Input(Rows<T>(slots, graph.total_sources(), channels, holes));
  const auto rows = trial.Input(Rows<T>(slots, graph.total_rows(), channels, holes));
  for (bool transpose : {false, true}) {
    const Graph& lists = transpose ? slots : graph;
    const auto output = trial.Output<T>("output", lists.total_rows() * channels, lists.Longest());
    trial.Compare([&](const auto& device) {
      return Call<WeightedSum, T>(device, WeightedSumArgs<T>{lists[device],
                                                             transpose ? sizes.width : 0,
                                                             channels,
                                                             (transpose ? rows : features)[device],
                                                             {weights[device], kDouble},
                                                             output[device]});
    });
  }
  const auto dots = trial.Output<W, Accumulator<T>>("dots", graph.shape.size, channels + 1);
  trial.Compare([&](const auto& device) {
    return Call<NeighborDots, T>(
        device,
        NeighborDotsArgs<T>{
            graph[device], channels, features[device], rows[device], {dots[device], kDouble}});
  });
}

// Points near a tilted plane. A GPU fuses multiplications and additions, so it differs by rounding.
template <typename T>
void CheckNormals(GraphSizes sizes, double origin, bool holes = false) {
  Trial trial;
  // Distinct neighbours, so that their plane is well defined.
  std::vector<int32_t> indices = RandomIndices(sizes);
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] >= 0) indices[i] = i % sizes.sources;
  }
  const Graph graph = Dense(sizes, trial.Input(indices));
  std::vector<T> values = Rows<T>(graph, graph.total_sources(), 3, holes);
  for (size_t i = 0; i < values.size(); i += 3) {
    values[i + 2] = values[i + 2] / 100 + values[i] / 2;
    for (int axis = 0; axis < 3; ++axis) values[i + axis] += origin;
  }
  const auto points = trial.Input(values);
  const auto normals = trial.Output<T, float>("normals", graph.total_rows() * 3, 1);
  trial.Compare([&](const auto& device) {
    return Call<Normals, T>(device, NormalsArgs<T>{graph[device], points[device], normals[device]});
  });
  if constexpr (std::is_same_v<T, float>) {
    if (sizes.rows != sizes.sources) return;
    const auto shapes = trial.Output<T>("shapes", graph.total_rows() * kShapeChannels, 8);
    trial.Compare([&](const auto& device) {
      return Call<LocalShapes, T>(
          device, LocalShapesArgs<T>{graph[device], points[device], shapes[device]});
    });
  }
}

inline void CheckRelief(int64_t points, int64_t cells, int64_t estimates, int64_t cell_channels,
                        int64_t own_channels) {
  Trial trial;
  const Graph graph = RandomGraph(trial, {1, points, cells, 1});
  const auto positions = trial.Input(Rows<double>(graph, points, 3, /*holes=*/true));
  const auto anchors = trial.Input(Rows<double>(graph, cells, 3));
  const auto gradients = trial.Input(Rows<float>(graph, cells, 2));
  const auto heights = trial.Input(Rows<float>(graph, cells, estimates, /*holes=*/true));
  const auto shared = trial.Input(Rows<float>(graph, cells, cell_channels));
  const auto own = trial.Input(Rows<float>(graph, own_channels, points));
  const auto features =
      trial.Output<float>("features", points * (estimates + cell_channels + own_channels), 8);
  trial.Compare([&](const auto& device) {
    return Call<ReliefFeatures, float>(
        device,
        ReliefFeaturesArgs<float>{graph[device], estimates, cell_channels, own_channels,
                                  positions[device], anchors[device], gradients[device],
                                  heights[device], shared[device], own[device], features[device]});
  });
}

}  // namespace flexops

#endif  // TESTS_GPU_GEOMETRY_TRIAL_H_
