// What interpolation and normals do with the neighbours that a search has found.
#include "cc/kernels/interpolate/interpolate.h"
#include "cc/kernels/normals/normals.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

constexpr char kWeightTypes[] = "W: {float, double}";

// This op, its transpose and NeighborDots are one another's gradients. The transpose reads
// `inverse`, which is InvertNeighbors of `neighbors`, by slot.
template <bool kTranspose>
struct WeightedSumOp : Declaration {
  using Declaration::Declaration;
  const InputArg features = Input("features: T");
  const InputArg neighbors = Input("neighbors: int32");
  const InputArg weights = Input("weights: W");
  const InputArg inverse = InputIf(kTranspose, "inverse: int32");
  const InputArg inverse_splits = InputIf(kTranspose, "inverse_splits: int64");
  const OutputArg output = Output("output: T");
  const FeatureTypes types{*this};
  const tf::DataType weight_type = Attr<tf::DataType>(kWeightTypes);

  void Shapes(ShapeRule& rule) const {
    rule.Input(features, {"B?", kTranspose ? "M" : "N", "C"});
    DenseListShapes(rule, neighbors);
    rule.Input(weights, {"B?", "M", "K"});
    if (kTranspose) {
      InverseListShapes(rule, inverse, inverse_splits);
      rule.SetProduct("slots", {"M", "K"});
      LimitSlots(rule);
    }
    rule.Output(output, {"B?", kTranspose ? "N" : "M", "C"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists lists = kTranspose ? InverseLists(call, inverse, inverse_splits, "slots")
                                   : DenseLists(call, neighbors);
    return WeightedSum<Device, T>()(device, {.lists = lists,
                                             .slots_per_row = kTranspose ? call["K"] : 0,
                                             .channels = call["C"],
                                             .features = call.In<T>(features),
                                             .weights = call.InPositions(weights),
                                             .output = call.Out<T>(output)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>WeightedSum", WeightedSumOp<false>);
FLEXOPS_REGISTER_OP("Flexops>WeightedSumTranspose", WeightedSumOp<true>);

struct NeighborDotsOp : Declaration {
  using Declaration::Declaration;
  const InputArg features = Input("features: T");
  const InputArg neighbors = Input("neighbors: int32");
  const InputArg rows = Input("rows: T");
  const OutputArg dots = Output("dots: W");
  const FeatureTypes types{*this};
  const tf::DataType weight_type = Attr<tf::DataType>(kWeightTypes);

  void Shapes(ShapeRule& rule) const {
    rule.Input(features, {"B?", "N", "C"});
    DenseListShapes(rule, neighbors);
    rule.Input(rows, {"B?", "M", "C"});
    rule.Output(dots, {"B?", "M", "K"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return NeighborDots<Device, T>()(device, {.neighbors = DenseLists(call, neighbors),
                                              .channels = call["C"],
                                              .features = call.In<T>(features),
                                              .rows = call.In<T>(rows),
                                              .dots = call.OutPositions(dots)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>NeighborDots", NeighborDotsOp);

struct NormalsOp : Declaration {
  using Declaration::Declaration;
  const InputArg points = Input("points: T");
  const InputArg neighbors = Input("neighbors: int32");
  const OutputArg normals = Output("normals: T");
  const PositionTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    rule.Input(points, {"B?", "N", "3"});
    DenseListShapes(rule, neighbors);
    rule.Set("axes", 3);
    rule.Output(normals, {"B?", "M", "axes"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return Normals<Device, T>()(device, {.neighbors = DenseLists(call, neighbors),
                                         .points = call.In<T>(points),
                                         .normals = call.Out<T>(normals)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>Normals", NormalsOp);

}  // namespace
}  // namespace flexops
