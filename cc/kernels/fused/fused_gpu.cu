// A GPU runs the layers one after another, with a thread for each value. These kernels serve graphs
// that were traced without a GPU; beside one, the networks use TensorFlow's matrix products.
#include "cc/kernels/common/launch.cuh"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/fused/fused.h"

namespace flexops {
namespace {

// One layer, its activation and the addend. Its sums start from `start`, unless that is null.
struct ApplyLayer {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / layer.width, column = i % layer.width;
    float sum = start ? start[i] : 0;
#pragma unroll
    for (int j = 0; j < kMaxDenseInputs; ++j) {
      const DenseInput<float> input = layer.inputs[j];
      int64_t source = row;
      if (j == 0 && lists.indices) {
        const int32_t index = lists.indices[row];
        source = IsSource(lists, index) ? row / lists.rows * lists.sources + index : -1;
      }
      for (int64_t c = 0; c < input.channels; ++c) {
        const float value = source < 0 ? 0 : input.values[source * input.channels + c];
        sum += value * input.weights[c * layer.width + column];
      }
    }
    sum += bias[column];
    if (sum < Floor(layer.activation)) sum = 0;
    if (sum > Ceiling(layer.activation)) sum = Ceiling(layer.activation);
    output[i] = addend ? sum + addend[i] : sum;
  }

  DenseLayer<float> layer;
  Lists lists;
  const float *start, *bias, *addend;
  float* output;
};

// The first layer works in place in `result`, which holds a first term if `is_started`.
Status ApplyLayers(const Gpu& gpu, const FusedDenseArgs<float>& args, bool is_started,
                   float* result) {
  const DenseLayer<float>& layer = args.layer;
  FLEXOPS_RETURN_IF_ERROR(
      ForEach(gpu, layer.rows * layer.width,
              ApplyLayer{layer, args.lists, is_started ? result : nullptr, args.bias,
                         args.has_next ? nullptr : args.addend, result}));
  if (!args.has_next) return {};
  const DenseLayer<float> next = {layer.rows,
                                  args.out_channels,
                                  {{layer.width, result, args.next_weights}},
                                  Activation::kLinear};
  return ForEach(gpu, next.rows * next.width,
                 ApplyLayer{next, {}, nullptr, args.next_bias, args.addend, args.output});
}

float* FirstResult(const Gpu& gpu, const FusedDenseArgs<float>& args) {
  return args.has_next ? gpu.Allocate<float>(args.layer.rows, args.layer.width) : args.output;
}

Status Dense(const Gpu& gpu, const FusedDenseArgs<float>& args) {
  return ApplyLayers(gpu, args, false, FirstResult(gpu, args));
}

Status Convolve(const Gpu& gpu, const FusedFlexConvArgs<float>& args) {
  float* const result = FirstResult(gpu, args.dense);
  FLEXOPS_RETURN_IF_ERROR(
      FlexConv<Gpu, float>()(gpu, {args.terms, args.dense.layer.width, args.theta, args.bias,
                                   /*negate_offsets=*/false, args.normalize, result, args.counts}));
  return ApplyLayers(gpu, args.dense, true, result);
}

struct FindSumsGrad {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const Activation activation = args.layer.activation;
    const bool passes = activation == Activation::kLinear ||
                        (args.result[i] > 0 && !(args.result[i] >= Ceiling(activation)));
    grad[i] = passes ? args.result_grad[i] : 0;
    if (!args.sums_grad) return;
    args.sums_grad[i] = grad[i] / (args.counts ? Max(args.counts[i / args.layer.width], 1) : 1);
  }

  FusedDenseGradArgs<float> args;
  float* grad;
};

struct FindValuesGrad {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / input.channels, channel = i % input.channels;
    float sum = 0;
    for (int64_t c = 0; c < width; ++c) {
      sum += grad[row * width + c] * input.weights[channel * width + c];
    }
    values_grad[i] = sum;
  }

  DenseInput<float> input;
  int64_t width;
  const float* grad;
  float* values_grad;
};

// Cuts the rows into parts, and finds each part's share of valuesᵀ * grad. Null values are ones.
struct SumParts {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t column = i % width, channel = i / width % channels, part = i / width / channels;
    float sum = 0;
    for (int64_t row = part * part_rows; row < Min(rows, (part + 1) * part_rows); ++row) {
      sum += (values ? values[row * channels + channel] : 1) * grad[row * width + column];
    }
    sums[i] = sum;
  }

  int64_t rows, part_rows, channels, width;
  const float *values, *grad;
  float* sums;
};

// The parts depend on the shapes alone, and so does the order of the sum.
Status WeightsGrad(const Gpu& gpu, const DenseLayer<float>& layer, int64_t channels,
                   const float* values, const float* grad, float* weights_grad) {
  constexpr int64_t kThreads = 1 << 20, kFewestRows = 64;
  const int64_t size = channels * layer.width;
  if (size == 0) return {};
  const int64_t part_rows = Max(CeilDiv(layer.rows, CeilDiv(kThreads, size)), kFewestRows);
  const int64_t parts = CeilDiv(layer.rows, part_rows);
  float* const partials = gpu.Allocate<float>(parts, size);
  FLEXOPS_RETURN_IF_ERROR(
      ForEach(gpu, parts * size,
              SumParts{layer.rows, part_rows, channels, layer.width, values, grad, partials}));
  return ForEach(gpu, size, SumParts{parts, parts, 1, size, nullptr, partials, weights_grad});
}

Status DenseGrad(const Gpu& gpu, const FusedDenseGradArgs<float>& args) {
  const DenseLayer<float>& layer = args.layer;
  float* const grad = gpu.Allocate<float>(layer.rows, layer.width);
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, layer.rows * layer.width, FindSumsGrad{args, grad}));
  for (int i = 0; i < kMaxDenseInputs; ++i) {
    const DenseInput<float>& input = layer.inputs[i];
    FLEXOPS_RETURN_IF_ERROR(
        WeightsGrad(gpu, layer, input.channels, input.values, grad, args.weights_grads[i]));
    if (!args.values_grads[i]) continue;
    FLEXOPS_RETURN_IF_ERROR(
        ForEach(gpu, layer.rows * input.channels,
                FindValuesGrad{input, layer.width, grad, args.values_grads[i]}));
  }
  return WeightsGrad(gpu, layer, 1, nullptr, grad, args.bias_grad);
}

}  // namespace

FLEXOPS_DEFINE_FUNCTOR(FusedDense, Gpu, float, Dense)
FLEXOPS_DEFINE_FUNCTOR(FusedFlexConv, Gpu, float, Convolve)
FLEXOPS_DEFINE_FUNCTOR(FusedDenseGrad, Gpu, float, DenseGrad)

}  // namespace flexops
