// What interpolation and normals do with the neighbours that a search has found.
#include "cc/kernels/interpolate/interpolate.h"
#include "cc/kernels/normals/normals.h"
#include "cc/ops/adapter.h"
#include "cc/ops/list_inputs.h"

namespace flexops {
namespace {

enum { kFeatures, kNeighbors };

constexpr char kWeightTypes[] = "W: {float, double}";

template <bool kTranspose>
struct WeightedSumOp : NoAttributes {
  enum { kWeights = kNeighbors + 1, kInverse };

  void Shapes(ShapeRule& rule) const {
    rule.Input(kFeatures, "features", {"B?", kTranspose ? "M" : "N", "C"});
    DenseListShapes(rule, kNeighbors);
    rule.Input(kWeights, "weights", {"B?", "M", "K"});
    if (kTranspose) {
      InverseListShapes(rule, kInverse);
      rule.SetProduct("slots", {"M", "K"});
      LimitSlots(rule);
    }
    rule.Output({"B?", kTranspose ? "N" : "M", "C"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    Lists lists = kTranspose ? InverseLists(call, kInverse) : DenseLists(call, kNeighbors);
    if (kTranspose) lists.sources = call["slots"];
    return WeightedSum<Device, T>()(
        device, {lists, kTranspose ? call["K"] : 0, call["C"], call.In<T>(kFeatures),
                 call.InPositions(kWeights), call.Out<T>(0)});
  }
};

// This op, its transpose and NeighborDots are one another's gradients.
REGISTER_OP("Flexops>WeightedSum")
    .Input("features: T")
    .Input("neighbors: int32")
    .Input("weights: W")
    .Output("output: T")
    .Attr(kFeatureTypes)
    .Attr(kWeightTypes)
    .SetShapeFn(ShapeFunction<WeightedSumOp<false>>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>WeightedSum"), WeightedSumOp<false>);

// The kernel reads `inverse`, which is InvertNeighbors of `neighbors`, by slot.
REGISTER_OP("Flexops>WeightedSumTranspose")
    .Input("features: T")
    .Input("neighbors: int32")
    .Input("weights: W")
    .Input("inverse: int32")
    .Input("inverse_splits: int64")
    .Output("output: T")
    .Attr(kFeatureTypes)
    .Attr(kWeightTypes)
    .SetShapeFn(ShapeFunction<WeightedSumOp<true>>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>WeightedSumTranspose"), WeightedSumOp<true>);

struct NeighborDotsOp : NoAttributes {
  enum { kRows = kNeighbors + 1 };

  void Shapes(ShapeRule& rule) const {
    rule.Input(kFeatures, "features", {"B?", "N", "C"});
    DenseListShapes(rule, kNeighbors);
    rule.Input(kRows, "rows", {"B?", "M", "C"});
    rule.Output({"B?", "M", "K"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return NeighborDots<Device, T>()(
        device, {DenseLists(call, kNeighbors), call["C"], call.In<T>(kFeatures), call.In<T>(kRows),
                 call.OutPositions(0)});
  }
};

REGISTER_OP("Flexops>NeighborDots")
    .Input("features: T")
    .Input("neighbors: int32")
    .Input("rows: T")
    .Output("dots: W")
    .Attr(kFeatureTypes)
    .Attr(kWeightTypes)
    .SetShapeFn(ShapeFunction<NeighborDotsOp>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>NeighborDots"), NeighborDotsOp);

struct NormalsOp : NoAttributes {
  enum { kPoints };

  void Shapes(ShapeRule& rule) const {
    rule.Input(kPoints, "points", {"B?", "N", "3"});
    DenseListShapes(rule, kNeighbors);
    rule.Set("axes", 3);
    rule.Output({"B?", "M", "axes"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return Normals<Device, T>()(
        device, {DenseLists(call, kNeighbors), call.In<T>(kPoints), call.Out<T>(0)});
  }
};

REGISTER_OP("Flexops>Normals")
    .Input("points: T")
    .Input("neighbors: int32")
    .Output("normals: T")
    .Attr("T: {float, double}")
    .SetShapeFn(ShapeFunction<NormalsOp>);
FLEXOPS_REGISTER_POSITION_KERNELS(Name("Flexops>Normals"), NormalsOp);

}  // namespace
}  // namespace flexops
