#ifndef CC_OPS_CONVOLUTION_INPUTS_H_
#define CC_OPS_CONVOLUTION_INPUTS_H_

#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/ops/call.h"
#include "cc/ops/declaration.h"

namespace flexops {

constexpr char kPositionTypes[] = "P: {float, double}";

// The first inputs of every op that convolves.
struct ConvolutionInputs : Declaration {
  using Declaration::Declaration;
  const InputArg features = Input("features: T");
  const InputArg positions = Input("positions: P");
  const InputArg query_positions = Input("query_positions: P");
  const InputArg neighbors = Input("neighbors: int32");

  // `feature_rows` is "N" or, for the transpose, "M".
  void CloudShapes(ShapeRule& rule, std::string_view feature_rows) const {
    rule.Input(positions, {"B?", "N", "D"});
    rule.Input(query_positions, {"B?", "M", "D"});
    rule.Input(features, {"B?", feature_rows, "Cin"});
  }

  template <typename T>
  Terms<T> TermsOf(const Call& call, const Lists& lists) const {
    // With no output channel the weights are empty, and nothing bounds the input channels.
    return {.lists = lists,
            .dims = call["D"],
            .channels = call["Cout"] == 0 ? 0 : call["Cin"],
            .features = call.In<T>(features),
            .source_positions = call.InPositions(positions),
            .row_positions = call.InPositions(query_positions)};
  }
};

}  // namespace flexops

#endif  // CC_OPS_CONVOLUTION_INPUTS_H_
