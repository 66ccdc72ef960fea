// The forms in which ops take neighbour lists: a shape rule for each, and its Lists.
#ifndef CC_OPS_LIST_INPUTS_H_
#define CC_OPS_LIST_INPUTS_H_

#include "cc/kernels/common/lists.h"
#include "cc/ops/call.h"
#include "cc/ops/shape_rule.h"

namespace flexops {

inline Lists ListsOfWidth(const char* name, int64_t batch, int64_t rows, int64_t width,
                          int64_t sources, const int32_t* indices) {
  return {.name = name,
          .batch = batch,
          .rows = rows,
          .sources = sources,
          .indices = indices,
          .size = batch * rows * width,
          .ragged = false,
          .width = width,
          .splits = nullptr};
}

// `rows` and `sources` name dimensions.
inline Lists RaggedLists(const Call& call, const char* name, InputArg indices, InputArg splits,
                         std::string_view rows, std::string_view sources) {
  return {.name = name,
          .batch = call["B?"],
          .rows = call[rows],
          .sources = call[sources],
          .indices = call.In<int32_t>(indices),
          .size = call["E"],
          .ragged = true,
          .width = 0,
          .splits = call.In<int64_t>(splits)};
}

// K indices for each of M rows, into N points.
inline void DenseListShapes(ShapeRule& rule, InputArg neighbors) {
  rule.Input(neighbors, {"B?", "M", "K"});
}

inline Lists DenseLists(const Call& call, InputArg neighbors) {
  return ListsOfWidth("neighbors", call["B?"], call["M"], call["K"], call["N"],
                      call.In<int32_t>(neighbors));
}

// Dense lists, for which `splits` is not read, or ragged ones with E indices in all.
inline void ListShapes(ShapeRule& rule, InputArg neighbors, InputArg splits, bool ragged) {
  if (!ragged) return DenseListShapes(rule, neighbors);
  rule.Input(neighbors, {"E"});
  rule.Input(splits, {"B?", "M+1"});
}

inline Lists AnyLists(const Call& call, InputArg neighbors, InputArg splits, bool ragged) {
  return ragged ? RaggedLists(call, "neighbors", neighbors, splits, "M", "N")
                : DenseLists(call, neighbors);
}

// What InvertNeighbors returns: for each of N points, rows out of M or, by slot, "slots".
inline void InverseListShapes(ShapeRule& rule, InputArg inverse, InputArg splits) {
  rule.Input(inverse, {"E"});
  rule.Input(splits, {"B?", "N+1"});
}

inline Lists InverseLists(const Call& call, InputArg inverse, InputArg splits,
                          std::string_view sources = "M") {
  return RaggedLists(call, "inverse", inverse, splits, "N", sources);
}

// [M] or [M, K] indices in each cloud, as "slots" lists of one index each. Returns their
// dimensions, if the rank is known. An earlier input has settled whether there is a batch axis.
inline std::optional<Dims> SlotShapes(ShapeRule& rule, InputArg input) {
  if (!rule.batched() || rule.Rank(input) == kUnknown) return std::nullopt;
  const bool batched = *rule.batched();
  const int64_t rank = rule.Rank(input) - batched;
  if (rank != 1 && rank != 2) {
    rule.Fail(InvalidArgument("indices must have shape ",
                              batched ? "[B, M] or [B, M, K]" : "[M] or [M, K]", ", got ",
                              rule.ShapeText(input)));
  }
  const Dims dims = rank == 1 ? Dims{"B?", "M"} : Dims{"B?", "M", "K"};
  rule.Input(input.Called("indices"), dims);
  rule.SetProduct("slots", Dims(dims.begin() + 1, dims.end()));
  return dims;
}

inline Lists SlotLists(const Call& call, InputArg input) {
  return ListsOfWidth("indices", call["B?"], call["slots"], 1, call["N"], call.In<int32_t>(input));
}

// Each of the E entries of ragged lists is a slot. Slots count from the start of a cloud, so
// `points`, which the rule has seen, must be a single or a packed cloud.
inline void RaggedSlots(ShapeRule& rule, InputArg points) {
  if (rule.Rank(points) > 2) {
    rule.Fail(InvalidArgument(points.name, " must have no batch axis to go with the slots of ",
                              "ragged neighbors, got ", rule.ShapeText(points)));
  }
  rule.SetProduct("slots", {"E"});
}

// An inverse list holds slots as int32.
inline void LimitSlots(ShapeRule& rule) {
  if (rule["slots"] <= INT32_MAX) return;
  rule.Fail(InvalidArgument("this gradient needs fewer than 2^31 indices in one cloud, got ",
                            rule["slots"]));
}

}  // namespace flexops

#endif  // CC_OPS_LIST_INPUTS_H_
