// Sums the moments of rows into scratch memory. Order 0 is the plain sum, and order 1 + d the
// moment along axis d.
#ifndef CC_KERNELS_FLEX_CONV_MOMENTS_CUH_
#define CC_KERNELS_FLEX_CONV_MOMENTS_CUH_

#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/flex_conv/flex_conv.h"

namespace flexops {

// A thread has four orders of four channels: column c has the orders from 4 * (c / quads) and the
// channels from 4 * (c % quads). kUsual is for three dimensions and features in whole quads.
template <typename T, typename P, bool kUsual>
struct MomentReducer {
  using A = Accumulator<T>;

  struct State {
    Quad<A> moments[4];  // [order][channel]
    int64_t count;
  };

  struct Term {
    Quad<A> values, factors;
    bool finite;
  };

  static constexpr int kInFlight = kUsual ? 4 : 2;

  FLEXOPS_DEVICE int64_t FirstOrder(const Place& place) const {
    return kUsual ? 0 : 4 * quads.Quotient(place.column);
  }
  FLEXOPS_DEVICE int64_t QuadOf(const Place& place) const {
    return kUsual ? place.column : quads.Remainder(place.column);
  }

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const int64_t dims = kUsual ? 3 : terms.dims, first_axis = FirstOrder(place) - 1;
    const int64_t first_source = place.cloud * terms.lists.sources;
    const QuadColumn<T, kUsual> features(terms.features + first_source * terms.channels,
                                         terms.channels, 4 * QuadOf(place));
    const P* const positions = terms.source_positions.template As<P>() + first_source * dims;
    const P* const centre = terms.row_positions.template As<P>() + place.row * dims;
    const auto is_axis = [first_axis, dims](int i) {
      return first_axis + i >= 0 && first_axis + i < dims;
    };
    Quad<P> origin;
#pragma unroll
    for (int i = 0; i < 4; ++i) origin[i] = is_axis(i) ? centre[first_axis + i] : 0;

    return [=](int64_t, uint32_t source) {
      const P* const point = positions + source * dims;
      Term term;
      term.values = features[source];
      P zero_if_finite = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const P offset = is_axis(i) ? point[first_axis + i] - origin[i] : 1;
        zero_if_finite += 0 * offset;
        term.factors[i] = offset;
      }
      if (dims > 3) {  // some axes are other threads'
#pragma unroll 1
        for (int64_t axis = 0; axis < dims; ++axis) {
          zero_if_finite += 0 * (point[axis] - centre[axis]);
        }
      }
      term.finite = zero_if_finite == 0;
      return term;
    };
  }

  static FLEXOPS_DEVICE void Merge(State& state, const Term& term) {
    if (!term.finite) return;
    ++state.count;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int c = 0; c < 4; ++c) state.moments[i][c] += term.factors[i] * term.values[c];
    }
  }

  static FLEXOPS_DEVICE void Merge(State& state, const State& later) {
#pragma unroll
    for (int i = 0; i < 4; ++i) AddTo(later.moments[i], state.moments[i]);
    state.count += later.count;
  }

  Terms<T> terms;
  Divisor quads;
};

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

// Calls use(band) for each band in turn; none is longer than the first. The counts go to `counts`,
// which has every row, or to scratch if it is null.
template <typename T, typename Use>
Status ForEachBand(const Gpu& gpu, const Terms<T>& terms, int64_t orders, int32_t* counts,
                   Use use) {
  using A = Accumulator<T>;
  const int64_t rows = terms.lists.total_rows(), quads = MomentQuads(terms.channels);
  if (rows == 0) return {};
  const int64_t most_rows = CeilDiv(kBandBytes, orders * quads * sizeof(Quad<A>));
  const int64_t band_rows = CeilDiv(rows, CeilDiv(rows, most_rows));
  Quad<A>* const values = gpu.Allocate<Quad<A>>(band_rows, orders * quads);
  if (counts == nullptr) counts = gpu.Allocate<int32_t>(rows);

  const auto run = [&](auto reducer) -> Status {
    ListReduction reduction(terms.lists, CeilDiv(orders, 4) * quads, reducer);
    FLEXOPS_RETURN_IF_ERROR(reduction.Prepare(gpu));
    for (int64_t first = 0; first < rows; first += band_rows) {
      const Moments<A> band = {first,         Min(band_rows, rows - first), orders, quads, values,
                               counts + first};
      FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, band.rows * reduction.columns(),
                                      StoreMoments<decltype(reducer)>{reduction, band}));
      FLEXOPS_RETURN_IF_ERROR(use(band));
    }
    return {};
  };
  return terms.source_positions.Visit([&](const auto* positions) {
    using P = std::decay_t<decltype(*positions)>;
    return terms.dims == 3 && HasWholeQuads(terms.features, terms.channels)
               ? run(MomentReducer<T, P, true>{terms, Divisor(quads)})
               : run(MomentReducer<T, P, false>{terms, Divisor(quads)});
  });
}

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_MOMENTS_CUH_
