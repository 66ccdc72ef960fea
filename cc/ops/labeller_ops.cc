// The features that the labeller's network is given.
#include "cc/kernels/normals/normals.h"
#include "cc/kernels/relief/relief.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

struct LocalShapesOp : Declaration {
  using Declaration::Declaration;
  const InputArg points = Input("points: float");
  const InputArg neighbors = Input("neighbors: int32");
  const OutputArg shapes = Output("shapes: float");
  const OneKernel<float> types{};

  void Shapes(ShapeRule& rule) const {
    rule.Input(points, {"B?", "N", "3"});
    rule.Input(neighbors, {"B?", "N", "K"});
    rule.Set("C", kShapeChannels);
    rule.Output(shapes, {"B?", "N", "C"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists lists = ListsOfWidth("neighbors", call["B?"], call["N"], call["K"], call["N"],
                                     call.In<int32_t>(neighbors));
    return LocalShapes<Device, T>()(
        device, {.neighbors = lists, .points = call.In<T>(points), .shapes = call.Out<T>(shapes)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>LocalShapes", LocalShapesOp);

// M points in N map cells.
struct ReliefFeaturesOp : Declaration {
  using Declaration::Declaration;
  const InputArg positions = Input("positions: double");
  const InputArg cells = Input("cells: int32");
  const InputArg anchors = Input("anchors: double");
  const InputArg gradients = Input("gradients: float");
  const InputArg heights = Input("heights: float");
  const InputArg cell_features = Input("cell_features: float");
  const InputArg own_features = Input("own_features: float");
  const OutputArg features = Output("features: float");
  const OneKernel<float> types{};

  void Shapes(ShapeRule& rule) const {
    rule.Input(positions, {"M", "3"});
    rule.Input(cells, {"M"});
    rule.Input(anchors, {"N", "3"});
    rule.Input(gradients, {"N", "2"});
    rule.Input(heights, {"N", "H"});
    rule.Input(cell_features, {"N", "F"});
    rule.Input(own_features, {"G", "M"});
    const bool known = rule["H"] != kUnknown && rule["F"] != kUnknown && rule["G"] != kUnknown;
    // A size that has been refused may be large enough to overflow the sum.
    const auto size = [&](const char* dim) { return std::min(rule[dim], INT64_MAX / 3); };
    rule.Set("C", known ? size("H") + size("F") + size("G") : kUnknown);
    rule.Output(features, {"M", "C"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists lists = ListsOfWidth("cells", 1, call["M"], 1, call["N"], call.In<int32_t>(cells));
    return ReliefFeatures<Device, T>()(device, {.cells = lists,
                                                .estimates = call["H"],
                                                .cell_channels = call["F"],
                                                .own_channels = call["G"],
                                                .positions = call.In<double>(positions),
                                                .anchors = call.In<double>(anchors),
                                                .gradients = call.In<T>(gradients),
                                                .heights = call.In<T>(heights),
                                                .cell_features = call.In<T>(cell_features),
                                                .own_features = call.In<T>(own_features),
                                                .features = call.Out<T>(features)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>ReliefFeatures", ReliefFeaturesOp);

}  // namespace
}  // namespace flexops
