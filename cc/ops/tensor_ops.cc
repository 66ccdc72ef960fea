// Ops on tensors of any meaning: running sums, one-hot codes and axis orders.
#include "cc/kernels/common/lists.h"
#include "cc/kernels/cumsum/cumsum.h"
#include "cc/kernels/one_hot/one_hot.h"
#include "cc/kernels/permute/permute.h"
#include "cc/ops/adapter.h"

namespace flexops {
namespace {

// Counts a negative axis from the end. Returns nothing, and fails, if it is not one of `rank`.
std::optional<int64_t> CheckAxis(ShapeRule& rule, int64_t axis, int64_t rank, int input,
                                 const char* argument) {
  if (-rank <= axis && axis < rank) return axis < 0 ? axis + rank : axis;
  rule.Fail(InvalidArgument("axis must be in [", -rank, ", ", rank, ") for ", argument,
                            " of shape ", rule.ShapeText(input), ", got ", axis));
  return std::nullopt;
}

// Of the axes [begin, end). It is 0 for an empty array, whose other sizes may be any.
int64_t Product(const std::vector<int64_t>& sizes, size_t begin, size_t end) {
  int64_t product = std::count(sizes.begin(), sizes.end(), 0) == 0;
  for (size_t axis = begin; axis < end; ++axis) product *= sizes[axis];
  return product;
}

struct CumsumOp {
  enum { kX, kRowSplits };

  template <typename Source>
  absl::Status ReadAttributes(Source* source) {
    TF_RETURN_IF_ERROR(source->GetAttr("axis", &axis));
    TF_RETURN_IF_ERROR(source->GetAttr("exclusive", &exclusive));
    TF_RETURN_IF_ERROR(source->GetAttr("reverse", &reverse));
    return source->GetAttr("packed", &packed);
  }

  void Shapes(ShapeRule& rule) const {
    if (rule.Rank(kX) == 0) {
      rule.Fail(InvalidArgument("x must have at least one axis, got a scalar"));
    } else if (rule.Sizes(kX)) {
      rule.Set("axis", CheckAxis(rule, axis, rule.Rank(kX), kX, "x").value_or(0));
    }
    if (packed) rule.Input(kRowSplits, "row_splits", {"B+1"});
    rule.OutputLike(kX);
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const std::vector<int64_t>& sizes = *call.rule.Sizes(kX);
    const int64_t along = call["axis"];
    Segments segments = {Product(sizes, 0, along), sizes[along]};
    if (packed) {
      segments.count = call["B"];
      segments.splits = call.In<int64_t>(kRowSplits);
      FLEXOPS_RETURN_IF_ERROR(
          CheckRowSplits("row_splits", segments.splits, segments.count + 1, segments.length));
    }
    return Cumsum<Device, T>()(device, {segments, Product(sizes, along + 1, sizes.size()),
                                        exclusive, reverse, call.In<T>(kX), call.Out<T>(0)});
  }

