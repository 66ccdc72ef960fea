// Ops that follow, invert or check indices.
#include "cc/kernels/common/invert.h"
#include "cc/kernels/group/group.h"
#include "cc/ops/adapter.h"
#include "cc/ops/list_inputs.h"

namespace flexops {
namespace {

struct GroupOp : NoAttributes {
  enum { kValues, kIndices, kFillValue };

  void Shapes(ShapeRule& rule) const {
    const bool labels = rule.Rank(kValues) == 1;
    rule.Input(kValues, "values", labels ? Dims{"B?", "N"} : Dims{"B?", "N", "C"});
    rule.Input(kFillValue, "fill_value", {});
    std::optional<Dims> output = SlotShapes(rule, kIndices);
    if (!output) return rule.UnknownOutput();
    labels ? rule.Set("C", 1) : output->push_back("C");
    rule.Output(*output);
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return Group<Device, T>()(device, {SlotLists(call, kIndices), call["C"], call.In<T>(kValues),
                                       *call.In<T>(kFillValue), call.Out<T>(0)});
  }
};

REGISTER_OP("Flexops>Group")
    .Input("values: T")
    .Input("indices: int32")
    .Input("fill_value: T")
    .Output("output: T")
    .Attr(
        "T: {half, bfloat16, float, double, bool, int8, int16, int32, int64, uint8, uint16, "
        "uint32, uint64}")
    .SetShapeFn(ShapeFunction<GroupOp>);
FLEXOPS_REGISTER_WIDTH_KERNELS(Name("Flexops>Group").HostMemory("fill_value"), GroupOp);

struct InvertNeighborsOp : RaggedAttribute {
  enum { kPoints, kNeighbors };

  template <typename Source>
  absl::Status ReadAttributes(Source* source) {
    TF_RETURN_IF_ERROR(source->GetAttr("by_slot", &by_slot));
    return RaggedAttribute::ReadAttributes(source);
  }

  void Shapes(ShapeRule& rule) const {
    if (by_slot && ragged) rule.Fail(InvalidArgument("by_slot needs dense lists, got ragged ones"));
    rule.Input(kPoints, "positions", {"B?", "N", "C"});
    if (by_slot) {
      SlotShapes(rule, kNeighbors);
      LimitSlots(rule);
      rule.SetProduct("E", {"B?", "slots"});
    } else {
      ListShapes(rule, kNeighbors, ragged);
      if (!ragged) rule.SetProduct("E", {"B?", "M", "K"});
    }
    rule.Output({"E"});
    rule.Output({"B?", "N+1"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists lists = by_slot ? SlotLists(call, kNeighbors) : AnyLists(call, kNeighbors, ragged);
    return InvertLists<Device, T>()(device, {lists, call.Out<T>(0), call.Out<int64_t>(1)});
  }

  bool by_slot;
};

// Only the shape of `points` is read. With `by_slot`, the result names positions in each
// cloud's flattened `neighbors` rather than rows. Stateless, so graphs share equal calls.
REGISTER_OP("Flexops>InvertNeighbors")
    .Input("points: T")
    .Input("neighbors: int32")
    .Input("neighbor_splits: int64")
    .Output("inverse: int32")
    .Output("inverse_splits: int64")
    .Attr("ragged: bool = false")
    .Attr("by_slot: bool = false")
    .Attr(kFeatureTypes)
    .SetShapeFn(ShapeFunction<InvertNeighborsOp>);
FLEXOPS_REGISTER_KERNELS(Name("Flexops>InvertNeighbors"), InvertNeighborsOp, int32_t);

struct CheckRowSplitsOp : NoAttributes {
  enum { kValues, kRowSplits };

  void Shapes(ShapeRule& rule) const {
    rule.Input(kValues, "features with row_splits", {"N", "C"});
    rule.Input(kRowSplits, "row_splits", {"B+1"});
    rule.Output({"B+1"});
  }

  template <typename T, typename Device>
  Status Run(const Device&, const Call& call) const {
    const T* const splits = call.In<T>(kRowSplits);
    std::copy_n(splits, call["B"] + 1, call.Out<T>(0));
    return CheckRowSplits("row_splits", splits, call["B"] + 1, call["N"]);
  }
};

// For composed ops: returns `row_splits` if they divide the rows of `values`.
REGISTER_OP("Flexops>CheckRowSplits")
    .Input("values: T")
    .Input("row_splits: int64")
    .Output("checked: int64")
    .Attr("T: type")
    .SetShapeFn(ShapeFunction<CheckRowSplitsOp>);
FLEXOPS_REGISTER_KERNELS(
    Name("Flexops>CheckRowSplits").HostMemory("row_splits").HostMemory("checked"), CheckRowSplitsOp,
    int64_t);

}  // namespace
}  // namespace flexops
