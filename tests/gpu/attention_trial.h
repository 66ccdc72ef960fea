// Compares the steps of attention on both devices.
#ifndef TESTS_GPU_ATTENTION_TRIAL_H_
#define TESTS_GPU_ATTENTION_TRIAL_H_

#include "cc/kernels/attention/attention.h"
#include "tests/gpu/list_trial.h"

namespace flexops {

// Values in (-1, 1) for each edge, and NaN for each -1.
template <typename T>
std::vector<T> AtEdges(const Graph& graph, int64_t columns) {
  std::vector<T> values = Values<T>(graph, graph.shape.size * columns, -1, 1, 0.125);
  for (size_t i = 0; i < values.size(); ++i) {
    if (graph.indices.host[i / columns] < 0) values[i] = NAN;
  }
  return values;
}

template <typename T>
void CheckGrouped(Trial& trial, const Graph& graph, int64_t groups, int64_t width) {
  using A = Accumulator<T>;
  const int64_t channels = groups * width;
  const Graph inverse = Inverse(trial, graph.Slots());
  const auto values = trial.Input(Rows<T>(graph, graph.total_sources(), channels));
  const auto rows = trial.Input(Rows<A>(inverse, graph.total_rows(), channels));
  const auto weights = trial.Input(AtEdges<A>(graph, groups));

  const auto dots = trial.Output<A>("dots", graph.shape.size * groups, width + 1);
  trial.Compare([&](const auto& device) {
    return Call<GroupedDots, T>(
        device, GroupedDotsArgs<T>{graph[device], groups, width, values[device], rows[device],
                                   dots[device]});
  });
  const auto sums = trial.Output<A>("sums", graph.total_rows() * channels, graph.Longest());
  trial.Compare([&](const auto& device) {
    return Call<GroupedSum, T>(
        device, GroupedSumArgs<T>{graph[device], groups, width, values[device], weights[device],
                                  sums[device]});
  });
  const auto spread =
      trial.Output<T>("spread", graph.total_sources() * channels, inverse.Longest());
  trial.Compare([&](const auto& device) {
    return Call<GroupedSumTranspose, T>(
        device, GroupedSumTransposeArgs<T>{graph[device], inverse[device], groups, width,
                                           rows[device], weights[device], spread[device]});
  });
}

// With `extremes`, some logits are huge, infinite or NaN.
template <typename T>
void CheckWithinLists(Trial& trial, const Graph& graph, int64_t height, int64_t groups,
                      bool extremes = false) {
  const int64_t size = graph.shape.size * groups, cells = graph.total_rows() * height * groups;
  std::vector<T> values = AtEdges<T>(graph, groups);
  const T odd[] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY, 1e30, -1e30, INFINITY, NAN};
  for (T& value : values) {
    if (extremes && Generator()() % 3 == 0) value = odd[Generator()() % 8];
  }
  const auto logits = trial.Input(values);
  const auto left = trial.Input(AtEdges<T>(graph, height));
  const auto right = trial.Input(AtEdges<T>(graph, groups));
  const auto upstream = trial.Input(AtEdges<T>(graph, groups));
  const auto matrices = trial.Input(Rows<T>(graph, cells, 1));

  const auto weights = trial.Output<T>("weights", size, 2);
  trial.Compare([&](const auto& device) {
    return Call<ListSoftmax, T>(
        device, ListSoftmaxArgs<T>{graph[device], groups, logits[device], weights[device]});
  });
  const auto grad = trial.Output<T>("logits_grad", size, graph.Longest());
  trial.Compare([&](const auto& device) {
    return Call<ListSoftmaxGrad, T>(
        device, ListSoftmaxGradArgs<T>{graph[device], groups, right[device], upstream[device],
                                       grad[device]});
  });
  const auto outer = trial.Output<T>("outer", cells, graph.Longest());
  trial.Compare([&](const auto& device) {
    return Call<ListOuter, T>(device, ListOuterArgs<T>{graph[device], height, groups, left[device],
                                                       right[device], outer[device]});
  });
  const auto product = trial.Output<T>("product", size, height + 1);
  trial.Compare([&](const auto& device) {
    return Call<ListProduct, T>(
        device, ListProductArgs<T>{graph[device], height, groups, left[device], matrices[device],
                                   product[device]});
  });
}

}  // namespace flexops

#endif  // TESTS_GPU_ATTENTION_TRIAL_H_
