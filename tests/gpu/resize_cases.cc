// Resizing and its gradient.
#include "tests/gpu/resize_trial.h"

namespace flexops {
namespace {

constexpr ResizeMethod kMethods[] = {ResizeMethod::kNearest, ResizeMethod::kBilinear,
                                     ResizeMethod::kBicubic};

ResizeAxis Sized(int64_t in, int64_t out, double offset = 0) {
  return {in, out, static_cast<double>(out) / in, offset};
}

ResizeAxis Scaled(int64_t in, double scale, double offset = 0) {
  return {in, static_cast<int64_t>(in * scale), scale, offset};
}

// Every method, with and without each flag.
void CheckFilters(Resizing resizing, bool holes = false) {
  ResizeOptions& options = resizing.options;
  for (ResizeMethod method : kMethods) {
    for (int flags = 0; flags < (method == ResizeMethod::kNearest ? 2 : 4); ++flags) {
      options.method = method;
      options.exclude_outside = flags & 1;
      options.antialias = flags & 2;
      CheckResize<float>(resizing, holes);
      if (method == ResizeMethod::kNearest) CheckResizeNearest<uint32_t>(resizing);
    }
  }
}

// Whole, partial and misaligned quads.
template <typename T, typename Bits>
void Channels() {
  for (int channels : {1, 3, 4, 6, 8}) {
    Resizing resizing = {2, channels, Sized(3, 7), Sized(9, 5), {}};
    CheckResize<T>(resizing);
    resizing.options.method = ResizeMethod::kNearest;
    CheckResizeNearest<Bits>(resizing);
  }
}

void Types() {
  Channels<float, uint32_t>();
  Channels<double, uint64_t>();
  Channels<Float16, uint16_t>();
  Channels<BFloat16, uint8_t>();
}

void Modes() {
  Resizing resizing = {1, 2, Scaled(5, 1.7), Scaled(11, 0.4), {}};
  for (int mode = 0; mode <= static_cast<int>(CoordinateMode::kTfHalfPixelForNn); ++mode) {
    resizing.options.coordinate_mode = static_cast<CoordinateMode>(mode);
    resizing.options.nearest_mode = static_cast<NearestMode>(mode % 4);
    CheckFilters(resizing);
  }
}

void Extremes() {
  CheckFilters({1, 1, Sized(1, 40), Sized(70, 1), {}});
  CheckFilters({2, 5, Sized(6, 9, -2.5), Sized(6, 4, 3.25), {}});
  CheckFilters({1, 3, Sized(4, 5, 1e300), Sized(4, 5, -1e300), {}});
}

void Holes() { CheckFilters({2, 3, Sized(6, 6), Sized(7, 21), {}}, true); }

// More than one block for the tables, and more than three for the pixels.
void Long() {
  CheckResize<float>({2, 1, Sized(2, 3), Sized(300, 700), {}});
  CheckResize<float>({1, 5, Sized(900, 400), Sized(3, 2), {}});
  CheckResizeNearest<uint32_t>({2, 1, Sized(2, 3), Sized(300, 700), {ResizeMethod::kNearest}});
}

void Empty() {
  CheckFilters({0, 3, Sized(4, 5), Sized(4, 5), {}});
  CheckFilters({2, 0, Sized(4, 5), Sized(4, 5), {}});
  CheckFilters({2, 3, Scaled(0, 2), Scaled(4, 2), {}});
}

const Cases cases({
    {"resize_types", Types},
    {"resize_modes", Modes},
    {"resize_extremes", Extremes},
    {"resize_holes", Holes},
    {"resize_long", Long},
    {"resize_empty", Empty},
});

}  // namespace
}  // namespace flexops
