// Compares the offsets, and the convolutions whose rows fill only some slots, on both devices.
#ifndef TESTS_GPU_SLOT_TRIAL_H_
#define TESTS_GPU_SLOT_TRIAL_H_

#include "cc/kernels/flex_conv/kernel_points.h"
#include "cc/kernels/flex_conv/sparse_conv.h"
#include "cc/kernels/offsets/offsets.h"
#include "tests/gpu/list_trial.h"

namespace flexops {

template <typename P>
void CheckOffsets(Trial& trial, const Graph& graph, int64_t dims) {
  const auto sources = trial.Input(Rows<P>(graph, graph.total_sources(), dims, true));
  const auto centres = trial.Input(Rows<P>(graph, graph.total_rows(), dims, true));
  const auto offsets = trial.Output<P>("offsets", graph.shape.size * dims);
  const auto slots = trial.Output<int32_t>("slots", graph.shape.size);
  trial.Compare([&](const auto& device) {
    return Call<EdgeOffsets, P>(
        device, EdgeOffsetsArgs<P>{graph[device], dims, sources[device], centres[device],
                                   offsets[device], slots[device]});
  });
}

// With `holes`, the same rows are not finite in every input, so every result must be finite.
template <typename T, typename P>
void CheckKernelPoints(Trial& trial, const Graph& graph, ConvSizes sizes, int64_t size,
                       bool holes) {
  const int64_t dims = sizes.dims, channels = sizes.channels, columns = sizes.out_channels;
  const int64_t rows = graph.total_rows();
  const auto features = trial.Input(Rows<T>(graph, graph.total_sources(), channels, holes));
  const auto sources = trial.Input(Rows<P>(graph, graph.total_sources(), dims, holes));
  const auto centres = trial.Input(Rows<P>(graph, rows, dims, holes));
  const auto upstream = trial.Input(Rows<T>(graph, rows, columns, holes));
  const auto points = trial.Input(Uniform<P>(size * dims, -1, 1));
  const auto weights = trial.Input(Rows<T>(graph, size * channels, columns));
  constexpr bool kDouble = std::is_same_v<P, double>;
  const auto terms = [&](const auto& device) {
    return Terms<T>{graph[device],
                    dims,
                    channels,
                    features[device],
                    {sources[device], kDouble},
                    {centres[device], kDouble}};
  };
  const auto kernel = [&](const auto& device) {
    return PointKernel<T>{size, columns, {points[device], kDouble}, 1.3, weights[device]};
  };

  for (bool backwards : {false, true}) {
    const auto output =
        trial.Output<T>("output", rows * columns, graph.Longest() * size * channels);
    Mirror<int32_t> counts = {};
    Mirror<T> weights_grad = {};
    if (backwards) {
      weights_grad =
          trial.Output<T>("weights_grad", size * channels * columns, graph.shape.size + 1);
    } else {
      counts = trial.Output<int32_t>("counts", rows);
    }
    trial.Compare([&](const auto& device) {
      return Call<KernelPointConv, T>(
          device, KernelPointConvArgs<T>{terms(device), kernel(device), /*normalize=*/!backwards,
                                         output[device], counts[device], upstream[device],
                                         weights_grad[device]});
    });
  }

  using Narrower = std::conditional_t<kDouble, Accumulator<T>, float>;
  const auto kernel_grad = trial.Output<P, Narrower>("kernel_grad", rows * size * (dims + 1),
                                                     graph.Longest() * channels * columns);
  trial.Compare([&](const auto& device) {
    return Call<KernelPointGrad, T>(
        device,
        KernelPointGradArgs<T>{
            terms(device), kernel(device), upstream[device], {kernel_grad[device], kDouble}});
  });
}

// Over dense lists, and over their inverse by slot.
template <typename T>
void CheckSparse(Trial& trial, const Graph& table, int64_t channels, int64_t columns) {
  const int64_t slots = table.shape.width, batch = table.shape.batch;
  for (const Graph& graph : {table, Inverse(trial, table.Slots())}) {
    const int64_t rows = graph.total_rows();
    const int64_t sources = graph.shape.ragged ? table.shape.rows : table.shape.sources;
    const auto features = trial.Input(Rows<T>(graph, batch * sources, channels));
    const auto weights = trial.Input(Rows<T>(graph, slots * channels, columns));
    const auto upstream = trial.Input(Rows<T>(graph, rows, columns));
    const auto output = trial.Output<T>("output", rows * columns, graph.Longest() * channels);
    Mirror<T> weights_grad = {};
    if (graph.shape.ragged) {
      weights_grad =
          trial.Output<T>("weights_grad", slots * channels * columns, batch * sources + 1);
    }
    trial.Compare([&](const auto& device) {
      return Call<SparseConv, T>(
          device, SparseConvArgs<T>{graph[device], slots, channels, columns, features[device],
                                    weights[device], output[device], upstream[device],
                                    weights_grad[device]});
    });
  }
}

template <typename T, typename P>
void CheckSlots(GraphSizes graph_sizes, ConvSizes sizes, int64_t kernel_size, bool holes = false) {
  Trial trial;
  const Graph graph = RandomGraph(trial, graph_sizes), inverse = Inverse(trial, graph);
  CheckOffsets<P>(trial, graph, sizes.dims);
  if (graph_sizes.batch == 1) CheckOffsets<P>(trial, inverse, sizes.dims);
  CheckKernelPoints<T, P>(trial, graph, sizes, kernel_size, holes);
  CheckKernelPoints<T, P>(trial, inverse, sizes, kernel_size, holes);
  CheckSparse<T>(trial, graph, sizes.channels, sizes.out_channels);
}

}  // namespace flexops

#endif  // TESTS_GPU_SLOT_TRIAL_H_
