// Which pixels of an axis each output reads, and with what weights. Every device runs this code.
// No product that decides which pixels are read feeds a sum, so nvcc's fusing cannot change them.
#ifndef CC_KERNELS_RESIZE_AXIS_RULE_H_
#define CC_KERNELS_RESIZE_AXIS_RULE_H_

#include <cmath>

#include "cc/kernels/common/types.h"
#include "cc/kernels/resize/resize.h"

namespace flexops::resize {

struct alignas(8) Span {
  int32_t begin, end;
};

class AxisRule {
 public:
  AxisRule(const ResizeAxis& axis, const ResizeOptions& options)
      : axis_(axis), options_(options), denominator_(axis.scale) {
    switch (options.coordinate_mode) {
      case CoordinateMode::kHalfPixelSymmetric:
        shift_ = axis.in / 2.0 * (1 - axis.out / (axis.scale * axis.in));
        [[fallthrough]];
      case CoordinateMode::kHalfPixel:
        lead_ = trail_ = 0.5;
        break;
      case CoordinateMode::kPytorchHalfPixel:
        lead_ = trail_ = axis.out > 1 ? 0.5 : 0;
        break;
      case CoordinateMode::kAlignCorners:
        numerator_ = axis.in - 1;
        denominator_ = axis.out > 1 ? axis.out - 1 : 1;
        break;
      case CoordinateMode::kAsymmetric:
        break;
      case CoordinateMode::kTfHalfPixelForNn:
        lead_ = 0.5;
        numerator_ = axis.in;
        denominator_ = axis.out;
        break;
    }
    if (options.antialias && axis.scale < 1) stretch_ = 1 / axis.scale;
    reach_ = options.method == ResizeMethod::kBicubic ? 2 * stretch_ : stretch_;
  }

  // No output reads more pixels than this. The 1 allows for rounding.
  int64_t MaxTaps() const {
    if (options_.method == ResizeMethod::kNearest) return 1;
    return std::fmin(std::ceil(2 * reach_) + 1, axis_.in);
  }

  // The pixel that the method kNearest copies, or -1 if it is excluded.
  FLEXOPS_HOST_DEVICE int32_t Nearest(int64_t output) const {
    const int64_t pixel = Rounded(Coordinate(output));
    return options_.exclude_outside && pixel != Clamped(pixel) ? -1 : Clamped(pixel);
  }

  // Returns the pixels that an output reads, and writes their weights. The span is never empty,
  // and neither of its ends falls as `output` grows.
  template <typename A>
  FLEXOPS_HOST_DEVICE Span Weigh(int64_t output, A* weights) const {
    const double x = Coordinate(output);
    if (options_.method == ResizeMethod::kNearest) {
      const int32_t pixel = Clamped(Rounded(x));
      weights[0] = Nearest(output) >= 0;
      return {pixel, pixel + 1};
    }
    const int64_t low = floor(x - reach_) + 1, high = ceil(x + reach_) - 1;
    double before = 0, inside = 0, after = 0;
    for (int64_t i = low; i <= high; ++i) {
      const double weight = Filter(i - x);
      before += i < 0 ? weight : 0;
      inside += i == Clamped(i) ? weight : 0;
      after += i >= axis_.in ? weight : 0;
    }
    if (options_.exclude_outside) before = after = 0;
    const double total = before + inside + after;
    const Span span = {Clamped(low), Clamped(high) + 1};
    for (int32_t i = span.begin; i < span.end; ++i) {
      const double own = low <= i && i <= high ? Filter(i - x) : 0;
      const double weight = (i == 0 ? before : 0) + own + (i == axis_.in - 1 ? after : 0);
      weights[i - span.begin] = total == 0 ? weight : weight / total;
    }
    if (options_.method == ResizeMethod::kBilinear && span.end - span.begin == 2) {
      // With a sum of exactly 1, rounding does not carry a result beyond its two pixels.
      const int larger = weights[1] > weights[0];
      weights[1 - larger] = 1 - weights[larger];
    }
    return span;
  }

 private:
  // In the order of operations of ONNX's reference, which decides ties. Farther out than the
  // limits, every coordinate gives the same result.
  FLEXOPS_HOST_DEVICE double Coordinate(int64_t output) const {
    const double x = shift_ + (output + lead_) * numerator_ / denominator_ - trail_ + axis_.offset;
    return fmin(fmax(x, -1 - reach_), axis_.in + reach_);
  }

  FLEXOPS_HOST_DEVICE int32_t Clamped(int64_t pixel) const {
    return pixel < 0 ? 0 : pixel < axis_.in ? pixel : axis_.in - 1;
  }

  FLEXOPS_HOST_DEVICE int64_t Rounded(double x) const {
    const NearestMode mode = options_.nearest_mode;
    // As in ONNX's reference, the added 1 absorbs some rounding errors, as in 7.000000000000001.
    if (mode == NearestMode::kCeil) return ceil(x + 1) - 1;
    const double below = floor(x), fraction = x - below;
    if (mode == NearestMode::kFloor) return below;
    return below + (mode == NearestMode::kRoundPreferFloor ? fraction > 0.5 : fraction >= 0.5);
  }

  // A triangle, or Keys's cubic in a factored form that is exactly 0 at whole distances.
  FLEXOPS_HOST_DEVICE double Filter(double distance) const {
    const double d = fabs(distance) / stretch_, a = options_.cubic_coeff;
    if (options_.method == ResizeMethod::kBilinear) return d < 1 ? 1 - d : 0;
    if (d < 1) return (d - 1) * (((a + 2) * d - 1) * d - 1);
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
  }

  ResizeAxis axis_;
  ResizeOptions options_;
  double shift_ = 0, lead_ = 0, numerator_ = 1, denominator_, trail_ = 0;
  double stretch_ = 1, reach_;  // of the filter, in pixels
};

// What AxisRule::Weigh gives for every output, in a device's memory.
template <typename A>
struct AxisTable {
  template <typename Device>
  AxisTable(const Device& device, const AxisRule& rule, int64_t outputs)
      : outputs(outputs),
        stride(rule.MaxTaps()),
        spans(device.template Allocate<Span>(outputs)),
        weights(device.template Allocate<A>(outputs, stride)) {}

  FLEXOPS_HOST_DEVICE void Fill(const AxisRule& rule, int64_t output) const {
    spans[output] = rule.Weigh(output, weights + output * stride);
  }

  // For a pixel in the output's span.
  FLEXOPS_HOST_DEVICE A Weight(int64_t output, int32_t pixel) const {
    return weights[output * stride + (pixel - spans[output].begin)];
  }

  // The outputs whose spans hold a pixel.
  FLEXOPS_HOST_DEVICE Span Readers(int32_t pixel) const {
    return {FirstAbove(&Span::end, pixel), FirstAbove(&Span::begin, pixel)};
  }

  int64_t outputs, stride;
  Span* spans;
  A* weights;

 private:
  FLEXOPS_HOST_DEVICE int32_t FirstAbove(int32_t Span::* side, int32_t pixel) const {
    int32_t low = 0, high = outputs;
    while (low < high) {
      const int32_t middle = low + (high - low) / 2;
      if (spans[middle].*side > pixel) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
};

}  // namespace flexops::resize

#undef FLEXOPS_HOST_DEVICE

#endif  // CC_KERNELS_RESIZE_AXIS_RULE_H_
