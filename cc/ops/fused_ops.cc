// Ops that run several layers of a network in one pass. They do not read an input that their
// attributes leave out, and an output that is left out is empty.
#include "cc/kernels/fused/fused.h"
#include "cc/ops/convolution_inputs.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

using FusedTypes = Types<AsNumber, float>;

// The inputs of a DenseLayer. Its rows are "M", and its width is "Cout".
struct DenseLayerInputs {
  static constexpr std::string_view kChannels[kMaxDenseInputs] = {"C0", "C1", "C2"};

  explicit DenseLayerInputs(Declaration& op)
      : values{op.Input("values0: T"), op.Input("values1: T"), op.Input("values2: T")},
        weights{op.Input("weights0: T"), op.Input("weights1: T"), op.Input("weights2: T")},
        count(op.Attr<int64_t>("num_values: int >= 0 = 1")),
        activation(op.Choice<Activation>("activation: {'linear', 'relu', 'relu6'} = 'linear'")) {}

  void Shapes(ShapeRule& rule, int fewest, std::string_view first_rows = "M") const {
    if (count < fewest || count > kMaxDenseInputs) {
      return rule.Fail(InvalidArgument("num_values must be from ", fewest, " to ", kMaxDenseInputs,
                                       ", got ", count));
    }
    for (int i = 0; i < count; ++i) {
      rule.Input(values[i], {"B?", i == 0 ? first_rows : "M", kChannels[i]});
      rule.Input(weights[i], {kChannels[i], "Cout"});
    }
  }

  template <typename T>
  DenseLayer<T> Read(const Call& call) const {
    DenseLayer<T> layer = {call["B?"] * call["M"], call["Cout"], {}, activation};
    for (int i = 0; i < count; ++i) {
      layer.inputs[i] = {call[kChannels[i]], call.In<T>(values[i]), call.In<T>(weights[i])};
    }
    return layer;
  }

  const InputArg values[kMaxDenseInputs], weights[kMaxDenseInputs];
  const int64_t count;
  const Activation activation;
};

// What follows the sum of the layer's products.
struct DenseEnding {
  explicit DenseEnding(Declaration& op)
      : bias(op.Input("feature_bias: T")),
        next_weights(op.Input("next_weights: T")),
        next_bias(op.Input("next_bias: T")),
        addend(op.Input("addend: T")),
        output(op.Output("output: T")),
        has_next(op.Attr<bool>("has_next: bool = false")),
        has_addend(op.Attr<bool>("has_addend: bool = false")) {}

  std::string_view out_channels() const { return has_next ? "Cnext" : "Cout"; }

  void Shapes(ShapeRule& rule) const {
    rule.Input(bias, {"Cout"});
    if (has_next) rule.Input(next_weights, {"Cout", "Cnext"}), rule.Input(next_bias, {"Cnext"});
    if (has_addend) rule.Input(addend, {"B?", "M", out_channels()});
    rule.Output(output, {"B?", "M", out_channels()});
  }

  template <typename T>
  FusedDenseArgs<T> Read(const Call& call, DenseLayer<T> layer, const Lists& lists = {}) const {
    // With no width the weights are empty, and nothing bounds the channels.
    if (layer.width == 0) std::fill_n(layer.inputs, kMaxDenseInputs, DenseInput<T>{});
    return {.layer = layer,
            .bias = call.In<T>(bias),
            .lists = lists,
            .has_next = has_next,
            .out_channels = call[out_channels()],
            .next_weights = call.In<T>(next_weights),
            .next_bias = call.In<T>(next_bias),
            .addend = has_addend ? call.In<T>(addend) : nullptr,
            .output = call.Out<T>(output)};
  }

  const InputArg bias, next_weights, next_bias, addend;
  const OutputArg output;
  const bool has_next, has_addend;
};

struct FusedDenseOp : Declaration {
  using Declaration::Declaration;
  const DenseLayerInputs layer{*this};
  const DenseEnding ending{*this};
  const InputArg indices = Input("indices: int32");
  const bool has_indices = Attr<bool>("has_indices: bool = false");
  const FusedTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    layer.Shapes(rule, 1, has_indices ? "N" : "M");
    if (has_indices) rule.Input(indices, {"B?", "M"});
    ending.Shapes(rule);
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists lists = has_indices ? ListsOfWidth("indices", call["B?"], call["M"], 1, call["N"],
                                                   call.In<int32_t>(indices))
                                    : Lists{};
    return FusedDense<Device, T>()(device, ending.Read(call, layer.Read<T>(call), lists));
  }
};
FLEXOPS_REGISTER_OP("Flexops>FusedDense", FusedDenseOp);

