// The op that puts clouds in spatial order.
#include "cc/kernels/order/order.h"
#include "cc/ops/cloud_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

// Without `packed`, `row_splits` is not read.
struct SpatialOrderOp : Declaration {
  using Declaration::Declaration;
  const InputArg points = Input("points: T");
  const InputArg row_splits = HostInput("row_splits: int64");
  const OutputArg order = Output("order: int32");
  const OutputArg ranks = Output("ranks: int32");
  const bool packed = Attr<bool>("packed: bool = false");
  const PositionTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    rule.Input(points, CloudDims(packed, {"N", "3"}));
    if (packed) rule.Input(row_splits, {"B+1"});
    rule.Output(order, CloudDims(packed, {"N"}));
    rule.Output(ranks, CloudDims(packed, {"N"}));
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    Clouds<T> clouds;
    FLEXOPS_RETURN_IF_ERROR(ReadClouds(call, packed, points, row_splits, "N", clouds));
    return SpatialOrder<Device, T>()(
        device,
        {.points = clouds, .order = call.Out<int32_t>(order), .ranks = call.Out<int32_t>(ranks)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>SpatialOrder", SpatialOrderOp);

}  // namespace
}  // namespace flexops
