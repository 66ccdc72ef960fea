// What the reducers share whose terms reach only some orders of the weights.
#ifndef CC_KERNELS_FLEX_CONV_SLOTS_CUH_
#define CC_KERNELS_FLEX_CONV_SLOTS_CUH_

#include "cc/kernels/flex_conv/bands.cuh"

namespace flexops {

// Column c has the orders from 4 * (c / quads) and the channels from 4 * (c % quads).
template <typename T>
struct SlotReducer {
  using A = Accumulator<T>;

  struct State {
    Quad<A> moments[4];  // [order][channel]
    int64_t count;
  };

  // Where a factor is 0, the values may be anything.
  struct Term {
    Quad<A> values, factors;
    bool counts;
  };

  static constexpr int kInFlight = 2;

  FLEXOPS_DEVICE int64_t FirstOrder(const Place& place) const {
    return 4 * quads.Quotient(place.column);
  }
  FLEXOPS_DEVICE int64_t QuadOf(const Place& place) const { return quads.Remainder(place.column); }

  static FLEXOPS_DEVICE void Merge(State& state, const Term& term) {
    if (!term.counts) return;
    ++state.count;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (term.factors[i] == 0) continue;
#pragma unroll
      for (int c = 0; c < 4; ++c) state.moments[i][c] += term.factors[i] * term.values[c];
    }
  }

  static FLEXOPS_DEVICE void Merge(State& state, const State& later) {
#pragma unroll
    for (int i = 0; i < 4; ++i) AddTo(later.moments[i], state.moments[i]);
    state.count += later.count;
  }

  Divisor quads;
};

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_SLOTS_CUH_
