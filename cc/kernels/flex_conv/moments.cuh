// One thread's share of a row's moments: four orders of four channels. Order 0 is the plain sum,
// and order 1 + d the moment along axis d.
#ifndef CC_KERNELS_FLEX_CONV_MOMENTS_CUH_
#define CC_KERNELS_FLEX_CONV_MOMENTS_CUH_

#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/flex_conv/flex_conv.h"

namespace flexops {

// Column c has the orders from 4 * (c / quads) and the channels from 4 * (c % quads).
template <typename T, typename P>
struct MomentReducer {
  using A = Accumulator<T>;

  struct State {
    Quad<A> moments[4];  // [channel][order]
    int64_t count;
  };

  struct Term {
    Quad<A> values, factors;
    bool finite;
  };

  static constexpr int kInFlight = 2;  // more would spill registers

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const int64_t dims = terms.dims, first_source = place.cloud * terms.lists.sources;
    const int64_t first_axis = place.column / quads * 4 - 1, channel = place.column % quads * 4;
    const QuadColumn<T> features(terms.features + first_source * terms.channels, terms.channels,
                                 channel);
    const P* const positions = terms.source_positions.template As<P>() + first_source * dims;
    const P* const centre = terms.row_positions.template As<P>() + place.row * dims;
    const auto is_axis = [first_axis, dims](int i) {
      return first_axis + i >= 0 && first_axis + i < dims;
    };
    Quad<P> origin;
#pragma unroll
    for (int i = 0; i < 4; ++i) origin[i] = is_axis(i) ? centre[first_axis + i] : 0;

    return [=](int64_t, int32_t source) {
      const P* const point = positions + source * dims;
      Term term;
      term.values = features[source];
      P zero_if_finite = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const P offset = is_axis(i) ? point[first_axis + i] - origin[i] : 1;
        zero_if_finite += offset - offset;
        term.factors[i] = offset;
      }
      if (dims > 3) {  // some axes are other threads'
#pragma unroll 1
        for (int64_t axis = 0; axis < dims; ++axis) {
          const P offset = point[axis] - centre[axis];
          zero_if_finite += offset - offset;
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
    for (int c = 0; c < 4; ++c) {
#pragma unroll
      for (int i = 0; i < 4; ++i) state.moments[c][i] += term.factors[i] * term.values[c];
    }
  }

  static FLEXOPS_DEVICE void Merge(State& state, const State& later) {
#pragma unroll
    for (int c = 0; c < 4; ++c) AddTo(later.moments[c], state.moments[c]);
    state.count += later.count;
  }

  Terms<T> terms;
  int64_t quads;
};

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_MOMENTS_CUH_
