// Resizing images as ONNX's Resize does: a linear map along the rows and another along the
// columns, both defined in axis_rule.h. A pixel of weight 0 has no effect, even if it is NaN.
#ifndef CC_KERNELS_RESIZE_RESIZE_H_
#define CC_KERNELS_RESIZE_RESIZE_H_

#include "cc/kernels/common/functor.h"

namespace flexops {

enum class ResizeMethod { kNearest, kBilinear, kBicubic };
enum class CoordinateMode {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kAlignCorners,
  kAsymmetric,
  kTfHalfPixelForNn,
};
enum class NearestMode { kFloor, kCeil, kRoundPreferFloor, kRoundPreferCeil };

struct ResizeAxis {
  int64_t in, out;  // below 2^31; both or neither are 0
  double scale;     // out / in, or any number for which out = floor(in * scale)
  double offset;    // finite; added to the source coordinate
};

struct ResizeOptions {
  ResizeMethod method = ResizeMethod::kBilinear;
  CoordinateMode coordinate_mode = CoordinateMode::kHalfPixel;
  NearestMode nearest_mode = NearestMode::kRoundPreferCeil;
  double cubic_coeff = -0.75;
  bool antialias = false;        // widens the filter by 1 / scale where scale < 1
  bool exclude_outside = false;  // pixels beyond the edge get weight 0, not the edge's value
};

// A channels-first batch is batch * channels planes of one channel.
struct Resizing {
  bool empty() const { return planes == 0 || channels == 0 || rows.in == 0 || columns.in == 0; }

  int64_t planes, channels;
  ResizeAxis rows, columns;
  ResizeOptions options;
};

template <typename T>
struct ResizeArgs {
  Resizing resizing;
  const T* images;  // [planes, rows.in, columns.in, channels]
  T* output;        // [planes, rows.out, columns.out, channels]
};
FLEXOPS_DECLARE_FUNCTOR(Resize);

// Resize for the method kNearest, which only moves data: T is the unsigned integer as wide as
// the values. An excluded pixel gives 0.
template <typename T>
using ResizeNearestArgs = ResizeArgs<T>;
FLEXOPS_DECLARE_FUNCTOR(ResizeNearest);

// The transpose of Resize, for every method. Each pixel gathers from the outputs that read it.
template <typename T>
struct ResizeGradArgs {
  Resizing resizing;
  const T* output_grad;  // [planes, rows.out, columns.out, channels]
  T* images_grad;        // [planes, rows.in, columns.in, channels]
};
FLEXOPS_DECLARE_FUNCTOR(ResizeGrad);

}  // namespace flexops

#endif  // CC_KERNELS_RESIZE_RESIZE_H_
