#include "cc/kernels/offsets/offsets.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

struct RelativePositionsOp : Declaration {
  using Declaration::Declaration;
  const InputArg positions = Input("positions: T");
  const InputArg query_positions = Input("query_positions: T");
  const InputArg neighbors = Input("neighbors: int32");
  const InputArg neighbor_splits = Input("neighbor_splits: int64");
  const OutputArg offsets = Output("offsets: T");
  const OutputArg slots = Output("slots: int32");
  const bool ragged = Attr<bool>("ragged: bool = false");
  const PositionTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    rule.Input(positions, {"B?", "N", "D"});
    rule.Input(query_positions, {"B?", "M", "D"});
    ListShapes(rule, neighbors, neighbor_splits, ragged);
    ragged ? RaggedSlots(rule, positions) : rule.SetProduct("slots", {"M", "K"});
    if (rule["slots"] > INT32_MAX) {
      rule.Fail(InvalidArgument("neighbors must have fewer than 2^31 indices in one cloud, got ",
                                rule["slots"]));
    }
    rule.Output(offsets, ragged ? Dims{"E", "D"} : Dims{"B?", "M", "K", "D"});
    rule.Output(slots, ragged ? Dims{"E"} : Dims{"B?", "M", "K"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return EdgeOffsets<Device, T>()(device,
                                    {.lists = AnyLists(call, neighbors, neighbor_splits, ragged),
                                     .dims = call["D"],
                                     .source_positions = call.In<T>(positions),
                                     .row_positions = call.In<T>(query_positions),
                                     .offsets = call.Out<T>(offsets),
                                     .slots = call.Out<int32_t>(slots)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>RelativePositions", RelativePositionsOp);

}  // namespace
}  // namespace flexops