  int64_t axis;
  bool exclusive, reverse, packed;
};

// Without `packed`, `row_splits` is not read.
REGISTER_OP("Flexops>Cumsum")
    .Input("x: T")
    .Input("row_splits: int64")
    .Output("output: T")
    .Attr("axis: int = 0")
    .Attr("exclusive: bool = false")
    .Attr("reverse: bool = false")
    .Attr("packed: bool = false")
    .Attr("T: {half, bfloat16, float, double, int32, int64}")
    .SetShapeFn(ShapeFunction<CumsumOp>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>Cumsum").HostMemory("row_splits"), CumsumOp);
FLEXOPS_REGISTER_TYPE(Name("Flexops>Cumsum").HostMemory("row_splits"), CumsumOp, int32_t, uint32_t);
FLEXOPS_REGISTER_TYPE(Name("Flexops>Cumsum").HostMemory("row_splits"), CumsumOp, int64_t, uint64_t);

struct OneHotOp {
  enum { kIndices, kDepth, kOnValue, kOffValue };

  template <typename Source>
  absl::Status ReadAttributes(Source* source) {
    TF_RETURN_IF_ERROR(source->GetAttr("I", &index_type));
    return source->GetAttr("axis", &axis);
  }

  void Shapes(ShapeRule& rule) const {
    rule.Input(kDepth, "depth", {});
    rule.Input(kOnValue, "on_value", {});
    rule.Input(kOffValue, "off_value", {});
    const int64_t* const depth = rule.Values<int64_t>(kDepth);
    if (depth && *depth < 1) {
      return rule.Fail(InvalidArgument("depth must be at least 1, got ", *depth));
    }
    if (!rule.Sizes(kIndices)) return rule.UnknownOutput();
    std::vector<int64_t> sizes = *rule.Sizes(kIndices);
    if (const int limit = tf::TensorShape::MaxDimensions(); rule.Rank(kIndices) >= limit) {
      return rule.Fail(
          InvalidArgument("indices must have fewer than ", limit, " axes, got ", sizes.size()));
    }
    const auto along = CheckAxis(rule, axis, sizes.size() + 1, kIndices, "indices");
    if (!along) return;
    sizes.insert(sizes.begin() + *along, depth ? *depth : kUnknown);
    rule.Set("axis", *along);
    rule.OutputSizes(std::move(sizes), "depth");
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const std::vector<int64_t>& sizes = *call.rule.Sizes(kIndices);
    return OneHot<Device, T>()(device, {Product(sizes, 0, call["axis"]),
                                        *call.In<int64_t>(kDepth),
                                        Product(sizes, call["axis"], sizes.size()),
                                        {call.In<void>(kIndices), index_type == tf::DT_INT64},
                                        *call.In<T>(kOnValue),
                                        *call.In<T>(kOffValue),
                                        call.Out<T>(0)});
  }

  int64_t axis;
  tf::DataType index_type;
};

// `axis` is where the output has its classes.
REGISTER_OP("Flexops>OneHot")
    .Input("indices: I")
    .Input("depth: int64")
    .Input("on_value: T")
    .Input("off_value: T")
    .Output("output: T")
    .Attr("axis: int = -1")
    .Attr(
        "T: {half, bfloat16, float, double, bool, int8, int16, int32, int64, uint8, uint16, "
        "uint32, uint64}")
    .Attr("I: {int32, int64}")
    .SetShapeFn(ShapeFunction<OneHotOp>);
FLEXOPS_REGISTER_WIDTH_KERNELS(
    Name("Flexops>OneHot").HostMemory("depth").HostMemory("on_value").HostMemory("off_value"),
    OneHotOp);

struct PermuteOp {
  template <typename Source>
  absl::Status ReadAttributes(Source* source) {
    TF_RETURN_IF_ERROR(source->GetAttr("layout", &layout));
    return source->GetAttr("output_layout", &output_layout);
  }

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
    const auto sizes = rule.Sizes(0).value_or(std::vector<int64_t>(kPermutedRank, kUnknown));
    if (sizes.size() != kPermutedRank) {
      return rule.Fail(InvalidArgument("x must have shape [", layout[0], ", ", layout[1], ", ",
                                       layout[2], ", ", layout[3], "], got ", rule.ShapeText(0)));
    }
    std::vector<int64_t> permuted;
    for (char letter : output_layout) permuted.push_back(sizes[layout.find(letter)]);
    rule.OutputSizes(std::move(permuted), "x");
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    Permutation permutation;
    for (int axis = 0; axis < kPermutedRank; ++axis) {
      permutation.sizes[axis] = (*call.rule.Sizes(0))[axis];
      permutation.order[axis] = layout.find(output_layout[axis]);
    }
    return Permute<Device, T>()(device, {permutation, call.In<T>(0), call.Out<T>(0)});
  }

  std::string layout, output_layout;
};

// The layouts name the axes of the input and the output, with a letter each.
REGISTER_OP("Flexops>Permute")
    .Input("x: T")
    .Output("output: T")
    .Attr("layout: string")
    .Attr("output_layout: string")
    .Attr("T: {half, bfloat16, float, double, int32, int8, uint8}")
    .SetShapeFn(ShapeFunction<PermuteOp>);
FLEXOPS_REGISTER_TYPE(Name("Flexops>Permute"), PermuteOp, int8_t, uint8_t);
FLEXOPS_REGISTER_TYPE(Name("Flexops>Permute"), PermuteOp, uint8_t, uint8_t);
FLEXOPS_REGISTER_TYPE(Name("Flexops>Permute"), PermuteOp, Eigen::half, uint16_t);
FLEXOPS_REGISTER_TYPE(Name("Flexops>Permute"), PermuteOp, tf::bfloat16, uint16_t);
FLEXOPS_REGISTER_TYPE(Name("Flexops>Permute"), PermuteOp, float, uint32_t);
FLEXOPS_REGISTER_TYPE(Name("Flexops>Permute"), PermuteOp, int32_t, uint32_t);
FLEXOPS_REGISTER_TYPE(Name("Flexops>Permute"), PermuteOp, double, uint64_t);

}  // namespace
}  // namespace flexops
