#include "cc/kernels/flex_pool/flex_pool.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

struct PoolInputs : Declaration {
  using Declaration::Declaration;
  const InputArg features = Input("features: T");
  const InputArg neighbors = Input("neighbors: int32");
  const InputArg neighbor_splits = Input("neighbor_splits: int64");

  void InputShapes(ShapeRule& rule, bool ragged) const {
    rule.Input(features, {"B?", "N", "C"});
    ListShapes(rule, neighbors, neighbor_splits, ragged);
  }
};

struct FlexPoolOp : PoolInputs {
  using PoolInputs::PoolInputs;
  const OutputArg output = Output("output: T");
  const OutputArg counts = Output("counts: int32");
  const Reduction reduction = Choice<Reduction>("reduction: {'max', 'mean', 'sum'} = 'max'");
  const bool ragged = Attr<bool>("ragged: bool = false");
  const FeatureTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    InputShapes(rule, ragged);
    rule.Output(output, {"B?", "M", "C"});
    rule.Output(counts, {"B?", "M"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return FlexPool<Device, T>()(device,
                                 {.lists = AnyLists(call, neighbors, neighbor_splits, ragged),
                                  .channels = call["C"],
                                  .reduction = reduction,
                                  .features = call.In<T>(features),
                                  .output = call.Out<T>(output),
                                  .counts = call.Out<int32_t>(counts)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>FlexPool", FlexPoolOp);

// An op of its own, so that inference does not pay for it.
struct FlexPoolWinnersOp : PoolInputs {
  using PoolInputs::PoolInputs;
  const OutputArg winners = Output("winners: int32");
  const bool ragged = Attr<bool>("ragged: bool = false");
  const FeatureTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    InputShapes(rule, ragged);
    rule.Output(winners, {"B?", "M", "C"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return FlexPoolWinners<Device, T>()(
        device, {.lists = AnyLists(call, neighbors, neighbor_splits, ragged),
                 .channels = call["C"],
                 .features = call.In<T>(features),
                 .winners = call.Out<int32_t>(winners)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>FlexPoolWinners", FlexPoolWinnersOp);

struct FlexPoolMaxGradOp : Declaration {
  using Declaration::Declaration;
  const InputArg output_grad = Input("output_grad: T");
  const InputArg winners = Input("winners: int32");
  const InputArg inverse = Input("inverse: int32");
  const InputArg inverse_splits = Input("inverse_splits: int64");
  const OutputArg features_grad = Output("features_grad: T");
  const FeatureTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    rule.Input(output_grad, {"B?", "M", "C"});
    rule.Input(winners, {"B?", "M", "C"});
    InverseListShapes(rule, inverse, inverse_splits);
    rule.Output(features_grad, {"B?", "N", "C"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return FlexPoolMaxGrad<Device, T>()(device,
                                        {.inverse = InverseLists(call, inverse, inverse_splits),
                                         .channels = call["C"],
                                         .output_grad = call.In<T>(output_grad),
                                         .winners = call.In<int32_t>(winners),
                                         .features_grad = call.Out<T>(features_grad)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>FlexPoolMaxGrad", FlexPoolMaxGradOp);

}  // namespace
}  // namespace flexops
