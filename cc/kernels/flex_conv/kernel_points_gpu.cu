#include "cc/kernels/flex_conv/kernel_points.h"
#include "cc/kernels/flex_conv/slots.cuh"

namespace flexops {
namespace {

FLEXOPS_DEVICE float Root(float x) { return __fsqrt_rn(x); }
FLEXOPS_DEVICE double Root(double x) { return __dsqrt_rn(x); }

// The terms of one row, as the kernel points see them. Gaps and distances are in extents.
template <typename A, typename P>
struct RowGeometry {
  template <typename T>
  FLEXOPS_DEVICE RowGeometry(const Terms<T>& terms, const PointKernel<T>& kernel, A scale,
                             const Place& place)
      : dims(terms.dims),
        positions(terms.source_positions.template As<P>() +
                  place.cloud * terms.lists.sources * dims),
        centre(terms.row_positions.template As<P>() + place.row * dims),
        points(kernel.points.template As<P>()),
        scale(scale) {}

  FLEXOPS_DEVICE P Offset(int64_t source, int64_t axis) const {
    return positions[source * dims + axis] - centre[axis];
  }

  FLEXOPS_DEVICE bool IsTerm(int64_t source) const {
    P zero_if_finite = 0;
    for (int64_t axis = 0; axis < dims; ++axis) zero_if_finite += 0 * Offset(source, axis);
    return zero_if_finite == 0;
  }

  FLEXOPS_DEVICE A Gap(int64_t source, int64_t t, int64_t axis) const {
    return (static_cast<A>(Offset(source, axis)) - static_cast<A>(points[t * dims + axis])) * scale;
  }

  FLEXOPS_DEVICE A Distance(int64_t source, int64_t t) const {
    A squared = 0;
    for (int64_t axis = 0; axis < dims; ++axis) {
      const A gap = Gap(source, t, axis);
      squared += gap * gap;
    }
    return Root(squared);
  }

  int64_t dims;
  const P *positions, *centre, *points;
  A scale;
};

template <typename T, typename P>
struct KernelPointReducer : SlotReducer<T> {
  using A = Accumulator<T>;
  using Term = typename SlotReducer<T>::Term;

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const QuadColumn<T> features(
        terms.features + place.cloud * terms.lists.sources * terms.channels, terms.channels,
        4 * this->QuadOf(place));
    const RowGeometry<A, P> geometry(terms, kernel, scale, place);
    const int64_t first = this->FirstOrder(place), size = kernel.size;
    return [=](int64_t, uint32_t source) {
      Term term = {features[source], {}, geometry.IsTerm(source)};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const A distance = first + i < size ? geometry.Distance(source, first + i) : 1;
        term.factors[i] = distance >= 1 ? 0 : 1 - distance;  // which keeps a NaN
      }
      return term;
    };
  }

  Terms<T> terms;
  PointKernel<T> kernel;
  A scale;
};

template <typename T>
Status Convolve(const Gpu& gpu, const KernelPointConvArgs<T>& args) {
  using A = Accumulator<T>;
  const Terms<T>& terms = args.terms;
  const PointKernel<T>& kernel = args.kernel;
  const int64_t channels = kernel.size == 0 ? 0 : terms.channels;
  Bands<A> bands = {terms.lists.total_rows(), Max<int64_t>(kernel.size, 1), channels, {}};
  FLEXOPS_RETURN_IF_ERROR(terms.source_positions.Visit([&](const auto* positions) {
    const KernelPointReducer<T, std::decay_t<decltype(*positions)>> reducer = {
        {Divisor(MomentQuads(channels))}, terms, kernel, static_cast<A>(1 / kernel.extent)};
    return FillBy(gpu, terms.lists, reducer, bands);
  }));
  const int64_t matrix = channels * kernel.out_channels;
  return MultiplyBands<T>(gpu, bands,
                          {kernel.out_channels, StackOf(kernel.weights, matrix),
                           /*negate_others=*/false, args.normalize, args.output, args.counts,
                           args.output_grad, StackOf(args.weights_grad, matrix)});
}

