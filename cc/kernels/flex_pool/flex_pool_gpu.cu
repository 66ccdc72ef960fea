// Each thread reduces four channels of one list.
#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/flex_pool/flex_pool.h"

namespace flexops {
namespace {

// What the reducers share: where a thread's four channels lie.
template <bool kWhole>
struct QuadReducer {
  static constexpr int kInFlight = 4;

  template <typename T>
  static FLEXOPS_DEVICE QuadColumn<T, kWhole> Sources(const T* values, const Lists& lists,
                                                      int64_t channels, const Place& place) {
    return {values + place.cloud * lists.sources * channels, channels, 4 * place.column};
  }

  template <typename T, typename A>
  static FLEXOPS_DEVICE void Store(const Quad<A>& quad, T* output, int64_t channels,
                                   const Place& place) {
    StoreQuad(quad, output + place.row * channels + 4 * place.column, channels - 4 * place.column);
  }
};

// The first NaN, or else the first maximum, is never beaten.
template <typename A>
FLEXOPS_DEVICE bool Beats(A value, A best) {
  return !(value <= best) && best == best;
}

template <typename A>
FLEXOPS_DEVICE A MaxOrNan(A best, A value) {
  return Beats(value, best) ? value : best;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
FLEXOPS_DEVICE float MaxOrNan(float best, float value) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(best) : "f"(value));
  return best;
}
#endif

template <typename T, bool kMax, bool kWhole>
struct PoolReducer : QuadReducer<kWhole> {
  using A = Accumulator<T>;
  static constexpr A kStart = kMax ? -kInfinity<A> : 0;

  struct State {
    Quad<A> values = {{kStart, kStart, kStart, kStart}};
    int64_t count = 0;
  };

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const auto features = this->Sources(args.features, args.lists, args.channels, place);
    return [features](int64_t, int32_t source) { return State{features[source], 1}; };
  }

  static FLEXOPS_DEVICE void Merge(State& state, const State& later) {
    if constexpr (kMax) {
#pragma unroll
      for (int i = 0; i < 4; ++i) state.values[i] = MaxOrNan(state.values[i], later.values[i]);
    } else {
      AddTo(later.values, state.values);
    }
    state.count += later.count;
  }

  FLEXOPS_DEVICE void Finish(const State& state, const Place& place) const {
    const int64_t divisor = args.reduction == Reduction::kMean ? state.count : 1;
    this->Store(state.count > 0 ? Divided(state.values, divisor) : Quad<A>{}, args.output,
                args.channels, place);
    if (place.column == 0) args.counts[place.row] = SaturatedCount(state.count);
  }

  FlexPoolArgs<T> args;
};

template <typename T, bool kWhole>
struct WinnersReducer : QuadReducer<kWhole> {
  struct State {
    Quad<Accumulator<T>> maxima;
    Quad<int32_t> winners;
    bool found;
  };

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const auto features = this->Sources(args.features, args.lists, args.channels, place);
    return [features](int64_t, int32_t source) {
      return State{features[source], {{source, source, source, source}}, true};
    };
  }

  static FLEXOPS_DEVICE void Merge(State& state, const State& later) {
    if (!later.found) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (state.found && !Beats(later.maxima[i], state.maxima[i])) continue;
      state.maxima[i] = later.maxima[i];
      state.winners[i] = later.winners[i];
    }
    state.found = true;
  }

  FLEXOPS_DEVICE void Finish(const State& state, const Place& place) const {
    Quad<int32_t> winners = {{-1, -1, -1, -1}};
    if (state.found) winners = state.winners;
    this->Store(winners, args.winners, args.channels, place);
  }

  FlexPoolWinnersArgs<T> args;
};

template <typename T, bool kWhole>
struct MaxGradReducer : QuadReducer<kWhole> {
  using State = Quad<Accumulator<T>>;

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const auto all_winners = this->Sources(args.winners, args.inverse, args.channels, place);
    const auto all_grads = this->Sources(args.output_grad, args.inverse, args.channels, place);
    const int32_t self = place.row - place.cloud * args.inverse.rows;
    return [=, indices = args.inverse.indices, begin = place.begin](int64_t entry, int32_t source) {
      // A list that names a point twice still has one winner.
      const bool repeated = entry > begin && indices[entry - 1] == source;
      const Quad<int32_t> winners = all_winners[source];
      State grads = all_grads[source];
#pragma unroll
      for (int i = 0; i < 4; ++i) grads[i] = winners[i] == self && !repeated ? grads[i] : 0;
      return grads;
    };
  }

  static FLEXOPS_DEVICE void Merge(State& sums, const State& later) { AddTo(later, sums); }

  FLEXOPS_DEVICE void Finish(const State& sums, const Place& place) const {
    this->Store(sums, args.features_grad, args.channels, place);
  }

  FlexPoolMaxGradArgs<T> args;
};

template <typename T>
Status Pool(const Gpu& gpu, const FlexPoolArgs<T>& args) {
  const int64_t quads = Max<int64_t>(CeilDiv(args.channels, 4), 1);  // the first one counts
  return WithFlag(HasWholeQuads(args.features, args.channels), [&](auto whole) {
    constexpr bool kWhole = decltype(whole)::value;
    return args.reduction == Reduction::kMax
               ? ReduceLists(gpu, args.lists, quads, PoolReducer<T, true, kWhole>{{}, args})
               : ReduceLists(gpu, args.lists, quads, PoolReducer<T, false, kWhole>{{}, args});
  });
}

template <typename T>
Status Winners(const Gpu& gpu, const FlexPoolWinnersArgs<T>& args) {
  return WithFlag(HasWholeQuads(args.features, args.channels), [&](auto whole) {
    return ReduceLists(gpu, args.lists, CeilDiv(args.channels, 4),
                       WinnersReducer<T, decltype(whole)::value>{{}, args});
  });
}

template <typename T>
Status MaxGrad(const Gpu& gpu, const FlexPoolMaxGradArgs<T>& args) {
  const bool both_whole =
      HasWholeQuads(args.output_grad, args.channels) && HasWholeQuads(args.winners, args.channels);
  return WithFlag(both_whole, [&](auto whole) {
    return ReduceLists(gpu, args.inverse, CeilDiv(args.channels, 4),
                       MaxGradReducer<T, decltype(whole)::value>{{}, args});
  });
}

}  // namespace

FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPool, Gpu, Pool)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPoolWinners, Gpu, Winners)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPoolMaxGrad, Gpu, MaxGrad)

}  // namespace flexops
