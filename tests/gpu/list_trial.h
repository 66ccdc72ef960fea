// Compares the functors that follow neighbour lists on both devices.
#ifndef TESTS_GPU_LIST_TRIAL_H_
#define TESTS_GPU_LIST_TRIAL_H_

#include "cc/kernels/common/invert.h"
#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/kernels/flex_pool/flex_pool.h"
#include "cc/kernels/group/group.h"
#include "cc/kernels/knn/knn.h"
#include "tests/gpu/harness.h"

namespace flexops {

// Lists on both devices.
struct Graph {
  template <typename Device>
  Lists operator[](const Device& device) const {
    Lists lists = shape;
    lists.indices = indices[device];
    lists.splits = splits[device];
    return lists;
  }

  int64_t total_rows() const { return shape.total_rows(); }
  int64_t total_sources() const { return shape.batch * shape.sources; }

  // One more than the longest list's length, which bounds the terms of a sum.
  double Longest() const {
    int64_t longest = shape.width;
    for (int64_t i = 1; shape.ragged && i < shape.batch * (shape.rows + 1); ++i) {
      longest = std::max(longest, splits.host[i] - splits.host[i - 1]);
    }
    return longest + 1;
  }

  // Every entry as a list of its own. Ragged lists must be one cloud's.
  Graph Slots() const {
    Graph slots = *this;
    slots.shape.rows = shape.ragged ? shape.size : shape.rows * shape.width;
    slots.shape.ragged = false;
    slots.shape.width = 1;
    return slots;
  }

