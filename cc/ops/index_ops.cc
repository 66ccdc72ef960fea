// Ops that follow, invert or check indices.
#include "cc/kernels/common/invert.h"
#include "cc/kernels/group/group.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

struct GroupOp : Declaration {
  using Declaration::Declaration;
  const InputArg values = Input("values: T");
  const InputArg indices = Input("indices: int32");
  const InputArg fill_value = HostInput("fill_value: T");
  const OutputArg output = Output("output: T");
  const AllTypes<SameWidth> types{*this};

  void Shapes(ShapeRule& rule) const {
    const bool labels = rule.Rank(values) == 1;
    rule.Input(values, labels ? Dims{"B?", "N"} : Dims{"B?", "N", "C"});
    rule.Input(fill_value, {});
    std::optional<Dims> dims = SlotShapes(rule, indices);
    if (!dims) return;
    labels ? rule.Set("C", 1) : dims->push_back("C");
    rule.Output(output, *dims);
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return Group<Device, T>()(device, {.indices = SlotLists(call, indices),
                                       .channels = call["C"],
                                       .values = call.In<T>(values),
                                       .fill = *call.In<T>(fill_value),
                                       .output = call.Out<T>(output)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>Group", GroupOp);

// Only the shape of `points` is read. With `by_slot`, the result names positions in each
// cloud's flattened `neighbors` rather than rows. Stateless, so graphs share equal calls.
struct InvertNeighborsOp : Declaration {
  using Declaration::Declaration;
  const InputArg points = Input("points: T").Called("positions");
  const InputArg neighbors = Input("neighbors: int32");
  const InputArg neighbor_splits = Input("neighbor_splits: int64");
  const OutputArg inverse = Output("inverse: int32");
  const OutputArg inverse_splits = Output("inverse_splits: int64");
  const bool ragged = Attr<bool>("ragged: bool = false");
  const bool by_slot = Attr<bool>("by_slot: bool = false");
  const tf::DataType points_type = Attr<tf::DataType>(FeatureTypes::Spec());
  const OneKernel<int32_t> types{};

  void Shapes(ShapeRule& rule) const {
    rule.Input(points, {"B?", "N", "C"});
    if (ragged) {
      ListShapes(rule, neighbors, neighbor_splits, ragged);
      if (by_slot) RaggedSlots(rule, points);
    } else if (by_slot) {
      SlotShapes(rule, neighbors);
      rule.SetProduct("E", {"B?", "slots"});
    } else {
      DenseListShapes(rule, neighbors);
      rule.SetProduct("E", {"B?", "M", "K"});
    }
    if (by_slot) LimitSlots(rule);
    rule.Output(inverse, {"E"});
    rule.Output(inverse_splits, {"B?", "N+1"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    if constexpr (std::is_base_of_v<Cpu, Device>) {
      // Slots do not depend on the splits, so the functor would never see bad ones.
      if (ragged && by_slot) {
        FLEXOPS_RETURN_IF_ERROR(
            CheckLists(device, AnyLists(call, neighbors, neighbor_splits, ragged)));
      }
    }
    const Lists lists =
        by_slot ? SlotLists(call, neighbors) : AnyLists(call, neighbors, neighbor_splits, ragged);
    return InvertLists<Device, T>()(device, {.lists = lists,
                                             .indices = call.Out<T>(inverse),
                                             .splits = call.Out<int64_t>(inverse_splits)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>InvertNeighbors", InvertNeighborsOp);

// For composed ops: returns `row_splits` if they divide the rows of `values`.
struct CheckRowSplitsOp : Declaration {
  using Declaration::Declaration;
  const InputArg values = Input("values: T").Called("features with row_splits");
  const InputArg row_splits = HostInput("row_splits: int64");
  const OutputArg checked = HostOutput("checked: int64");
  const tf::DataType values_type = Attr<tf::DataType>("T: type");
  const OneKernel<int64_t> types{};

  void Shapes(ShapeRule& rule) const {
    rule.Input(values, {"N", "C"});
    rule.Input(row_splits, {"B+1"});
    rule.Output(checked, {"B+1"});
  }

  template <typename T, typename Device>
  Status Run(const Device&, const Call& call) const {
    const T* const splits = call.In<T>(row_splits);
    std::copy_n(splits, call["B"] + 1, call.Out<T>(checked));
    return CheckRowSplits("row_splits", splits, call["B"] + 1, call["N"]);
  }
};
FLEXOPS_REGISTER_OP("Flexops>CheckRowSplits", CheckRowSplitsOp);

}  // namespace
}  // namespace flexops
