// The steps of attention over neighbour lists; attention.h says what each computes.
#include "cc/kernels/attention/attention.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

// Dense lists, or the ragged lists of one cloud, and the shapes of the arrays that go with them.
struct AttentionLists {
  explicit AttentionLists(Declaration& op)
      : neighbors(op.Input("neighbors: int32")),
        splits(op.Input("neighbor_splits: int64")),
        ragged(op.Attr<bool>("ragged: bool = false")) {}

  Dims InEachCloud(Dims dims) const {
    if (!ragged) dims.insert(dims.begin(), "B?");
    return dims;
  }
  Dims AtEdges(std::string_view last) const {
    return ragged ? Dims{"E", last} : Dims{"B?", "M", "K", last};
  }

  void Shapes(ShapeRule& rule) const {
    if (!ragged) return DenseListShapes(rule, neighbors);
    rule.Set("B?", 1);
    rule.Input(neighbors, {"E"});
    rule.Input(splits, {"M+1"});
  }

  Lists Read(const Call& call) const { return AnyLists(call, neighbors, splits, ragged); }

  const InputArg neighbors, splits;
  const bool ragged;
};

// T is the type of what belongs to the points, and W the type in which that is summed.
struct GroupedOp : Declaration {
  using Declaration::Declaration;
  const FeatureTypes types{*this};
  const tf::DataType wide_type = Attr<tf::DataType>("W: {float, double}");

  void CheckTypes(ShapeRule& rule) const {
    if ((types.chosen == tf::DT_DOUBLE) == (wide_type == tf::DT_DOUBLE)) return;
    rule.Fail(InvalidArgument("W must be float64 if T is, and float32 otherwise"));
  }
};

struct GroupedDotsOp : GroupedOp {
  using GroupedOp::GroupedOp;
  const InputArg values = Input("values: T");
  const AttentionLists lists{*this};
  const InputArg rows = Input("rows: W");
  const OutputArg dots = Output("dots: W");

