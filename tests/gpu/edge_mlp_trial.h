// Compares the maximum of a network over edges, and its gradients, on both devices.
#ifndef TESTS_GPU_EDGE_MLP_TRIAL_H_
#define TESTS_GPU_EDGE_MLP_TRIAL_H_

#include "cc/kernels/edge_mlp/edge_mlp.h"
#include "tests/gpu/list_trial.h"

namespace flexops {

// The masks leave out the points whose values are not finite, so every result must be finite.
template <typename P>
void CheckEdgeMlp(Trial& trial, const Graph& graph, const Mlp& mlp, bool has_terms) {
  const int64_t rows = graph.total_rows(), sources = graph.total_sources();
  const int64_t first = mlp.widths[0], outputs = rows * mlp.outputs();
  const auto mask = [&](int64_t count) {
    std::vector<uint8_t> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = i % 7 != 2;
    return trial.Input(values);
  };
  const auto source_mask = mask(sources), row_mask = mask(rows);
  const auto points = trial.Input(Rows<P>(graph, sources, mlp.dims, true));
  const auto queries = trial.Input(Rows<P>(graph, rows, mlp.dims, true));
  const auto source_terms = trial.Input(Rows<float>(graph, sources, first, true));
  const auto row_terms = trial.Input(Rows<float>(graph, rows, first, true));
  std::vector<float> values = Uniform<float>(mlp.size(), -1, 1);
  values[mlp.BiasAt(0)] = values.back() = 5;  // so that some sums reach a ceiling
  const auto weights = trial.Input(values);
  constexpr bool kDouble = std::is_same_v<P, double>;
  const auto network = [&](const auto& device) {
    return EdgeNetwork<float>{graph[device],
                              mlp,
                              weights[device],
                              {points[device], kDouble},
                              {queries[device], kDouble},
                              source_mask[device],
                              row_mask[device],
                              has_terms ? source_terms[device] : nullptr,
                              has_terms ? row_terms[device] : nullptr};
  };
  double terms = 8 + mlp.dims;
  for (int i = 1; i < mlp.layers; ++i) terms *= std::sqrt(mlp.Inputs(i));

  const auto output = trial.Output<float>("output", outputs, terms);
  const auto winners = trial.Output<int32_t>("winners", outputs);
  trial.Compare([&](const auto& device) {
    return Call<EdgeMlp, float>(
        device, EdgeMlpArgs<float>{network(device), output[device], winners[device]});
  });

  // The true winners, and then any places at all.
  const auto upstream = trial.Input(Rows<float>(graph, rows, mlp.outputs(), true));
  std::vector<int32_t> places(outputs);
  for (int32_t& place : places) place = static_cast<int32_t>(Generator()() % 12) - 2;
  const Mirror<const int32_t> found = {winners.host, winners.device};
  for (const Mirror<const int32_t>& won : {found, trial.Input(places)}) {
    const bool has_grads = has_terms || won.host == found.host;
    Mirror<float> source_grad = {}, row_grad = {};
    if (has_grads) {
      source_grad = trial.Output<float>("source_terms_grad", sources * first, terms * 4);
      row_grad = trial.Output<float>("row_terms_grad", rows * first, terms * 4);
    }
    const auto weights_grad = trial.Output<float>("weights_grad", mlp.size(), terms * (rows + 1));
    trial.Compare([&](const auto& device) {
      return Call<EdgeMlpGrad, float>(
          device,
          EdgeMlpGradArgs<float>{network(device), output[device], won[device], upstream[device],
                                 source_grad[device], row_grad[device], weights_grad[device]});
    });
  }
}

}  // namespace flexops

#endif  // TESTS_GPU_EDGE_MLP_TRIAL_H_
