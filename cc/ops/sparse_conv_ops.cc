#include "cc/kernels/flex_conv/sparse_conv.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

struct SparseConvOp : Declaration {
  using Declaration::Declaration;
  const InputArg features = Input("features: T");
  const InputArg neighbors = Input("neighbors: int32");
  const InputArg weights = Input("weights: T");
  const OutputArg output = Output("output: T");
  const FeatureTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    rule.Input(features, {"B?", "N", "Cin"});
    rule.Input(neighbors, {"B?", "M", "P"});
    rule.Input(weights, {"P", "Cin", "Cout"});
    rule.Output(output, {"B?", "M", "Cout"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists lists = ListsOfWidth("neighbors", call["B?"], call["M"], call["P"], call["N"],
                                     call.In<int32_t>(neighbors));
    return SparseConv<Device, T>()(device, {.lists = lists,
                                            .slots = call["P"],
                                            .channels = call["Cin"],
                                            .out_channels = call["Cout"],
                                            .features = call.In<T>(features),
                                            .weights = call.In<T>(weights),
                                            .output = call.Out<T>(output),
                                            .output_grad = nullptr,
                                            .weights_grad = nullptr});
  }
};
FLEXOPS_REGISTER_OP("Flexops>SparseConv", SparseConvOp);

// Both gradients of SparseConv. It takes the weights transposed, and gives their gradient so. It
// reads `inverse`, which is InvertNeighbors of `neighbors` by slot; its own gradient reads both.
struct SparseConvGradOp : Declaration {
  using Declaration::Declaration;
  const InputArg features = Input("features: T");
  const InputArg neighbors = Input("neighbors: int32");
  const InputArg weights = Input("weights: T");
  const InputArg output_grad = Input("output_grad: T");
  const InputArg inverse = Input("inverse: int32");
  const InputArg inverse_splits = Input("inverse_splits: int64");
  const OutputArg features_grad = Output("features_grad: T");
  const OutputArg weights_grad = Output("weights_grad: T");
  const FeatureTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    rule.Input(features, {"B?", "N", "Cin"});
    rule.Input(neighbors, {"B?", "M", "P"});
    rule.Input(weights, {"P", "Cout", "Cin"});
    rule.Input(output_grad, {"B?", "M", "Cout"});
    InverseListShapes(rule, inverse, inverse_splits);
    rule.SetProduct("slots", {"M", "P"});
    LimitSlots(rule);
    rule.Output(features_grad, {"B?", "N", "Cin"});
    rule.Output(weights_grad, {"P", "Cout", "Cin"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return SparseConv<Device, T>()(device,
                                   {.lists = InverseLists(call, inverse, inverse_splits, "slots"),
                                    .slots = call["P"],
                                    .channels = call["Cout"],
                                    .out_channels = call["Cin"],
                                    .features = call.In<T>(output_grad),
                                    .weights = call.In<T>(weights),
                                    .output = call.Out<T>(features_grad),
                                    .output_grad = call.In<T>(features),
                                    .weights_grad = call.Out<T>(weights_grad)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>SparseConvGrad", SparseConvGradOp);

}  // namespace
}  // namespace flexops
