// Sums the moments of rows into scratch memory. Order 0 is the plain sum, and order 1 + d the
// moment along axis d.
#ifndef CC_KERNELS_FLEX_CONV_MOMENTS_CUH_
#define CC_KERNELS_FLEX_CONV_MOMENTS_CUH_

#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/flex_conv/bands.cuh"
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

// The bands of a convolution's first `orders` moments.
template <typename T, typename A = Accumulator<T>>
Status MomentBands(const Gpu& gpu, const Terms<T>& terms, int64_t orders, Bands<A>& bands) {
  bands = {terms.lists.total_rows(), orders, terms.channels, {}};
  const Divisor quads(MomentQuads(terms.channels));
  return terms.source_positions.Visit([&](const auto* positions) {
    using P = std::decay_t<decltype(*positions)>;
    return terms.dims == 3 && HasWholeQuads(terms.features, terms.channels)
               ? FillBy(gpu, terms.lists, MomentReducer<T, P, true>{terms, quads}, bands)
               : FillBy(gpu, terms.lists, MomentReducer<T, P, false>{terms, quads}, bands);
  });
}

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_MOMENTS_CUH_
