#include <cmath>

#include "cc/kernels/resize/resize.h"
#include "cc/ops/adapter.h"

namespace flexops {
namespace {

// Reads a string attribute as an enum. `names` are in the enum's order.
template <typename Source, typename Enum>
absl::Status ReadChoice(Source* source, const char* attribute,
                        std::initializer_list<std::string_view> names, Enum* choice) {
  std::string name;
  TF_RETURN_IF_ERROR(source->GetAttr(attribute, &name));
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat(attribute, " must be one of ", absl::StrJoin(names, ", "), ", got ", name));
  }
  *choice = static_cast<Enum>(found - names.begin());
  return absl::OkStatus();
}

template <typename T>
std::string PairText(const T* pair) {
  return absl::StrCat("[", pair[0], ", ", pair[1], "]");
}

// What the op and its gradient share: all attributes, and all inputs but the first.
struct ResizeBase {
  enum { kImages, kSize, kScales, kOffsets, kCubicCoeff, kImagesShape };
  using Sizes = std::vector<int64_t>;

  template <typename Source>
  absl::Status ReadAttributes(Source* source) {
    TF_RETURN_IF_ERROR(
        ReadChoice(source, "method", {"nearest", "bilinear", "bicubic"}, &options.method));
    TF_RETURN_IF_ERROR(ReadChoice(source, "coordinate_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                   "align_corners", "asymmetric", "tf_half_pixel_for_nn"},
                                  &options.coordinate_mode));
    TF_RETURN_IF_ERROR(ReadChoice(source, "nearest_mode",
                                  {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"},
                                  &options.nearest_mode));
    TF_RETURN_IF_ERROR(
        ReadChoice(source, "data_format", {"channels_last", "channels_first"}, &channels_first));
    TF_RETURN_IF_ERROR(source->GetAttr("antialias", &options.antialias));
    TF_RETURN_IF_ERROR(source->GetAttr("exclude_outside", &options.exclude_outside));
    TF_RETURN_IF_ERROR(source->GetAttr("by_scales", &by_scales));
    TF_RETURN_IF_ERROR(source->GetAttr("S", &size_type));
    return source->GetAttr("T", &type);
  }

  int height_axis() const { return channels_first ? 2 : 1; }

  // Checks the first input's rank, and returns its sizes.
  Sizes FirstInput(ShapeRule& rule, std::string_view argument) const {
    rule.Input(0, argument, channels_first ? Dims{"B", "C", "H", "W"} : Dims{"B", "H", "W", "C"});
    return rule.Rank(0) == 4 ? *rule.Sizes(0) : Sizes(4, kUnknown);
  }

  void CheckOptions(ShapeRule& rule) const {
    if (options.method != ResizeMethod::kNearest && !tf::DataTypeIsFloating(type)) {
      rule.Fail(InvalidArgument("images must be floats unless method is 'nearest', got ",
                                tf::DataTypeString(type)));
    }
    if (options.method == ResizeMethod::kNearest && options.antialias) {
      rule.Fail(InvalidArgument("antialias needs method 'bilinear' or 'bicubic', got 'nearest'"));
    }
    rule.Input(kOffsets, "offsets", {"2"});
    const double* const offsets = rule.Values<double>(kOffsets);
    if (offsets && !(std::isfinite(offsets[0]) && std::isfinite(offsets[1]))) {
      rule.Fail(InvalidArgument("offsets must be finite, got ", PairText(offsets)));
    }
    rule.Input(kCubicCoeff, "cubic_coeff", {});
    const double* const coeff = rule.Values<double>(kCubicCoeff);
    if (coeff && !std::isfinite(*coeff)) {
      rule.Fail(InvalidArgument("cubic_coeff must be finite, got ", *coeff));
    }
  }

  // These turn `lengths` from the images' height and width into the result's.
  template <typename S>
  static void ApplySize(ShapeRule& rule, int64_t* lengths) {
    rule.Input(kSize, "size", {"2"});
    const S* const size = rule.Values<S>(kSize);
    if (lengths[0] == 0 || lengths[1] == 0) {
      rule.Fail(InvalidArgument("images must have a height and width of at least 1 to be given a ",
                                "size, got ", PairText(lengths)));
    }
    for (int i : {0, 1}) {
      lengths[i] = size ? size[i] : kUnknown;
      if (size && (lengths[i] < 1 || lengths[i] > INT32_MAX)) {
        rule.Fail(InvalidArgument("size must be at least 1 and below 2^31, got ", PairText(size)));
      }
    }
  }

  static void ApplyScales(ShapeRule& rule, int64_t* lengths) {
    rule.Input(kScales, "scales", {"2"});
    const double* const scales = rule.Values<double>(kScales);
    for (int i : {0, 1}) {
      const int64_t in = std::exchange(lengths[i], kUnknown);
      if (scales && !(scales[i] > 0 && std::isfinite(scales[i]))) {
        return rule.Fail(
            InvalidArgument("scales must be positive and finite, got ", PairText(scales)));
      }
      if (!scales || in == kUnknown) continue;
      const double out = std::floor(in * scales[i]);
      if (in > 0 && (out < 1 || out > INT32_MAX)) {
        return rule.Fail(InvalidArgument("scales must give lengths of at least 1 and below 2^31, ",
                                         "got ", PairText(scales), ", which takes ", in, " to ",
                                         out));
      }
      lengths[i] = out;
    }
  }

  // Checks the shared inputs, and returns the result's sizes for images of these sizes.
  Sizes Resized(ShapeRule& rule, Sizes sizes) const {
    CheckOptions(rule);
    int64_t* const lengths = &sizes[height_axis()];
    if (std::max(lengths[0], lengths[1]) > INT32_MAX) {
      rule.Fail(InvalidArgument("images must have a height and width below 2^31, got ",
                                PairText(lengths)));
    }
    if (by_scales) {
      ApplyScales(rule, lengths);
    } else {
      size_type == tf::DT_INT32 ? ApplySize<int32_t>(rule, lengths)
                                : ApplySize<int64_t>(rule, lengths);
    }
    return sizes;
  }

  Resizing Describe(const Call& call, const Sizes& in, const Sizes& out) const {
    const auto axis = [&](int i) -> ResizeAxis {
      const int64_t from = in[height_axis() + i], to = out[height_axis() + i];
      const double scale = by_scales ? call.In<double>(kScales)[i] : static_cast<double>(to) / from;
      return {from, to, scale, call.In<double>(kOffsets)[i]};
    };
    Resizing resizing = {channels_first ? in[0] * in[1] : in[0], channels_first ? 1 : in[3],
                         axis(0), axis(1), options};
    resizing.options.cubic_coeff = *call.In<double>(kCubicCoeff);
    return resizing;
  }

  ResizeOptions options;
  bool channels_first, by_scales;
  tf::DataType type, size_type;
};

template <typename T>
using SameWidth =
    std::conditional_t<sizeof(T) == 8, uint64_t,
                       std::conditional_t<sizeof(T) == 4, uint32_t,
                                          std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>>;

struct ResizeOp : ResizeBase {
  void Shapes(ShapeRule& rule) const {
    rule.OutputSizes(Resized(rule, FirstInput(rule, "images")), by_scales ? "scales" : "size");
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Resizing resizing = Describe(call, *call.rule.Sizes(kImages), *call.rule.outputs()[0]);
    if constexpr (!std::is_integral_v<T>) {
      if (options.method != ResizeMethod::kNearest) {
        return Resize<Device, T>()(device, {resizing, call.In<T>(kImages), call.Out<T>(0)});
      }
    }
    using Bits = SameWidth<T>;
    return ResizeNearest<Device, Bits>()(device,
                                         {resizing, call.In<Bits>(kImages), call.Out<Bits>(0)});
  }
};

struct ResizeGradOp : ResizeBase {
  void Shapes(ShapeRule& rule) const {
    const Sizes given = FirstInput(rule, "output_grad");
    Sizes images = given;
    images[height_axis()] = images[height_axis() + 1] = kUnknown;
    rule.Input(kImagesShape, "images_shape", {"4"});
    if (const int64_t* const shape = rule.Values<int64_t>(kImagesShape)) {
      images.assign(shape, shape + 4);
      if (*std::min_element(shape, shape + 4) < 0) {
        return rule.Fail(InvalidArgument("images_shape must not be negative, got [",
                                         absl::StrJoin(images, ", "), "]"));
      }
    }
    const Sizes expected = Resized(rule, images);
    for (int i = 0; i < 4; ++i) {
      if (given[i] == expected[i] || given[i] == kUnknown || expected[i] == kUnknown) continue;
      return rule.Fail(InvalidArgument("output_grad must have shape [",
                                       absl::StrJoin(expected, ", "), "], got ",
                                       rule.ShapeText(0)));
    }
    rule.OutputSizes(images, "images_shape");
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Resizing resizing = Describe(call, *call.rule.outputs()[0], *call.rule.Sizes(0));
    return ResizeGrad<Device, T>()(device, {resizing, call.In<T>(0), call.Out<T>(0)});
  }
};

// `by_scales` says which of `size` and `scales` is read. Real numbers are inputs, because a float
// attribute has only 32 bits. `size` may be int32, which TensorFlow keeps in host memory.
#define FLEXOPS_RESIZE_ARGUMENTS                                                           \
  Input("size: S")                                                                         \
      .Input("scales: float64")                                                            \
      .Input("offsets: float64")                                                           \
      .Input("cubic_coeff: float64")                                                       \
      .Attr("by_scales: bool = false")                                                     \
      .Attr("method: {'nearest', 'bilinear', 'bicubic'} = 'bilinear'")                     \
      .Attr(                                                                               \
          "coordinate_mode: {'half_pixel', 'half_pixel_symmetric', 'pytorch_half_pixel', " \
          "'align_corners', 'asymmetric', 'tf_half_pixel_for_nn'} = 'half_pixel'")         \
      .Attr(                                                                               \
          "nearest_mode: {'floor', 'ceil', 'round_prefer_floor', 'round_prefer_ceil'} = "  \
          "'round_prefer_ceil'")                                                           \
      .Attr("antialias: bool = false")                                                     \
      .Attr("exclude_outside: bool = false")                                               \
      .Attr("data_format: {'channels_last', 'channels_first'} = 'channels_last'")          \
      .Attr("S: {int32, int64}")

#define FLEXOPS_RESIZE_KERNEL(name)                                                    \
  Name(name).HostMemory("size").HostMemory("scales").HostMemory("offsets").HostMemory( \
      "cubic_"                                                                         \
      "coeff")

REGISTER_OP("Flexops>Resize")
    .Input("images: T")
    .FLEXOPS_RESIZE_ARGUMENTS.Output("output: T")
    .Attr(
        "T: {half, bfloat16, float, double, bool, int8, int16, int32, int64, uint8, uint16, "
        "uint32, uint64}")
    .SetShapeFn(ShapeFunction<ResizeOp>);
FLEXOPS_REGISTER_FEATURE_KERNELS(FLEXOPS_RESIZE_KERNEL("Flexops>Resize"), ResizeOp);

#define FLEXOPS_REGISTER_NEAREST(Type) \
  FLEXOPS_REGISTER_TYPE(FLEXOPS_RESIZE_KERNEL("Flexops>Resize"), ResizeOp, Type, SameWidth<Type>)
FLEXOPS_REGISTER_NEAREST(bool);
FLEXOPS_REGISTER_NEAREST(int8_t);
FLEXOPS_REGISTER_NEAREST(int16_t);
FLEXOPS_REGISTER_NEAREST(int32_t);
FLEXOPS_REGISTER_NEAREST(int64_t);
FLEXOPS_REGISTER_NEAREST(uint8_t);
FLEXOPS_REGISTER_NEAREST(uint16_t);
FLEXOPS_REGISTER_NEAREST(uint32_t);
FLEXOPS_REGISTER_NEAREST(uint64_t);

// The transpose of the Resize with these arguments, for images of shape `images_shape`.
REGISTER_OP("Flexops>ResizeGrad")
    .Input("output_grad: T")
    .FLEXOPS_RESIZE_ARGUMENTS.Input("images_shape: int64")
    .Output("images_grad: T")
    .Attr(kFeatureTypes)
    .SetShapeFn(ShapeFunction<ResizeGradOp>);
FLEXOPS_REGISTER_FEATURE_KERNELS(
    FLEXOPS_RESIZE_KERNEL("Flexops>ResizeGrad").HostMemory("images_shape"), ResizeGradOp);

}  // namespace
}  // namespace flexops