// The weights as [out_channels, size * channels], so that a warp reads neighbouring values.
template <typename T>
struct TransposeWeights {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    transposed[i] = Widen(weights[depth.Remainder(i) * columns + depth.Quotient(i)]);
  }

  const T* weights;
  Divisor depth;
  int64_t columns;
  Accumulator<T>* transposed;
};

// The gradient of each row's sum for each kernel point: output_grad * weightsᵀ.
template <typename T>
struct SumsGrad {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const T* const row = output_grad + depth.Quotient(i) * columns;
    const Accumulator<T>* const column = transposed + depth.Remainder(i);
    Accumulator<T> sum = 0;
    for (int64_t k = 0; k < columns; ++k) sum += Widen(row[k]) * column[k * depth.value()];
    grads[i] = sum;
  }

  const T* output_grad;
  const Accumulator<T>* transposed;
  Divisor depth;
  int64_t columns;
  Accumulator<T>* grads;
};

// One kernel point of one row of a band.
template <typename T, typename P>
struct PullKernelPoint {
  using A = Accumulator<T>;

  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const Terms<T>& terms = args.terms;
    const Lists& lists = terms.lists;
    const int64_t row = first_row + size.Quotient(i), t = size.Remainder(i);
    const int64_t dims = terms.dims, channels = terms.channels;
    const Place place(lists, cloud_rows.Quotient(row), row, 0);
    const RowGeometry<A, P> geometry(terms, args.kernel, scale, place);
    P* const grad = args.kernel_grad.template As<P>() + (row * size.value() + t) * (dims + 1);
    for (int64_t axis = 0; axis <= dims; ++axis) grad[axis] = 0;
    for (int64_t entry = place.begin; channels > 0 && entry < place.end; ++entry) {
      const int32_t source = lists.indices[entry];
      if (!IsSource(lists, source) || !geometry.IsTerm(source)) continue;
      const A distance = geometry.Distance(source, t);
      if (distance >= 1 || distance == 0) continue;
      const T* const features = terms.features + (place.cloud * lists.sources + source) * channels;
      A slope = 0;
      for (int64_t c = 0; c < channels; ++c)
        slope += sums_grads[i * channels + c] * Widen(features[c]);
      slope *= scale;
      for (int64_t axis = 0; axis < dims; ++axis) {
        grad[axis] += geometry.Gap(source, t, axis) / distance * slope;
      }
      grad[dims] += slope * distance;
    }
  }

  KernelPointGradArgs<T> args;
  A scale;
  Divisor size, cloud_rows;
  int64_t first_row;
  const A* sums_grads;
};

template <typename T>
Status KernelGrad(const Gpu& gpu, const KernelPointGradArgs<T>& args) {
  using A = Accumulator<T>;
  const PointKernel<T>& kernel = args.kernel;
  const int64_t rows = args.terms.lists.total_rows(), columns = kernel.out_channels;
  if (rows == 0 || kernel.size == 0) return {};
  const Divisor depth(kernel.size * args.terms.channels);
  A* const transposed = gpu.Allocate<A>(columns, depth.value());
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, columns * depth.value(),
                                  TransposeWeights<T>{kernel.weights, depth, columns, transposed}));
  const int64_t band_rows = Min(rows, CeilDiv(kBandBytes, (depth.value() + 1) * sizeof(A)));
  A* const sums_grads = gpu.Allocate<A>(band_rows, depth.value());
  for (int64_t first = 0; first < rows; first += band_rows) {
    const int64_t count = Min(band_rows, rows - first);
    FLEXOPS_RETURN_IF_ERROR(ForEach(
        gpu, count * depth.value(),
        SumsGrad<T>{args.output_grad + first * columns, transposed, depth, columns, sums_grads}));
    FLEXOPS_RETURN_IF_ERROR(args.terms.source_positions.Visit([&](const auto* positions) {
      return ForEach(gpu, count * kernel.size,
                     PullKernelPoint<T, std::decay_t<decltype(*positions)>>{
                         args, static_cast<A>(1 / kernel.extent), Divisor(kernel.size),
                         Divisor(args.terms.lists.rows), first, sums_grads});
    }));
  }
  return {};
}

}  // namespace

FLEXOPS_DEFINE_FEATURE_FUNCTORS(KernelPointConv, Gpu, Convolve)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(KernelPointGrad, Gpu, KernelGrad)

}  // namespace flexops
