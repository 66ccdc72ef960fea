#include <cmath>

#include "cc/kernels/resize/resize.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

template <typename T>
std::string PairText(const T* pair) {
  return absl::StrCat("[", pair[0], ", ", pair[1], "]");
}

// What the op and its gradient share. `by_scales` says which of `size` and `scales` is read. Real
// numbers are inputs, because a float attribute has only 32 bits. `size` may be int32, which
// TensorFlow keeps in host memory.
struct ResizeBase : Declaration {
  using Sizes = std::vector<int64_t>;

  ResizeBase(const tf::AttrSlice* attributes, const char* first_input)
      : Declaration(attributes), first(Input(first_input)) {}

  const InputArg first;
  const InputArg size = SizeInput("size: S");
  const InputArg scales = SizeInput("scales: float64");
  const InputArg offsets = HostInput("offsets: float64");
  const InputArg cubic_coeff = HostInput("cubic_coeff: float64");
  const bool by_scales = Attr<bool>("by_scales: bool = false");
  const ResizeOptions options = {
      .method = Choice<ResizeMethod>("method: {'nearest', 'bilinear', 'bicubic'} = 'bilinear'"),
      .coordinate_mode = Choice<CoordinateMode>(
          "coordinate_mode: {'half_pixel', 'half_pixel_symmetric', 'pytorch_half_pixel', "
          "'align_corners', 'asymmetric', 'tf_half_pixel_for_nn'} = 'half_pixel'"),
      .nearest_mode = Choice<NearestMode>(
          "nearest_mode: {'floor', 'ceil', 'round_prefer_floor', 'round_prefer_ceil'} = "
          "'round_prefer_ceil'"),
      .antialias = Attr<bool>("antialias: bool = false"),
      .exclude_outside = Attr<bool>("exclude_outside: bool = false")};
  const bool channels_first =
      Choice<bool>("data_format: {'channels_last', 'channels_first'} = 'channels_last'");
  const tf::DataType size_type = Attr<tf::DataType>("S: {int32, int64}");

  int height_axis() const { return channels_first ? 2 : 1; }

  // Checks the first input's rank, and returns its sizes.
  Sizes FirstInput(ShapeRule& rule) const {
    rule.Input(first, channels_first ? Dims{"B", "C", "H", "W"} : Dims{"B", "H", "W", "C"});
    return rule.Rank(first) == 4 ? *rule.Sizes(first) : Sizes(4, kUnknown);
  }

  void CheckOptions(ShapeRule& rule, tf::DataType type) const {
    if (options.method != ResizeMethod::kNearest && !tf::DataTypeIsFloating(type)) {
      rule.Fail(InvalidArgument("images must be floats unless method is 'nearest', got ",
                                tf::DataTypeString(type)));
    }
    if (options.method == ResizeMethod::kNearest && options.antialias) {
      rule.Fail(InvalidArgument("antialias needs method 'bilinear' or 'bicubic', got 'nearest'"));
    }
    rule.Input(offsets, {"2"});
    const double* const shifts = rule.Values<double>(offsets);
    if (shifts && !(std::isfinite(shifts[0]) && std::isfinite(shifts[1]))) {
      rule.Fail(InvalidArgument("offsets must be finite, got ", PairText(shifts)));
    }
    rule.Input(cubic_coeff, {});
    const double* const coeff = rule.Values<double>(cubic_coeff);
    if (coeff && !std::isfinite(*coeff)) {
      rule.Fail(InvalidArgument("cubic_coeff must be finite, got ", *coeff));
    }
  }

  // These turn `lengths` from the images' height and width into the result's.
  template <typename S>
  void ApplySize(ShapeRule& rule, int64_t* lengths) const {
    rule.Input(size, {"2"});
    const S* const wanted = rule.Values<S>(size);
    if (lengths[0] == 0 || lengths[1] == 0) {
      rule.Fail(InvalidArgument("images must have a height and width of at least 1 to be given a ",
                                "size, got ", PairText(lengths)));
    }
    for (int i : {0, 1}) {
      lengths[i] = wanted ? wanted[i] : kUnknown;
      if (wanted && (lengths[i] < 1 || lengths[i] > INT32_MAX)) {
        rule.Fail(
            InvalidArgument("size must be at least 1 and below 2^31, got ", PairText(wanted)));
      }
    }
  }

