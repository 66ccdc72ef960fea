// The loop of every convolution on a GPU. A reducer sums the neighbours of a band of rows into
// scratch memory, as one vector for each order of the weights, and matrix products follow.
#ifndef CC_KERNELS_FLEX_CONV_BANDS_CUH_
#define CC_KERNELS_FLEX_CONV_BANDS_CUH_

#include <functional>

#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/reduce_lists.cuh"

namespace flexops {

// The moments of a band of consecutive rows.
template <typename A>
struct Moments {
  constexpr int64_t quads_in_row() const { return orders * quads; }

  int64_t first_row, rows;
  int64_t orders, quads;
  Quad<A>* values;  // [rows, orders, quads], with zeros after the last channel
  int32_t* counts;  // [rows], the numbers of terms
};

// There is a quad even without channels, since rows still count their terms.
constexpr int64_t MomentQuads(int64_t channels) { return Max<int64_t>(CeilDiv(channels, 4), 1); }

template <typename Reducer>
struct StoreMoments {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const Place place = reduction.PlaceOf(band.first_row * reduction.columns() + i);
    const auto state = reduction.Reduce(place);
    const int64_t row = place.row - band.first_row;
    const int64_t first_order = reduction.reducer().FirstOrder(place);
    auto* const values = band.values + row * band.quads_in_row() + first_order * band.quads +
                         reduction.reducer().QuadOf(place);
#pragma unroll
    for (int order = 0; order < 4; ++order) {
      if (first_order + order < band.orders) values[order * band.quads] = state.moments[order];
    }
    if (place.column == 0) band.counts[row] = SaturatedCount(state.count);
  }

  ListReduction<Reducer> reduction;
  Moments<typename Reducer::A> band;
};

// The most scratch that a band takes. The emulator's is small, so that its cases have several.
#ifdef __CUDACC__
constexpr int64_t kBandBytes = 256 << 20;
#else
constexpr int64_t kBandBytes = 128 << 10;
#endif

template <typename A>
struct Bands {
  // Calls use(band) for each band in turn; none is longer than the first. The counts go to
  // `counts`, which has every row, or to scratch if it is null.
  template <typename Use>
  Status ForEach(const Gpu& gpu, int32_t* counts, Use use) const {
    if (rows == 0) return {};
    const int64_t quads = MomentQuads(channels);
    const int64_t most_rows = CeilDiv(kBandBytes, orders * quads * sizeof(Quad<A>));
    const int64_t band_rows = CeilDiv(rows, CeilDiv(rows, most_rows));
    Quad<A>* const values = gpu.Allocate<Quad<A>>(band_rows, orders * quads);
    if (counts == nullptr) counts = gpu.Allocate<int32_t>(rows);
    for (int64_t first = 0; first < rows; first += band_rows) {
      const Moments<A> band = {first,         Min(band_rows, rows - first), orders, quads, values,
                               counts + first};
      FLEXOPS_RETURN_IF_ERROR(fill(band));
      FLEXOPS_RETURN_IF_ERROR(use(band));
    }
    return {};
  }

  int64_t rows, orders, channels;  // there is at least one order
  std::function<Status(const Moments<A>&)> fill;
};

// Has a reducer fill the bands. Each of its threads has four orders of four channels.
template <typename Reducer, typename A>
Status FillBy(const Gpu& gpu, const Lists& lists, const Reducer& reducer, Bands<A>& bands) {
  if (bands.rows == 0) return {};
  ListReduction reduction(lists, CeilDiv(bands.orders, 4) * MomentQuads(bands.channels), reducer);
  FLEXOPS_RETURN_IF_ERROR(reduction.Prepare(gpu));
  bands.fill = [&gpu, reduction](const Moments<A>& band) {
    return ForEach(gpu, band.rows * reduction.columns(), StoreMoments<Reducer>{reduction, band});
  };
  return {};
}

// Matrices [channels, columns], one for each order. The first need not lie beside the others.
template <typename T>
struct Stack {
  T *first, *others;
};

template <typename T>
Stack<T> StackOf(T* weights, int64_t matrix_size) {
  return {weights, weights ? weights + matrix_size : nullptr};
}

// What to make of the bands. A result is left out if its array is null.
template <typename T>
struct BandProducts {
  int64_t columns;
  Stack<const T> weights;
  bool negate_others, normalize;
  T* output;        // [rows, columns]
  int32_t* counts;  // [rows]
  const T* output_grad;
  Stack<T> weights_grad;
};

template <typename T>
Status MultiplyBands(const Gpu& gpu, const Bands<Accumulator<T>>& bands,
                     const BandProducts<T>& products);

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_BANDS_CUH_