  void Shapes(ShapeRule& rule) const {
    CheckTypes(rule);
    rule.Input(values, lists.InEachCloud({"N", "G", "C"}));
    lists.Shapes(rule);
    rule.Input(rows, lists.InEachCloud({"M", "G", "C"}));
    rule.Output(dots, lists.AtEdges("G"));
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return GroupedDots<Device, T>()(device, {.lists = lists.Read(call),
                                             .groups = call["G"],
                                             .width = call["C"],
                                             .values = call.In<T>(values),
                                             .rows = call.In<Accumulator<T>>(rows),
                                             .dots = call.Out<Accumulator<T>>(dots)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>GroupedDots", GroupedDotsOp);

struct GroupedSumOp : GroupedOp {
  using GroupedOp::GroupedOp;
  const InputArg values = Input("values: T");
  const AttentionLists lists{*this};
  const InputArg weights = Input("weights: W");
  const OutputArg rows = Output("rows: W");

  void Shapes(ShapeRule& rule) const {
    CheckTypes(rule);
    rule.Input(values, lists.InEachCloud({"N", "G", "C"}));
    lists.Shapes(rule);
    rule.Input(weights, lists.AtEdges("G"));
    rule.Output(rows, lists.InEachCloud({"M", "G", "C"}));
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return GroupedSum<Device, T>()(device, {.lists = lists.Read(call),
                                            .groups = call["G"],
                                            .width = call["C"],
                                            .values = call.In<T>(values),
                                            .weights = call.In<Accumulator<T>>(weights),
                                            .rows = call.Out<Accumulator<T>>(rows)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>GroupedSum", GroupedSumOp);

struct GroupedSumTransposeOp : GroupedOp {
  using GroupedOp::GroupedOp;
  const InputArg rows = Input("rows: W");
  const AttentionLists lists{*this};
  const InputArg weights = Input("weights: W");
  const InputArg inverse = Input("inverse: int32");
  const InputArg inverse_splits = Input("inverse_splits: int64");
  const OutputArg values = Output("values: T");

  void Shapes(ShapeRule& rule) const {
    CheckTypes(rule);
    rule.Input(rows, lists.InEachCloud({"M", "G", "C"}));
    lists.Shapes(rule);
    rule.Input(weights, lists.AtEdges("G"));
    rule.Input(inverse, {"E"});
    rule.Input(inverse_splits, lists.InEachCloud({"N+1"}));
    rule.SetProduct("slots", lists.ragged ? Dims{"E"} : Dims{"M", "K"});
    LimitSlots(rule);
    rule.Output(values, lists.InEachCloud({"N", "G", "C"}));
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return GroupedSumTranspose<Device, T>()(
        device, {.lists = lists.Read(call),
                 .inverse = InverseLists(call, inverse, inverse_splits, "slots"),
                 .groups = call["G"],
                 .width = call["C"],
                 .rows = call.In<Accumulator<T>>(rows),
                 .weights = call.In<Accumulator<T>>(weights),
                 .values = call.Out<T>(values)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>GroupedSumTranspose", GroupedSumTransposeOp);

// Only the shape of `points` is read, to tell which indices name a point.
struct WithinListsOp : Declaration {
  using Declaration::Declaration;
  const InputArg points = Input("points: float");
  const AttentionLists lists{*this};
  const PositionTypes types{*this};

  void ListShapes(ShapeRule& rule) const {
    rule.Input(points, lists.InEachCloud({"N", "C"}));
    lists.Shapes(rule);
  }
};

struct ListSoftmaxOp : WithinListsOp {
  using WithinListsOp::WithinListsOp;
  const InputArg logits = Input("logits: T");
  const OutputArg weights = Output("weights: T");

  void Shapes(ShapeRule& rule) const {
    ListShapes(rule);
    rule.Input(logits, lists.AtEdges("G"));
    rule.Output(weights, lists.AtEdges("G"));
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return ListSoftmax<Device, T>()(device, {.lists = lists.Read(call),
                                             .groups = call["G"],
                                             .logits = call.In<T>(logits),
                                             .weights = call.Out<T>(weights)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>ListSoftmax", ListSoftmaxOp);

struct ListSoftmaxGradOp : WithinListsOp {
  using WithinListsOp::WithinListsOp;
  const InputArg weights = Input("weights: T");
  const InputArg weights_grad = Input("weights_grad: T");
  const OutputArg logits_grad = Output("logits_grad: T");

  void Shapes(ShapeRule& rule) const {
    ListShapes(rule);
    rule.Input(weights, lists.AtEdges("G"));
    rule.Input(weights_grad, lists.AtEdges("G"));
    rule.Output(logits_grad, lists.AtEdges("G"));
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return ListSoftmaxGrad<Device, T>()(device, {.lists = lists.Read(call),
                                                 .groups = call["G"],
                                                 .weights = call.In<T>(weights),
                                                 .weights_grad = call.In<T>(weights_grad),
                                                 .logits_grad = call.Out<T>(logits_grad)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>ListSoftmaxGrad", ListSoftmaxGradOp);

struct ListOuterOp : WithinListsOp {
  using WithinListsOp::WithinListsOp;
  const InputArg left = Input("left: T");
  const InputArg right = Input("right: T");
  const OutputArg matrices = Output("matrices: T");

  void Shapes(ShapeRule& rule) const {
    ListShapes(rule);
    rule.Input(left, lists.AtEdges("P"));
    rule.Input(right, lists.AtEdges("Q"));
    rule.Output(matrices, lists.InEachCloud({"M", "P", "Q"}));
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return ListOuter<Device, T>()(device, {.lists = lists.Read(call),
                                           .height = call["P"],
                                           .width = call["Q"],
                                           .left = call.In<T>(left),
                                           .right = call.In<T>(right),
                                           .matrices = call.Out<T>(matrices)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>ListOuter", ListOuterOp);

struct ListProductOp : WithinListsOp {
  using WithinListsOp::WithinListsOp;
  const InputArg left = Input("left: T");
  const InputArg matrices = Input("matrices: T");
  const OutputArg right = Output("right: T");

  void Shapes(ShapeRule& rule) const {
    ListShapes(rule);
    rule.Input(left, lists.AtEdges("P"));
    rule.Input(matrices, lists.InEachCloud({"M", "P", "Q"}));
    rule.Output(right, lists.AtEdges("Q"));
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return ListProduct<Device, T>()(device, {.lists = lists.Read(call),
                                             .height = call["P"],
                                             .width = call["Q"],
                                             .left = call.In<T>(left),
                                             .matrices = call.In<T>(matrices),
                                             .right = call.Out<T>(right)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>ListProduct", ListProductOp);

}  // namespace
}  // namespace flexops
