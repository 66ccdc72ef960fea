// Compares the functors that do several things in one pass, on both devices.
#ifndef TESTS_GPU_FUSED_TRIAL_H_
#define TESTS_GPU_FUSED_TRIAL_H_

#include "cc/kernels/fused/fused.h"
#include "tests/gpu/list_trial.h"

namespace flexops {

struct FusedSizes {
  int64_t channels[kMaxDenseInputs], width;
  Activation activation;
  bool has_options;  // a next layer, an addend, and all else that may be left out
};

// The dense layers have a row for each of the graph's lists, whose width is 1 if they gather.
inline void CheckFused(GraphSizes graph_sizes, FusedSizes sizes) {
  Trial trial;
  const Graph graph = RandomGraph(trial, graph_sizes);
  const bool options = sizes.has_options, gathers = options && graph_sizes.width == 1;
  const int64_t rows = graph.total_rows(), sources = graph.total_sources(), width = sizes.width;
  const int64_t dims = 3, features_width = 5, last = options ? 6 : width;
  const auto floats = [&](int64_t count) { return trial.Input(Uniform<float>(count, -1, 1)); };
  Mirror<const float> values[kMaxDenseInputs], weights[kMaxDenseInputs];
  for (int i = 0; i < kMaxDenseInputs; ++i) {
    values[i] = floats((i == 0 ? std::max(rows, sources) : rows) * sizes.channels[i]);
    weights[i] = floats(sizes.channels[i] * width);
  }
  const auto layer = [&](const auto& device) {
    DenseLayer<float> layer = {rows, width, {}, sizes.activation};
    for (int i = 0; i < kMaxDenseInputs; ++i) {
      layer.inputs[i] = {sizes.channels[i], values[i][device], weights[i][device]};
    }
    return layer;
  };
  // Large enough for some sums to reach the ceiling.
  const auto bias = trial.Input(Uniform<float>(width, -1, 7));
  const auto next_weights = floats(width * last), next_bias = floats(last);
  const auto addend = floats(rows * last);
  const auto dense = [&](const auto& device, Lists lists, Mirror<float> output) {
    return FusedDenseArgs<float>{layer(device),
                                 bias[device],
                                 lists,
                                 options,
                                 last,
                                 next_weights[device],
                                 next_bias[device],
                                 options ? addend[device] : nullptr,
                                 output[device]};
  };
  const double terms = (8 + sizes.channels[0] + sizes.channels[1] + sizes.channels[2] +
                        graph.Longest() * (dims + 1) * features_width) *
                       (options ? width + 1 : 1);

  const auto output = trial.Output<float>("output", rows * last, terms);
  trial.Compare([&](const auto& device) {
    return Call<FusedDense, float>(device,
                                   dense(device, gathers ? graph[device] : Lists{}, output));
  });

  const auto features = floats(sources * features_width);
  const auto positions = floats(sources * dims), centres = floats(rows * dims);
  const auto theta = floats(dims * features_width * width), filter = floats(features_width * width);
  const auto moments = [&](const auto& device) {
    return Terms<float>{
        graph[device],           dims, features_width, features[device], {positions[device], false},
        {centres[device], false}};
  };
  const auto convolved = trial.Output<float>("convolved", rows * last, terms);
  const auto counts = trial.Output<int32_t>("counts", rows);
  trial.Compare([&](const auto& device) {
    return Call<FusedFlexConv, float>(
        device, FusedFlexConvArgs<float>{dense(device, {}, convolved), moments(device),
                                         theta[device], filter[device], options, counts[device]});
  });

  const auto result = trial.Input(Uniform<float>(rows * width, -2, 8));
  const auto upstream = floats(rows * width);
  Mirror<float> values_grads[kMaxDenseInputs] = {}, weights_grads[kMaxDenseInputs], sums_grad = {};
  for (int i = 0; i < kMaxDenseInputs; ++i) {
    const int64_t channels = sizes.channels[i];
    weights_grads[i] = trial.Output<float>("weights_grad", channels * width, rows + 1);
    if (options) values_grads[i] = trial.Output<float>("values_grad", rows * channels, width + 1);
  }
  if (options) sums_grad = trial.Output<float>("sums_grad", rows * width, 1);
  const auto bias_grad = trial.Output<float>("bias_grad", width, rows + 1);
  trial.Compare([&](const auto& device) {
    return Call<FusedDenseGrad, float>(
        device, FusedDenseGradArgs<float>{
                    layer(device),
                    result[device],
                    upstream[device],
                    options ? counts[device] : nullptr,
                    sums_grad[device],
                    {values_grads[0][device], values_grads[1][device], values_grads[2][device]},
                    {weights_grads[0][device], weights_grads[1][device], weights_grads[2][device]},
                    bias_grad[device]});
  });

  const int64_t filter_size = features_width * width;
  const auto plain = trial.Output<float>("plain", rows * width, terms);
  const auto theta_grad =
      trial.Output<float>("theta_grad", dims * filter_size, graph.shape.size + 1);
  const auto filter_grad = trial.Output<float>("filter_grad", filter_size, graph.shape.size + 1);
  trial.Compare([&](const auto& device) {
    return Call<FlexConvWithWeightGrad, float>(
        device, FlexConvWithWeightGradArgs<float>{{moments(device), width, upstream[device],
                                                   theta_grad[device], filter_grad[device]},
                                                  theta[device],
                                                  filter[device],
                                                  plain[device]});
  });
}

}  // namespace flexops

#endif  // TESTS_GPU_FUSED_TRIAL_H_