struct FusedFlexConvOp : ConvolutionInputs {
  using ConvolutionInputs::ConvolutionInputs;
  const InputArg neighbor_splits = Input("neighbor_splits: int64");
  const InputArg theta = Input("theta: T");
  const InputArg bias = Input("bias: T");
  const DenseLayerInputs layer{*this};
  const DenseEnding ending{*this};
  const OutputArg counts = Output("counts: int32");
  const bool ragged = Attr<bool>("ragged: bool = false");
  const bool normalize = Attr<bool>("normalize: bool = false");
  const FusedTypes types{*this};
  const tf::DataType position_type = Attr<tf::DataType>(kPositionTypes);

  void Shapes(ShapeRule& rule) const {
    CloudShapes(rule, "N");
    ListShapes(rule, neighbors, neighbor_splits, ragged);
    rule.Input(theta, {"D", "Cin", "Cout"});
    rule.Input(bias, {"Cin", "Cout"});
    layer.Shapes(rule, 0);
    ending.Shapes(rule);
    rule.Output(counts, {"B?", "M"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists lists = AnyLists(call, neighbors, neighbor_splits, ragged);
    return FusedFlexConv<Device, T>()(device, {.dense = ending.Read(call, layer.Read<T>(call)),
                                               .terms = TermsOf<T>(call, lists),
                                               .theta = call.In<T>(theta),
                                               .bias = call.In<T>(bias),
                                               .normalize = normalize,
                                               .counts = call.Out<int32_t>(counts)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>FusedFlexConv", FusedFlexConvOp);

// The gradients of one layer, whose activation gave `result`. Only the first `num_values_grads` of
// the values get theirs. `sums_grad` is the gradient before the activation.
struct FusedDenseGradOp : Declaration {
  using Declaration::Declaration;
  const DenseLayerInputs layer{*this};
  const InputArg result = Input("result: T");
  const InputArg result_grad = Input("result_grad: T");
  const InputArg counts = Input("counts: int32");
  const OutputArg values_grads[kMaxDenseInputs] = {
      Output("values0_grad: T"), Output("values1_grad: T"), Output("values2_grad: T")};
  const OutputArg weights_grads[kMaxDenseInputs] = {
      Output("weights0_grad: T"), Output("weights1_grad: T"), Output("weights2_grad: T")};
  const OutputArg bias_grad = Output("feature_bias_grad: T");
  const OutputArg sums_grad = Output("sums_grad: T");
  const int64_t num_values_grads = Attr<int64_t>("num_values_grads: int >= 0 = 0");
  const bool has_sums_grad = Attr<bool>("has_sums_grad: bool = false");
  const bool has_counts = Attr<bool>("has_counts: bool = false");
  const FusedTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    layer.Shapes(rule, 0);
    if (num_values_grads > layer.count) {
      rule.Fail(InvalidArgument("num_values_grads must be at most num_values, ", layer.count,
                                ", got ", num_values_grads));
    }
    rule.Input(result, {"B?", "M", "Cout"});
    rule.Input(result_grad, {"B?", "M", "Cout"});
    if (has_counts) rule.Input(counts, {"B?", "M"});
    const auto output_if = [&](bool present, OutputArg output, const Dims& dims) {
      present ? rule.Output(output, dims) : rule.OutputSizes(output, {0});
    };
    for (int i = 0; i < kMaxDenseInputs; ++i) {
      output_if(i < num_values_grads, values_grads[i], {"B?", "M", layer.kChannels[i]});
      output_if(i < layer.count, weights_grads[i], {layer.kChannels[i], "Cout"});
    }
    rule.Output(bias_grad, {"Cout"});
    output_if(has_sums_grad, sums_grad, {"B?", "M", "Cout"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    FusedDenseGradArgs<T> args = {.layer = layer.Read<T>(call),
                                  .result = call.In<T>(result),
                                  .result_grad = call.In<T>(result_grad),
                                  .counts = has_counts ? call.In<int32_t>(counts) : nullptr,
                                  .sums_grad = has_sums_grad ? call.Out<T>(sums_grad) : nullptr,
                                  .values_grads = {},
                                  .weights_grads = {},
                                  .bias_grad = call.Out<T>(bias_grad)};
    for (int i = 0; i < layer.count; ++i) {
      if (i < num_values_grads) args.values_grads[i] = call.Out<T>(values_grads[i]);
      args.weights_grads[i] = call.Out<T>(weights_grads[i]);
    }
    return FusedDenseGrad<Device, T>()(device, args);
  }
};
FLEXOPS_REGISTER_OP("Flexops>FusedDenseGrad", FusedDenseGradOp);

}  // namespace
}  // namespace flexops
