// The maximum of a small network over each list's edges. Terms that the attributes leave out are
// not read, and a gradient that they leave out is empty.
#include "cc/kernels/edge_mlp/edge_mlp.h"
#include "cc/ops/convolution_inputs.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

struct EdgeNetworkInputs : Declaration {
  using Declaration::Declaration;
  const InputArg points = Input("points: P");
  const InputArg queries = Input("queries: P");
  const InputArg neighbors = Input("neighbors: int32");
  const InputArg neighbor_splits = Input("neighbor_splits: int64");
  const InputArg source_mask = Input("source_mask: bool");
  const InputArg row_mask = Input("row_mask: bool");
  const InputArg source_terms = Input("source_terms: T");
  const InputArg row_terms = Input("row_terms: T");
  const InputArg weights = Input("weights: T");
  const std::vector<int64_t> widths = Attr<std::vector<int64_t>>("widths: list(int)");
  const Rectifier::Kind activation =
      Choice<Rectifier::Kind>("activation: {'linear', 'relu', 'relu6', 'leaky_relu'} = 'linear'");
  const bool has_source_terms = Attr<bool>("has_source_terms: bool = false");
  const bool has_row_terms = Attr<bool>("has_row_terms: bool = false");
  const bool ragged = Attr<bool>("ragged: bool = false");
  const Types<AsNumber, float> types{*this};
  const tf::DataType position_type = Attr<tf::DataType>(kPositionTypes);

  // Within this, the number of weights cannot overflow.
  static constexpr int64_t kMaxWidth = 1 << 24;

  // The first layer's width is "H", and the last one's is "Cout".
  void NetworkShapes(ShapeRule& rule) const {
    if (widths.empty() || widths.size() > kMaxEdgeLayers) {
      return rule.Fail(InvalidArgument("widths must have from 1 to ", kMaxEdgeLayers,
                                       " entries, got ", widths.size()));
    }
    for (const int64_t width : widths) {
      if (width >= 1 && width <= kMaxWidth) continue;
      return rule.Fail(InvalidArgument("widths must be from 1 to 2^24, got ", width));
    }
    rule.Set("H", widths.front());
    rule.Set("Cout", widths.back());
    rule.Input(points, {"B?", "N", "C"});
    rule.Input(queries, {"B?", "M", "C"});
    ListShapes(rule, neighbors, neighbor_splits, ragged);
    rule.Input(source_mask, {"B?", "N"});
    rule.Input(row_mask, {"B?", "M"});
    if (has_source_terms) rule.Input(source_terms, {"B?", "N", "H"});
    if (has_row_terms) rule.Input(row_terms, {"B?", "M", "H"});
    if (rule["C"] > kMaxWidth) {
      return rule.Fail(InvalidArgument("points must have at most 2^24 columns, got ", rule["C"]));
    }
    if (const int64_t longest = rule[ragged ? "E" : "K"]; longest > INT32_MAX) {
      rule.Fail(InvalidArgument("neighbors must have a last size below 2^31, got ", longest));
    }
    if (rule["C"] != kUnknown) rule.Set("W", Layers(rule["C"]).size());
    rule.Input(weights, {"W"});
  }

  Mlp Layers(int64_t dims) const {
    Mlp mlp = {dims, static_cast<int>(widths.size()), {}, Rectifier::Of(activation)};
    std::copy(widths.begin(), widths.end(), mlp.widths);
    return mlp;
  }

  template <typename T>
  EdgeNetwork<T> Network(const Call& call) const {
    return {.lists = AnyLists(call, neighbors, neighbor_splits, ragged),
            .mlp = Layers(call["C"]),
            .weights = call.In<T>(weights),
            .points = call.InPositions(points),
            .queries = call.InPositions(queries),
            .source_mask = call.In<uint8_t>(source_mask),
            .row_mask = call.In<uint8_t>(row_mask),
            .source_terms = has_source_terms ? call.In<T>(source_terms) : nullptr,
            .row_terms = has_row_terms ? call.In<T>(row_terms) : nullptr};
  }
};

struct EdgeMlpOp : EdgeNetworkInputs {
  using EdgeNetworkInputs::EdgeNetworkInputs;
  const OutputArg output = Output("output: T");
  const OutputArg winners = Output("winners: int32");

  void Shapes(ShapeRule& rule) const {
    NetworkShapes(rule);
    rule.Output(output, {"B?", "M", "Cout"});
    rule.Output(winners, {"B?", "M", "Cout"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return EdgeMlp<Device, T>()(device, {.network = Network<T>(call),
                                         .output = call.Out<T>(output),
                                         .winners = call.Out<int32_t>(winners)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>EdgeMlp", EdgeMlpOp);

struct EdgeMlpGradOp : EdgeNetworkInputs {
  using EdgeNetworkInputs::EdgeNetworkInputs;
  const InputArg output = Input("output: T");
  const InputArg winners = Input("winners: int32");
  const InputArg output_grad = Input("output_grad: T");
  const OutputArg source_terms_grad = Output("source_terms_grad: T");
  const OutputArg row_terms_grad = Output("row_terms_grad: T");
  const OutputArg weights_grad = Output("weights_grad: T");
  const bool has_source_grad = Attr<bool>("has_source_grad: bool = true");
  const bool has_row_grad = Attr<bool>("has_row_grad: bool = true");

  void Shapes(ShapeRule& rule) const {
    NetworkShapes(rule);
    for (InputArg input : {output, winners, output_grad}) rule.Input(input, {"B?", "M", "Cout"});
    const auto output_if = [&](bool present, OutputArg grad, const Dims& dims) {
      present ? rule.Output(grad, dims) : rule.OutputSizes(grad, {0});
    };
    output_if(has_source_grad, source_terms_grad, {"B?", "N", "H"});
    output_if(has_row_grad, row_terms_grad, {"B?", "M", "H"});
    rule.Output(weights_grad, {"W"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return EdgeMlpGrad<Device, T>()(
        device, {.network = Network<T>(call),
                 .output = call.In<T>(output),
                 .winners = call.In<int32_t>(winners),
                 .output_grad = call.In<T>(output_grad),
                 .source_terms_grad = has_source_grad ? call.Out<T>(source_terms_grad) : nullptr,
                 .row_terms_grad = has_row_grad ? call.Out<T>(row_terms_grad) : nullptr,
                 .weights_grad = call.Out<T>(weights_grad)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>EdgeMlpGrad", EdgeMlpGradOp);

}  // namespace
}  // namespace flexops
