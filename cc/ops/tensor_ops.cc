// Ops on tensors of any meaning: running sums, one-hot codes and axis orders.
#include "cc/kernels/common/lists.h"
#include "cc/kernels/cumsum/cumsum.h"
#include "cc/kernels/one_hot/one_hot.h"
#include "cc/kernels/permute/permute.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

// Counts a negative axis from the end. Returns nothing, and fails, if it is not one of `rank`.
std::optional<int64_t> CheckAxis(ShapeRule& rule, int64_t axis, int64_t rank, InputArg input) {
  if (-rank <= axis && axis < rank) return axis < 0 ? axis + rank : axis;
  rule.Fail(InvalidArgument("axis must be in [", -rank, ", ", rank, ") for ", input.name,
                            " of shape ", rule.ShapeText(input), ", got ", axis));
  return std::nullopt;
}

// Of the axes [begin, end). It is 0 for an empty array, whose other sizes may be any.
int64_t Product(const std::vector<int64_t>& sizes, size_t begin, size_t end) {
  int64_t product = std::count(sizes.begin(), sizes.end(), 0) == 0;
  for (size_t axis = begin; axis < end; ++axis) product *= sizes[axis];
  return product;
}

// Without `packed`, `row_splits` is not read.
struct CumsumOp : Declaration {
  using Declaration::Declaration;
  const InputArg x = Input("x: T");
  const InputArg row_splits = HostInput("row_splits: int64");
  const OutputArg output = Output("output: T");
  const int64_t axis = Attr<int64_t>("axis: int = 0");
  const bool exclusive = Attr<bool>("exclusive: bool = false");
  const bool reverse = Attr<bool>("reverse: bool = false");
  const bool packed = Attr<bool>("packed: bool = false");
  const FloatsAnd<AsNumber, int32_t, int64_t> types{*this};

  void Shapes(ShapeRule& rule) const {
    if (rule.Rank(x) == 0) {
      rule.Fail(InvalidArgument("x must have at least one axis, got a scalar"));
    } else if (rule.Sizes(x)) {
      rule.Set("axis", CheckAxis(rule, axis, rule.Rank(x), x).value_or(0));
    }
    if (packed) rule.Input(row_splits, {"B+1"});
    rule.OutputLike(output, x);
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const std::vector<int64_t>& sizes = *call.rule.Sizes(x);
    const int64_t along = call["axis"];
    Segments segments = {.outer = Product(sizes, 0, along), .length = sizes[along]};
    if (packed) {
      segments.count = call["B"];
      segments.splits = call.In<int64_t>(row_splits);
      FLEXOPS_RETURN_IF_ERROR(
          CheckRowSplits("row_splits", segments.splits, segments.count + 1, segments.length));
    }
    return Cumsum<Device, T>()(device, {.segments = segments,
                                        .columns = Product(sizes, along + 1, sizes.size()),
                                        .exclusive = exclusive,
                                        .reverse = reverse,
                                        .values = call.In<T>(x),
                                        .sums = call.Out<T>(output)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>Cumsum", CumsumOp);

// `axis` is where the output has its classes.
struct OneHotOp : Declaration {
  using Declaration::Declaration;
  const InputArg indices = Input("indices: I");
  const InputArg depth = SizeInput("depth: int64");
  const InputArg on_value = HostInput("on_value: T");
  const InputArg off_value = HostInput("off_value: T");
  const OutputArg output = Output("output: T");
  const int64_t axis = Attr<int64_t>("axis: int = -1");
  const AllTypes<SameWidth> types{*this};
  const tf::DataType index_type = Attr<tf::DataType>("I: {int32, int64}");

  void Shapes(ShapeRule& rule) const {
    rule.Input(depth, {});
    rule.Input(on_value, {});
    rule.Input(off_value, {});
    const int64_t* const classes = rule.Values<int64_t>(depth);
    if (classes && *classes < 1) {
      return rule.Fail(InvalidArgument("depth must be at least 1, got ", *classes));
    }
    if (!rule.Sizes(indices)) return;
    std::vector<int64_t> sizes = *rule.Sizes(indices);
    if (const int limit = tf::TensorShape::MaxDimensions(); rule.Rank(indices) >= limit) {
      return rule.Fail(
          InvalidArgument("indices must have fewer than ", limit, " axes, got ", sizes.size()));
    }
    const auto along = CheckAxis(rule, axis, sizes.size() + 1, indices);
    if (!along) return;
    sizes.insert(sizes.begin() + *along, classes ? *classes : kUnknown);
    rule.Set("axis", *along);
    rule.OutputSizes(output, std::move(sizes), "depth");
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const std::vector<int64_t>& sizes = *call.rule.Sizes(indices);
    return OneHot<Device, T>()(device,
                               {.outer = Product(sizes, 0, call["axis"]),
                                .depth = *call.In<int64_t>(depth),
                                .inner = Product(sizes, call["axis"], sizes.size()),
                                .indices = {call.In<void>(indices), index_type == tf::DT_INT64},
                                .on = *call.In<T>(on_value),
                                .off = *call.In<T>(off_value),
                                .output = call.Out<T>(output)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>OneHot", OneHotOp);

// The layouts name the axes of the input and the output, with a letter each.
struct PermuteOp : Declaration {
  using Declaration::Declaration;
  const InputArg x = Input("x: T");
  const OutputArg output = Output("output: T");
  const std::string layout = Attr<std::string>("layout: string");
  const std::string output_layout = Attr<std::string>("output_layout: string");
  const FloatsAnd<SameWidth, int32_t, int8_t, uint8_t> types{*this};

  void Shapes(ShapeRule& rule) const {
    const auto names_one_axis = [&](char letter) {
      return 'A' <= letter && letter <= 'Z' && layout.find(letter) == layout.rfind(letter);
    };
    if (layout.size() != kPermutedRank ||
        !std::all_of(layout.begin(), layout.end(), names_one_axis)) {
      return rule.Fail(
          InvalidArgument("layout must be 4 different capital letters, got '", layout, "'"));
    }
    if (!std::is_permutation(layout.begin(), layout.end(), output_layout.begin(),
                             output_layout.end())) {
      return rule.Fail(InvalidArgument("output_layout must be a permutation of ", layout, ", got '",
                                       output_layout, "'"));
    }
    const auto sizes = rule.Sizes(x).value_or(std::vector<int64_t>(kPermutedRank, kUnknown));
    if (sizes.size() != kPermutedRank) {
      return rule.Fail(InvalidArgument("x must have shape [", layout[0], ", ", layout[1], ", ",
                                       layout[2], ", ", layout[3], "], got ", rule.ShapeText(x)));
    }
    std::vector<int64_t> permuted;
    for (char letter : output_layout) permuted.push_back(sizes[layout.find(letter)]);
    rule.OutputSizes(output, std::move(permuted), "x");
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    Permutation permutation;
    for (int axis = 0; axis < kPermutedRank; ++axis) {
      permutation.sizes[axis] = (*call.rule.Sizes(x))[axis];
      permutation.order[axis] = layout.find(output_layout[axis]);
    }
    return Permute<Device, T>()(
        device,
        {.permutation = permutation, .input = call.In<T>(x), .output = call.Out<T>(output)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>Permute", PermuteOp);

}  // namespace
}  // namespace flexops