  void ApplyScales(ShapeRule& rule, int64_t* lengths) const {
    rule.Input(scales, {"2"});
    const double* const factors = rule.Values<double>(scales);
    for (int i : {0, 1}) {
      const int64_t in = std::exchange(lengths[i], kUnknown);
      if (factors && !(factors[i] > 0 && std::isfinite(factors[i]))) {
        return rule.Fail(
            InvalidArgument("scales must be positive and finite, got ", PairText(factors)));
      }
      if (!factors || in == kUnknown) continue;
      const double out = std::floor(in * factors[i]);
      if (in > 0 && (out < 1 || out > INT32_MAX)) {
        return rule.Fail(InvalidArgument("scales must give lengths of at least 1 and below 2^31, ",
                                         "got ", PairText(factors), ", which takes ", in, " to ",
                                         out));
      }
      lengths[i] = out;
    }
  }

  // Checks the shared inputs, and returns the result's sizes for images of these sizes.
  Sizes Resized(ShapeRule& rule, tf::DataType type, Sizes sizes) const {
    CheckOptions(rule, type);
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
      const double scale = by_scales ? call.In<double>(scales)[i] : static_cast<double>(to) / from;
      return {.in = from, .out = to, .scale = scale, .offset = call.In<double>(offsets)[i]};
    };
    Resizing resizing = {.planes = channels_first ? in[0] * in[1] : in[0],
                         .channels = channels_first ? 1 : in[3],
                         .rows = axis(0),
                         .columns = axis(1),
                         .options = options};
    resizing.options.cubic_coeff = *call.In<double>(cubic_coeff);
    return resizing;
  }
};

struct ResizeOp : ResizeBase {
  explicit ResizeOp(const tf::AttrSlice* attributes) : ResizeBase(attributes, "images: T") {}

  const InputArg images = first;
  const OutputArg output = Output("output: T");
  const AllTypes<AsNumber> types{*this};

  void Shapes(ShapeRule& rule) const {
    rule.OutputSizes(output, Resized(rule, types.chosen, FirstInput(rule)),
                     by_scales ? "scales" : "size");
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Resizing resizing = Describe(call, *call.rule.Sizes(images), *call.rule.Sizes(output));
    if constexpr (!std::is_integral_v<T>) {
      if (options.method != ResizeMethod::kNearest) {
        return Resize<Device, T>()(
            device,
            {.resizing = resizing, .images = call.In<T>(images), .output = call.Out<T>(output)});
      }
    }
    using Bits = SameWidth<T>;
    return ResizeNearest<Device, Bits>()(
        device,
        {.resizing = resizing, .images = call.In<Bits>(images), .output = call.Out<Bits>(output)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>Resize", ResizeOp);

// The transpose of the Resize with these arguments, for images of shape `images_shape`.
struct ResizeGradOp : ResizeBase {
  explicit ResizeGradOp(const tf::AttrSlice* attributes)
      : ResizeBase(attributes, "output_grad: T") {}

  const InputArg output_grad = first;
  const InputArg images_shape = SizeInput("images_shape: int64");
  const OutputArg images_grad = Output("images_grad: T");
  const FeatureTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    const Sizes given = FirstInput(rule);
    Sizes images = given;
    images[height_axis()] = images[height_axis() + 1] = kUnknown;
    rule.Input(images_shape, {"4"});
    if (const int64_t* const shape = rule.Values<int64_t>(images_shape)) {
      images.assign(shape, shape + 4);
      if (*std::min_element(shape, shape + 4) < 0) {
        return rule.Fail(InvalidArgument("images_shape must not be negative, got [",
                                         absl::StrJoin(images, ", "), "]"));
      }
    }
    const Sizes expected = Resized(rule, types.chosen, images);
    for (int i = 0; i < 4; ++i) {
      if (given[i] == expected[i] || given[i] == kUnknown || expected[i] == kUnknown) continue;
      return rule.Fail(InvalidArgument("output_grad must have shape [",
                                       absl::StrJoin(expected, ", "), "], got ",
                                       rule.ShapeText(output_grad)));
    }
    rule.OutputSizes(images_grad, images, "images_shape");
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Resizing resizing =
        Describe(call, *call.rule.Sizes(images_grad), *call.rule.Sizes(output_grad));
    return ResizeGrad<Device, T>()(device, {.resizing = resizing,
                                            .output_grad = call.In<T>(output_grad),
                                            .images_grad = call.Out<T>(images_grad)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>ResizeGrad", ResizeGradOp);

}  // namespace
}  // namespace flexops