  Lists shape;
  Mirror<const int32_t> indices;
  Mirror<const int64_t> splits;
};

// Checks InvertLists, and returns its result.
inline Graph Inverse(Trial& trial, const Graph& graph) {
  const Lists& shape = graph.shape;
  const auto indices = trial.Output<int32_t>("inverse", shape.size);
  const auto splits = trial.Output<int64_t>("inverse splits", shape.batch * (shape.sources + 1));
  trial.Compare([&](const auto& device) {
    return Call<InvertLists, int32_t>(
        device, InvertListsArgs<int32_t>{graph[device], indices[device], splits[device]});
  });
  return {
      {"inverse", shape.batch, shape.sources, shape.rows, nullptr, shape.size, true, 0, nullptr},
      {indices.host, indices.device},
      {splits.host, splits.device}};
}

// Very long lists add the same few values over and over, so their rounding errors would not
// cancel as the tolerances assume. They get values that add up exactly.
template <typename T>
std::vector<T> Values(const Graph& graph, int64_t count, double low, double high, double step) {
  std::vector<T> values = Uniform<T>(count, low, high);
  if (graph.Longest() <= 256) return values;
  for (T& value : values) value = FromDouble<T>(std::round(ToDouble(value) / step) * step);
  return values;
}

// Values in (-1, 1). With `holes`, some rows are not finite.
template <typename T>
std::vector<T> Rows(const Graph& graph, int64_t rows, int64_t columns, bool holes = false) {
  std::vector<T> values = Values<T>(graph, rows * columns, -1, 1, 0.125);
  for (int64_t row = 2; holes && columns > 0 && row < rows; row += 7) {
    const double kinds[] = {NAN, INFINITY, -INFINITY};
    values[row * columns + row % columns] = FromDouble<T>(kinds[row % 3]);
  }
  return values;
}

struct ConvSizes {
  int64_t dims, channels, out_channels;
};

// With `holes`, the same rows are not finite in every input, so every result must be finite.
template <typename T, typename P>
void CheckConvolution(Trial& trial, const Graph& graph, ConvSizes sizes, bool holes = false) {
  using A = Accumulator<T>;
  const int64_t dims = sizes.dims, channels = sizes.channels, columns = sizes.out_channels;
  const int64_t rows = graph.total_rows();
  const auto features = trial.Input(Rows<T>(graph, graph.total_sources(), channels, holes));
  const auto sources = trial.Input(Rows<P>(graph, graph.total_sources(), dims, holes));
  const auto centres = trial.Input(Rows<P>(graph, rows, dims, holes));
  const auto upstream = trial.Input(Rows<T>(graph, rows, columns, holes));
  const auto theta = trial.Input(Rows<T>(graph, dims * channels, columns));
  const auto bias = trial.Input(Rows<T>(graph, channels, columns));
  constexpr bool kDouble = std::is_same_v<P, double>;
  const auto terms = [&](const auto& device) {
    return Terms<T>{graph[device],
                    dims,
                    channels,
                    features[device],
                    {sources[device], kDouble},
                    {centres[device], kDouble}};
  };

  for (bool transposed : {false, true}) {
    const auto output =
        trial.Output<T>("output", rows * columns, graph.Longest() * (dims + 1) * channels);
    const auto counts = trial.Output<int32_t>("counts", rows);
    trial.Compare([&](const auto& device) {
      return Call<FlexConv, T>(
          device, FlexConvArgs<T>{terms(device), columns, theta[device], bias[device], transposed,
                                  /*normalize=*/transposed, output[device], counts[device]});
    });
  }

  const auto theta_grad =
      trial.Output<T>("theta_grad", dims * channels * columns, graph.shape.size + 1);
  const auto bias_grad = trial.Output<T>("bias_grad", channels * columns, graph.shape.size + 1);
  trial.Compare([&](const auto& device) {
    return Call<FlexConvWeightGrad, T>(
        device, FlexConvWeightGradArgs<T>{terms(device), columns, upstream[device],
                                          theta_grad[device], bias_grad[device]});
  });

  const auto offsets_grad =
      trial.Output<P, A>("offsets_grad", rows * dims, graph.Longest() * channels * columns);
  trial.Compare([&](const auto& device) {
    return Call<FlexConvOffsetGrad, T>(device,
                                       FlexConvOffsetGradArgs<T>{terms(device),
                                                                 columns,
                                                                 theta[device],
                                                                 upstream[device],
                                                                 {offsets_grad[device], kDouble}});
  });
}

// `inverse` is Inverse(graph).
template <typename T>
void CheckPooling(Trial& trial, const Graph& graph, const Graph& inverse, int64_t channels,
                  bool holes = false) {
  std::vector<T> values = Rows<T>(graph, graph.total_sources(), channels, holes);
  const auto summed = trial.Input(values);
  for (size_t i = 0; i < values.size(); i += 3) values[i] = FromDouble<T>(0.875);
  const auto tied = trial.Input(values);
  const int64_t size = graph.total_rows() * channels;
  for (Reduction reduction : {Reduction::kMax, Reduction::kMean, Reduction::kSum}) {
    const auto features = reduction == Reduction::kMax ? tied : summed;
    const auto output =
        trial.Output<T>("output", size, reduction == Reduction::kMax ? 0 : graph.Longest());
    const auto counts = trial.Output<int32_t>("counts", graph.total_rows());
    trial.Compare([&](const auto& device) {
      return Call<FlexPool, T>(device,
                               FlexPoolArgs<T>{graph[device], channels, reduction, features[device],
                                               output[device], counts[device]});
    });
  }

  const auto winners = trial.Output<int32_t>("winners", size);
  trial.Compare([&](const auto& device) {
    return Call<FlexPoolWinners, T>(
        device, FlexPoolWinnersArgs<T>{graph[device], channels, tied[device], winners[device]});
  });

  const auto upstream = trial.Input(Rows<T>(graph, graph.total_rows(), channels, holes));
  const auto grad =
      trial.Output<T>("features_grad", graph.total_sources() * channels, inverse.Longest());
  trial.Compare([&](const auto& device) {
    return Call<FlexPoolMaxGrad, T>(
        device, FlexPoolMaxGradArgs<T>{inverse[device], channels, upstream[device], winners[device],
                                       grad[device]});
  });
}

template <typename T>
void CheckGroup(Trial& trial, const Graph& graph, int64_t channels) {
  const Graph slots = graph.Slots();
  const auto values = trial.Input(Uniform<T>(slots.total_sources() * channels, 0, 200));
  const auto output = trial.Output<T>("output", slots.total_rows() * channels);
  trial.Compare([&](const auto& device) {
    return Call<Group, T>(
        device, GroupArgs<T>{slots[device], channels, values[device], 222, output[device]});
  });
}

template <typename T>
void CheckKnnGrad(Trial& trial, const Graph& graph, int64_t dims) {
  const Graph slots = Inverse(trial, graph.Slots());
  std::vector<T> lengths = Values<T>(graph, graph.shape.size, 1, 2, 1);
  for (size_t i = 0; i < lengths.size(); i += 5) lengths[i] = i % 2 ? 0 : kInfinity<T>;
  const auto distances = trial.Input(lengths),
             upstream = trial.Input(Rows<T>(graph, graph.shape.size, 1));
  const auto points = trial.Input(Rows<T>(graph, graph.total_sources(), dims));
  const auto queries = trial.Input(Rows<T>(graph, graph.total_rows(), dims));
  const auto points_grad =
      trial.Output<T>("points_grad", graph.total_sources() * dims, slots.Longest());
  const auto queries_grad =
      trial.Output<T>("queries_grad", graph.total_rows() * dims, graph.Longest());
  trial.Compare([&](const auto& device) {
    return Call<KnnGrad, T>(
        device, KnnGradArgs<T>{points[device], queries[device], dims, graph[device], slots[device],
                               distances[device], upstream[device], points_grad[device],
                               queries_grad[device]});
  });
}

struct GraphSizes {
  int64_t batch, rows, sources, width;
};

// Some entries are -1, and so is all of every ninth row.
inline std::vector<int32_t> RandomIndices(GraphSizes sizes) {
  std::vector<int32_t> indices(sizes.batch * sizes.rows * sizes.width);
  for (size_t i = 0; i < indices.size(); ++i) {
    const bool missing = sizes.sources == 0 || Generator()() % 6 == 0 || i / sizes.width % 9 == 4;
    indices[i] = missing ? -1 : Generator()() % sizes.sources;
  }
  return indices;
}

inline Graph Dense(GraphSizes sizes, Mirror<const int32_t> indices) {
  return {{"neighbors", sizes.batch, sizes.rows, sizes.sources, nullptr,
           sizes.batch * sizes.rows * sizes.width, false, sizes.width, nullptr},
          indices,
          {}};
}

inline Graph RandomGraph(Trial& trial, GraphSizes sizes) {
  return Dense(sizes, trial.Input(RandomIndices(sizes)));
}

// Every functor, over the lists and over their inverse.
template <typename T, typename P>
void CheckAll(Trial& trial, const Graph& graph, ConvSizes sizes, bool holes = false) {
  const Graph inverse = Inverse(trial, graph);
  CheckConvolution<T, P>(trial, graph, sizes, holes);
  CheckConvolution<T, P>(trial, inverse, sizes, holes);
  CheckPooling<T>(trial, graph, inverse, sizes.channels, holes);
  CheckPooling<T>(trial, inverse, Inverse(trial, inverse), sizes.channels, holes);
  CheckGroup<uint32_t>(trial, graph, sizes.channels);
  CheckKnnGrad<P>(trial, graph, sizes.dims);
  if (graph.shape.batch == 1) CheckKnnGrad<P>(trial, inverse, sizes.dims);
}

template <typename T, typename P>
void CheckRandom(GraphSizes graph, ConvSizes sizes, bool holes = false) {
  Trial trial;
  CheckAll<T, P>(trial, RandomGraph(trial, graph), sizes, holes);
}

}  // namespace flexops

#endif  // TESTS_GPU_LIST_TRIAL_H_
