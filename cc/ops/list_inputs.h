// The forms in which ops take neighbour lists: a shape rule for each, and its Lists.
#ifndef CC_OPS_LIST_INPUTS_H_
#define CC_OPS_LIST_INPUTS_H_

#include "cc/kernels/common/lists.h"
#include "cc/ops/call.h"
#include "cc/ops/shape_rule.h"

namespace flexops {

// K indices for each of M rows, into N points.
inline void DenseListShapes(ShapeRule& rule, int input) {
  rule.Input(input, "neighbors", {"B?", "M", "K"});
}

inline Lists DenseLists(const Call& call, int input) {
  return {"neighbors",
          call["B?"],
          call["M"],
          call["N"],
          call.In<int32_t>(input),
          call["B?"] * call["M"] * call["K"],
          false,
          call["K"],
          nullptr};
}

// Dense lists, or ragged ones with their splits in the next input.
inline void ListShapes(ShapeRule& rule, int input, bool ragged) {
  if (!ragged) return DenseListShapes(rule, input);
  rule.Input(input, "neighbors", {"E"});
  rule.Input(input + 1, "neighbor_splits", {"B?", "M+1"});
}

inline Lists AnyLists(const Call& call, int input, bool ragged) {
  if (!ragged) return DenseLists(call, input);
  return {"neighbors",
          call["B?"],
          call["M"],
          call["N"],
          call.In<int32_t>(input),
          call["E"],
          true,
          0,
          call.In<int64_t>(input + 1)};
}

// What InvertNeighbors returns: for each of N points, rows out of M.
inline void InverseListShapes(ShapeRule& rule, int input) {
  rule.Input(input, "inverse", {"E"});
  rule.Input(input + 1, "inverse_splits", {"B?", "N+1"});
}

inline Lists InverseLists(const Call& call, int input) {
  return {"inverse",
          call["B?"],
          call["N"],
          call["M"],
          call.In<int32_t>(input),
          call["E"],
          true,
          0,
          call.In<int64_t>(input + 1)};
}

// [M] or [M, K] indices in each cloud, as "slots" lists of one index each. Returns their
// dimensions, if the rank is known. An earlier input has settled whether there is a batch axis.
inline std::optional<Dims> SlotShapes(ShapeRule& rule, int input) {
  if (!rule.batched() || rule.Rank(input) == kUnknown) return std::nullopt;
  const bool batched = *rule.batched();
  const int64_t rank = rule.Rank(input) - batched;
  if (rank != 1 && rank != 2) {
    rule.Fail(InvalidArgument("indices must have shape ",
                              batched ? "[B, M] or [B, M, K]" : "[M] or [M, K]", ", got ",
                              rule.ShapeText(input)));
  }
  const Dims dims = rank == 1 ? Dims{"B?", "M"} : Dims{"B?", "M", "K"};
  rule.Input(input, "indices", dims);
  rule.SetProduct("slots", Dims(dims.begin() + 1, dims.end()));
  return dims;
}

inline Lists SlotLists(const Call& call, int input) {
  return {"indices",
          call["B?"],
          call["slots"],
          call["N"],
          call.In<int32_t>(input),
          call["B?"] * call["slots"],
          false,
          1,
          nullptr};
}

// An inverse list holds slots as int32.
inline void LimitSlots(ShapeRule& rule) {
  if (rule["slots"] <= INT32_MAX) return;
  rule.Fail(InvalidArgument("this gradient needs fewer than 2^31 indices in one cloud, got ",
                            rule["slots"]));
}

}  // namespace flexops

#endif  // CC_OPS_LIST_INPUTS_H_
