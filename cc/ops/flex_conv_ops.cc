#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/ops/adapter.h"
#include "cc/ops/list_inputs.h"

namespace flexops {
namespace {

// Every op here starts with these inputs.
enum { kFeatures, kPositions, kQueryPositions, kNeighbors };

constexpr char kPositionTypes[] = "P: {float, double}";

// `feature_rows` is "N" or, for the transpose, "M".
void CloudShapes(ShapeRule& rule, std::string_view feature_rows) {
  rule.Input(kPositions, "positions", {"B?", "N", "D"});
  rule.Input(kQueryPositions, "query_positions", {"B?", "M", "D"});
  rule.Input(kFeatures, "features", {"B?", feature_rows, "Cin"});
}

template <typename T>
Terms<T> TermsOf(const Call& call, const Lists& lists) {
  // With no output channel the weights are empty, and nothing bounds the input channels.
  return {lists,
          call["D"],
          call["Cout"] == 0 ? 0 : call["Cin"],
          call.In<T>(kFeatures),
          call.InPositions(kPositions),
          call.InPositions(kQueryPositions)};
}

template <bool kTranspose>
struct FlexConvOp {
  enum { kTheta = kNeighbors + 1, kBias, kInverse };

  template <typename Source>
  absl::Status ReadAttributes(Source* source) {
    return source->GetAttr("normalize", &normalize);
  }

  void Shapes(ShapeRule& rule) const {
    CloudShapes(rule, kTranspose ? "M" : "N");
    DenseListShapes(rule, kNeighbors);
    rule.Input(kTheta, "theta", {"D", "Cin", "Cout"});
    rule.Input(kBias, "bias", {"Cin", "Cout"});
    if (kTranspose) InverseListShapes(rule, kInverse);
    rule.Output({"B?", kTranspose ? "N" : "M", "Cout"});
    rule.Output({"B?", kTranspose ? "N" : "M"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    Terms<T> terms =
        TermsOf<T>(call, kTranspose ? InverseLists(call, kInverse) : DenseLists(call, kNeighbors));
    if (kTranspose) std::swap(terms.source_positions, terms.row_positions);
    return FlexConv<Device, T>()(
        device, {terms, call["Cout"], call.In<T>(kTheta), call.In<T>(kBias), kTranspose, normalize,
                 call.Out<T>(0), call.Out<int32_t>(1)});
  }

  bool normalize;
};

REGISTER_OP("Flexops>FlexConv")
    .Input("features: T")
    .Input("positions: P")
    .Input("query_positions: P")
    .Input("neighbors: int32")
    .Input("theta: T")
    .Input("bias: T")
    .Output("output: T")
    .Output("counts: int32")
    .Attr("normalize: bool = false")
    .Attr(kFeatureTypes)
    .Attr(kPositionTypes)
    .SetShapeFn(ShapeFunction<FlexConvOp<false>>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>FlexConv"), FlexConvOp<false>);

// The kernel reads `inverse`, which is InvertNeighbors of `neighbors`; the gradient reads both.
REGISTER_OP("Flexops>FlexConvTranspose")
    .Input("features: T")
    .Input("positions: P")
    .Input("query_positions: P")
    .Input("neighbors: int32")
    .Input("theta: T")
    .Input("bias: T")
    .Input("inverse: int32")
    .Input("inverse_splits: int64")
    .Output("output: T")
    .Output("counts: int32")
    .Attr("normalize: bool = false")
    .Attr(kFeatureTypes)
    .Attr(kPositionTypes)
    .SetShapeFn(ShapeFunction<FlexConvOp<true>>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>FlexConvTranspose"), FlexConvOp<true>);

struct FlexConvWeightGradOp : NoAttributes {
  enum { kOutputGrad = kNeighbors + 1 };

  void Shapes(ShapeRule& rule) const {
    CloudShapes(rule, "N");
    DenseListShapes(rule, kNeighbors);
    rule.Input(kOutputGrad, "output_grad", {"B?", "M", "Cout"});
    rule.Output({"D", "Cin", "Cout"});
    rule.Output({"Cin", "Cout"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return FlexConvWeightGrad<Device, T>()(
        device, {TermsOf<T>(call, DenseLists(call, kNeighbors)), call["Cout"],
                 call.In<T>(kOutputGrad), call.Out<T>(0), call.Out<T>(1)});
  }
};

REGISTER_OP("Flexops>FlexConvWeightGrad")
    .Input("features: T")
    .Input("positions: P")
    .Input("query_positions: P")
    .Input("neighbors: int32")
    .Input("output_grad: T")
    .Output("theta_grad: T")
    .Output("bias_grad: T")
    .Attr(kFeatureTypes)
    .Attr(kPositionTypes)
    .SetShapeFn(ShapeFunction<FlexConvWeightGradOp>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>FlexConvWeightGrad"), FlexConvWeightGradOp);

struct FlexConvOffsetGradOp : RaggedAttribute {
  enum { kTheta = kNeighbors + 2, kOutputGrad };

  void Shapes(ShapeRule& rule) const {
    CloudShapes(rule, "N");
    ListShapes(rule, kNeighbors, ragged);
    rule.Input(kTheta, "theta", {"D", "Cin", "Cout"});
    rule.Input(kOutputGrad, "output_grad", {"B?", "M", "Cout"});
    rule.Output({"B?", "M", "D"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return FlexConvOffsetGrad<Device, T>()(
        device, {TermsOf<T>(call, AnyLists(call, kNeighbors, ragged)), call["Cout"],
                 call.In<T>(kTheta), call.In<T>(kOutputGrad), call.OutPositions(0)});
  }
};

REGISTER_OP("Flexops>FlexConvOffsetGrad")
    .Input("features: T")
    .Input("positions: P")
    .Input("query_positions: P")
    .Input("neighbors: int32")
    .Input("neighbor_splits: int64")
    .Input("theta: T")
    .Input("output_grad: T")
    .Output("offsets_grad: P")
    .Attr("ragged: bool = false")
    .Attr(kFeatureTypes)
    .Attr(kPositionTypes)
    .SetShapeFn(ShapeFunction<FlexConvOffsetGradOp>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>FlexConvOffsetGrad"), FlexConvOffsetGradOp);

}  // namespace
}  // namespace flexops
