// Small kernels tabulate each axis. Then a thread computes four channels of one pixel.
#include "cc/kernels/common/divisor.cuh"
#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/resize/axis_rule.h"

namespace flexops {
namespace {

using resize::AxisRule;
using resize::AxisTable;
using resize::Span;

struct Place {
  int64_t plane;
  int32_t y, x;
  int64_t channel;
};

// The layout of the images that are read or written.
struct Images {
  Images(const Resizing& resizing, int64_t height, int64_t width)
      : planes(resizing.planes),
        channels(resizing.channels),
        height(height),
        width(width),
        quads(CeilDiv(channels, 4)) {}

  int64_t threads() const { return planes * height.value() * width.value() * quads.value(); }

  FLEXOPS_DEVICE Place PlaceOf(int64_t thread) const {
    const int64_t pixel = quads.Quotient(thread), row = width.Quotient(pixel);
    return {height.Quotient(row), static_cast<int32_t>(height.Remainder(row)),
            static_cast<int32_t>(width.Remainder(pixel)), quads.Remainder(thread) * 4};
  }

  FLEXOPS_DEVICE int64_t Offset(const Place& at) const {
    return ((at.plane * height.value() + at.y) * width.value() + at.x) * channels + at.channel;
  }

  int64_t planes, channels;
  Divisor height, width, quads;
};

Images Inputs(const Resizing& r) { return {r, r.rows.in, r.columns.in}; }
Images Outputs(const Resizing& r) { return {r, r.rows.out, r.columns.out}; }

template <typename A>
struct FillTable {
  FLEXOPS_DEVICE void operator()(int64_t output) const { table.Fill(rule, output); }

  AxisRule rule;
  AxisTable<A> table;
};

template <typename A>
struct FindReaders {
  FLEXOPS_DEVICE void operator()(int64_t pixel) const { readers[pixel] = table.Readers(pixel); }

  AxisTable<A> table;
  Span* readers;
};

// One axis of the resizing, or of its transpose.
template <typename A, bool kTransposed>
struct AxisMap {
  AxisMap(const Gpu& gpu, const ResizeAxis& axis, const ResizeOptions& options)
      : table(gpu, AxisRule(axis, options), axis.out),
        sources(kTransposed ? gpu.Allocate<Span>(axis.in) : table.spans) {}

  Status Fill(const Gpu& gpu, const ResizeAxis& axis, const ResizeOptions& options) const {
    FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, axis.out, FillTable<A>{AxisRule(axis, options), table}));
    return kTransposed ? ForEach(gpu, axis.in, FindReaders<A>{table, sources}) : Status();
  }

  FLEXOPS_DEVICE A Weight(int32_t target, int32_t source) const {
    return kTransposed ? table.Weight(source, target) : table.Weight(target, source);
  }

  AxisTable<A> table;
  Span* sources;  // of each target
};

template <typename A>
FLEXOPS_DEVICE void AddWeighted(A weight, const Quad<A>& values, Quad<A>& sums) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] += weight * values[i];
}

template <typename T, bool kTransposed>
struct BlendPixel {
  using A = Accumulator<T>;

  FLEXOPS_DEVICE void operator()(int64_t thread) const {
    const Place at = to.PlaceOf(thread);
    const Span ys = rows.sources[at.y], xs = columns.sources[at.x];
    Quad<A> sums = {};
    for (int32_t x = xs.begin; x < xs.end; ++x) {
      const A across = columns.Weight(at.x, x);
      if (across == 0) continue;
      Quad<A> column = {};
      for (int32_t y = ys.begin; y < ys.end; ++y) {
        const A down = rows.Weight(at.y, y);
        if (down == 0) continue;
        const T* const values = source + from.Offset({at.plane, y, x, at.channel});
        AddWeighted(down, LoadQuad(values, from.channels - at.channel), column);
      }
      AddWeighted(across, column, sums);
    }
    StoreQuad(sums, target + to.Offset(at), to.channels - at.channel);
  }

  AxisMap<A, kTransposed> rows, columns;
  Images from, to;
  const T* source;
  T* target;
};

template <bool kTransposed, typename T>
Status Resample(const Gpu& gpu, const Resizing& resizing, const T* source, T* target) {
  if (resizing.empty()) return {};
  const BlendPixel<T, kTransposed> blend = {{gpu, resizing.rows, resizing.options},
                                            {gpu, resizing.columns, resizing.options},
                                            kTransposed ? Outputs(resizing) : Inputs(resizing),
                                            kTransposed ? Inputs(resizing) : Outputs(resizing),
                                            source,
                                            target};
  FLEXOPS_RETURN_IF_ERROR(blend.rows.Fill(gpu, resizing.rows, resizing.options));
  FLEXOPS_RETURN_IF_ERROR(blend.columns.Fill(gpu, resizing.columns, resizing.options));
  return ForEach(gpu, blend.to.threads(), blend);
}

template <typename T>
Status Forward(const Gpu& gpu, const ResizeArgs<T>& args) {
  return Resample<false>(gpu, args.resizing, args.images, args.output);
}

template <typename T>
Status Backward(const Gpu& gpu, const ResizeGradArgs<T>& args) {
  return Resample<true>(gpu, args.resizing, args.output_grad, args.images_grad);
}

struct FindNearest {
  FLEXOPS_DEVICE void operator()(int64_t output) const { pixels[output] = rule.Nearest(output); }

  AxisRule rule;
  int32_t* pixels;
};

template <typename T>
struct CopyPixel {
  FLEXOPS_DEVICE void operator()(int64_t thread) const {
    const Place at = to.PlaceOf(thread),
                nearest = {at.plane, rows[at.y], columns[at.x], at.channel};
    const int64_t count = to.channels - at.channel;
    Quad<T> quad = {};
    if (nearest.y >= 0 && nearest.x >= 0) quad = LoadQuad(source + from.Offset(nearest), count);
    StoreQuad(quad, target + to.Offset(at), count);
  }

  const int32_t *rows, *columns;
  Images from, to;
  const T* source;
  T* target;
};

template <typename T>
Status Copy(const Gpu& gpu, const ResizeNearestArgs<T>& args) {
  const Resizing& resizing = args.resizing;
  if (resizing.empty()) return {};
  const Images to = Outputs(resizing);
  const FindNearest rows = {{resizing.rows, resizing.options},
                            gpu.Allocate<int32_t>(resizing.rows.out)};
  const FindNearest columns = {{resizing.columns, resizing.options},
                               gpu.Allocate<int32_t>(resizing.columns.out)};
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, resizing.rows.out, rows));
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, resizing.columns.out, columns));
  return ForEach(
      gpu, to.threads(),
      CopyPixel<T>{rows.pixels, columns.pixels, Inputs(resizing), to, args.images, args.output});
}

}  // namespace

FLEXOPS_DEFINE_FEATURE_FUNCTORS(Resize, Gpu, Forward)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(ResizeGrad, Gpu, Backward)
FLEXOPS_DEFINE_WIDTH_FUNCTORS(ResizeNearest, Gpu, Copy)

}  // namespace flexops
