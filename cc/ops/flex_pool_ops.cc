#include "cc/kernels/flex_pool/flex_pool.h"
#include "cc/ops/adapter.h"
#include "cc/ops/list_inputs.h"

namespace flexops {
namespace {

enum { kFeatures, kNeighbors };

void PoolShapes(ShapeRule& rule, bool ragged) {
  rule.Input(kFeatures, "features", {"B?", "N", "C"});
  ListShapes(rule, kNeighbors, ragged);
  rule.Output({"B?", "M", "C"});
}

struct FlexPoolOp : RaggedAttribute {
  template <typename Source>
  absl::Status ReadAttributes(Source* source) {
    std::string name;
    TF_RETURN_IF_ERROR(source->GetAttr("reduction", &name));
    reduction = name == "max"    ? Reduction::kMax
                : name == "mean" ? Reduction::kMean
                                 : Reduction::kSum;
    return RaggedAttribute::ReadAttributes(source);
  }

  void Shapes(ShapeRule& rule) const {
    PoolShapes(rule, ragged);
    rule.Output({"B?", "M"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return FlexPool<Device, T>()(
        device, {AnyLists(call, kNeighbors, ragged), call["C"], reduction, call.In<T>(kFeatures),
                 call.Out<T>(0), call.Out<int32_t>(1)});
  }

  Reduction reduction;
};

REGISTER_OP("Flexops>FlexPool")
    .Input("features: T")
    .Input("neighbors: int32")
    .Input("neighbor_splits: int64")
    .Output("output: T")
    .Output("counts: int32")
    .Attr("reduction: {'max', 'mean', 'sum'} = 'max'")
    .Attr("ragged: bool = false")
    .Attr(kFeatureTypes)
    .SetShapeFn(ShapeFunction<FlexPoolOp>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>FlexPool"), FlexPoolOp);

// An op of its own, so that inference does not pay for it.
struct FlexPoolWinnersOp : RaggedAttribute {
  void Shapes(ShapeRule& rule) const { PoolShapes(rule, ragged); }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return FlexPoolWinners<Device, T>()(device, {AnyLists(call, kNeighbors, ragged), call["C"],
                                                 call.In<T>(kFeatures), call.Out<int32_t>(0)});
  }
};

REGISTER_OP("Flexops>FlexPoolWinners")
    .Input("features: T")
    .Input("neighbors: int32")
    .Input("neighbor_splits: int64")
    .Output("winners: int32")
    .Attr("ragged: bool = false")
    .Attr(kFeatureTypes)
    .SetShapeFn(ShapeFunction<FlexPoolWinnersOp>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>FlexPoolWinners"), FlexPoolWinnersOp);

struct FlexPoolMaxGradOp : NoAttributes {
  enum { kOutputGrad, kWinners, kInverse };

  void Shapes(ShapeRule& rule) const {
    rule.Input(kOutputGrad, "output_grad", {"B?", "M", "C"});
    rule.Input(kWinners, "winners", {"B?", "M", "C"});
    InverseListShapes(rule, kInverse);
    rule.Output({"B?", "N", "C"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return FlexPoolMaxGrad<Device, T>()(
        device, {InverseLists(call, kInverse), call["C"], call.In<T>(kOutputGrad),
                 call.In<int32_t>(kWinners), call.Out<T>(0)});
  }
};

REGISTER_OP("Flexops>FlexPoolMaxGrad")
    .Input("output_grad: T")
    .Input("winners: int32")
    .Input("inverse: int32")
    .Input("inverse_splits: int64")
    .Output("features_grad: T")
    .Attr(kFeatureTypes)
    .SetShapeFn(ShapeFunction<FlexPoolMaxGradOp>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>FlexPoolMaxGrad"), FlexPoolMaxGradOp);

}  // namespace
}  // namespace flexops
