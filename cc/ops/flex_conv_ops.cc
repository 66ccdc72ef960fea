#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/ops/convolution_inputs.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

// The transpose reads `inverse`, which is InvertNeighbors of `neighbors`; its gradient reads both.
template <bool kRagged, bool kTranspose>
struct FlexConvOp : ConvolutionInputs {
  using ConvolutionInputs::ConvolutionInputs;
  const InputArg neighbor_splits = InputIf(kRagged, "neighbor_splits: int64");
  const InputArg theta = Input("theta: T");
  const InputArg bias = Input("bias: T");
  const InputArg inverse = InputIf(kTranspose, "inverse: int32");
  const InputArg inverse_splits = InputIf(kTranspose, "inverse_splits: int64");
  const OutputArg output = Output("output: T");
  const OutputArg counts = Output("counts: int32");
  const bool normalize = Attr<bool>("normalize: bool = false");
  const FeatureTypes types{*this};
  const tf::DataType position_type = Attr<tf::DataType>(kPositionTypes);

  void Shapes(ShapeRule& rule) const {
    CloudShapes(rule, kTranspose ? "M" : "N");
    ListShapes(rule, neighbors, neighbor_splits, kRagged);
    rule.Input(theta, {"D", "Cin", "Cout"});
    rule.Input(bias, {"Cin", "Cout"});
    if (kTranspose) InverseListShapes(rule, inverse, inverse_splits);
    rule.Output(output, {"B?", kTranspose ? "N" : "M", "Cout"});
    rule.Output(counts, {"B?", kTranspose ? "N" : "M"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    Terms<T> terms =
        TermsOf<T>(call, kTranspose ? InverseLists(call, inverse, inverse_splits)
                                    : AnyLists(call, neighbors, neighbor_splits, kRagged));
    if (kTranspose) std::swap(terms.source_positions, terms.row_positions);
    return FlexConv<Device, T>()(device, {.terms = terms,
                                          .out_channels = call["Cout"],
                                          .theta = call.In<T>(theta),
                                          .bias = call.In<T>(bias),
                                          .negate_offsets = kTranspose,
                                          .normalize = normalize,
                                          .output = call.Out<T>(output),
                                          .counts = call.Out<int32_t>(counts)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>FlexConv", FlexConvOp<false, false>);
FLEXOPS_REGISTER_OP("Flexops>FlexConvTranspose", FlexConvOp<false, true>);
FLEXOPS_REGISTER_OP("Flexops>RaggedFlexConv", FlexConvOp<true, false>);
FLEXOPS_REGISTER_OP("Flexops>RaggedFlexConvTranspose", FlexConvOp<true, true>);

template <bool kRagged>
struct FlexConvWeightGradOp : ConvolutionInputs {
  using ConvolutionInputs::ConvolutionInputs;
  const InputArg neighbor_splits = InputIf(kRagged, "neighbor_splits: int64");
  const InputArg output_grad = Input("output_grad: T");
  const OutputArg theta_grad = Output("theta_grad: T");
  const OutputArg bias_grad = Output("bias_grad: T");
  const FeatureTypes types{*this};
  const tf::DataType position_type = Attr<tf::DataType>(kPositionTypes);

  void Shapes(ShapeRule& rule) const {
    CloudShapes(rule, "N");
    ListShapes(rule, neighbors, neighbor_splits, kRagged);
    rule.Input(output_grad, {"B?", "M", "Cout"});
    rule.Output(theta_grad, {"D", "Cin", "Cout"});
    rule.Output(bias_grad, {"Cin", "Cout"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists lists = AnyLists(call, neighbors, neighbor_splits, kRagged);
    return FlexConvWeightGrad<Device, T>()(device, {.terms = TermsOf<T>(call, lists),
                                                    .out_channels = call["Cout"],
                                                    .output_grad = call.In<T>(output_grad),
                                                    .theta_grad = call.Out<T>(theta_grad),
                                                    .bias_grad = call.Out<T>(bias_grad)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>FlexConvWeightGrad", FlexConvWeightGradOp<false>);
FLEXOPS_REGISTER_OP("Flexops>RaggedFlexConvWeightGrad", FlexConvWeightGradOp<true>);

// FlexConv and FlexConvWeightGrad at once.
struct FlexConvWithWeightGradOp : ConvolutionInputs {
  using ConvolutionInputs::ConvolutionInputs;
  const InputArg neighbor_splits = Input("neighbor_splits: int64");
  const InputArg theta = Input("theta: T");
  const InputArg bias = Input("bias: T");
  const InputArg output_grad = Input("output_grad: T");
  const OutputArg output = Output("output: T");
  const OutputArg theta_grad = Output("theta_grad: T");
  const OutputArg bias_grad = Output("bias_grad: T");
  const bool ragged = Attr<bool>("ragged: bool = false");
  const FeatureTypes types{*this};
  const tf::DataType position_type = Attr<tf::DataType>(kPositionTypes);

  void Shapes(ShapeRule& rule) const {
    CloudShapes(rule, "N");
    ListShapes(rule, neighbors, neighbor_splits, ragged);
    rule.Input(theta, {"D", "Cin", "Cout"});
    rule.Input(bias, {"Cin", "Cout"});
    rule.Input(output_grad, {"B?", "M", "Cout"});
    rule.Output(output, {"B?", "M", "Cout"});
    rule.Output(theta_grad, {"D", "Cin", "Cout"});
    rule.Output(bias_grad, {"Cin", "Cout"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists lists = AnyLists(call, neighbors, neighbor_splits, ragged);
    return FlexConvWithWeightGrad<Device, T>()(
        device, {.weight_grad = {.terms = TermsOf<T>(call, lists),
                                 .out_channels = call["Cout"],
                                 .output_grad = call.In<T>(output_grad),
                                 .theta_grad = call.Out<T>(theta_grad),
                                 .bias_grad = call.Out<T>(bias_grad)},
                 .theta = call.In<T>(theta),
                 .bias = call.In<T>(bias),
                 .output = call.Out<T>(output)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>FlexConvWithWeightGrad", FlexConvWithWeightGradOp);

struct FlexConvOffsetGradOp : ConvolutionInputs {
  using ConvolutionInputs::ConvolutionInputs;
  const InputArg neighbor_splits = Input("neighbor_splits: int64");
  const InputArg theta = Input("theta: T");
  const InputArg output_grad = Input("output_grad: T");
  const OutputArg offsets_grad = Output("offsets_grad: P");
  const bool ragged = Attr<bool>("ragged: bool = false");
  const FeatureTypes types{*this};
  const tf::DataType position_type = Attr<tf::DataType>(kPositionTypes);

  void Shapes(ShapeRule& rule) const {
    CloudShapes(rule, "N");
    ListShapes(rule, neighbors, neighbor_splits, ragged);
    rule.Input(theta, {"D", "Cin", "Cout"});
    rule.Input(output_grad, {"B?", "M", "Cout"});
    rule.Output(offsets_grad, {"B?", "M", "D"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists lists = AnyLists(call, neighbors, neighbor_splits, ragged);
    return FlexConvOffsetGrad<Device, T>()(device,
                                           {.terms = TermsOf<T>(call, lists),
                                            .out_channels = call["Cout"],
                                            .theta = call.In<T>(theta),
                                            .output_grad = call.In<T>(output_grad),
                                            .offsets_grad = call.OutPositions(offsets_grad)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>FlexConvOffsetGrad", FlexConvOffsetGradOp);

}  // namespace
}  // namespace flexops
