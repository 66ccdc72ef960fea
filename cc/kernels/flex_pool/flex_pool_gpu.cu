// Each thread reduces four channels of one list.
#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/flex_pool/flex_pool.h"

namespace flexops {
namespace {

// Where a thread's four channels lie in the arrays that are read and written.
struct Channels {
  FLEXOPS_DEVICE Channels(const Lists& lists, int64_t channels, const Place& place)
      : stride(channels),
        count(channels - 4 * place.column),
        first_source(place.cloud * lists.sources * channels + 4 * place.column),
        output(place.row * channels + 4 * place.column) {}

  template <typename T>
  FLEXOPS_DEVICE auto Load(const T* values, int32_t source) const {
    return LoadQuad(values + first_source + source * stride, count);
  }

  int64_t stride, count, first_source, output;
};

// The first NaN, or else the first maximum, is never beaten.
template <typename A>
FLEXOPS_DEVICE bool Beats(A value, A best) {
  return !(value <= best) && best == best;
}

template <typename T, bool kMax>
struct PoolReducer {
  struct State {
    Quad<Accumulator<T>> values;
    int64_t count;
  };

  FLEXOPS_DEVICE auto Adder(const Place& place) const {
    const Channels channels(args.lists, args.channels, place);
    return [this, channels](State& state, int64_t, int32_t source) {
      Merge(state, {channels.Load(args.features, source), 1});
    };
  }

  static FLEXOPS_DEVICE void Merge(State& state, const State& later) {
    if constexpr (kMax) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (later.count > 0 && (state.count == 0 || Beats(later.values[i], state.values[i]))) {
          state.values[i] = later.values[i];
        }
      }
    } else {
      AddTo(later.values, state.values);
    }
    state.count += later.count;
  }

  FLEXOPS_DEVICE void Finish(const State& state, const Place& place) const {
    const Channels channels(args.lists, args.channels, place);
    StoreDivided(state.values, args.reduction == Reduction::kMean ? state.count : 1,
                 args.output + channels.output, channels.count);
    if (place.column == 0) args.counts[place.row] = SaturatedCount(state.count);
  }

  FlexPoolArgs<T> args;
};

template <typename T>
struct WinnersReducer {
  struct State {
    Quad<Accumulator<T>> maxima;
    Quad<int32_t> winners;
    bool found;
  };

  FLEXOPS_DEVICE auto Adder(const Place& place) const {
    const Channels channels(args.lists, args.channels, place);
    return [this, channels](State& state, int64_t, int32_t source) {
      Merge(state,
            {channels.Load(args.features, source), {{source, source, source, source}}, true});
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
    const Channels channels(args.lists, args.channels, place);
    Quad<int32_t> winners = {{-1, -1, -1, -1}};
    if (state.found) winners = state.winners;
    StoreQuad(winners, args.winners + channels.output, channels.count);
  }

  FlexPoolWinnersArgs<T> args;
};

template <typename T>
struct MaxGradReducer {
  using State = Quad<Accumulator<T>>;

  FLEXOPS_DEVICE auto Adder(const Place& place) const {
    const Channels channels(args.inverse, args.channels, place);
    const int32_t self = place.row - place.cloud * args.inverse.rows;
    return [this, channels, self, begin = place.begin](State& sums, int64_t entry, int32_t source) {
      // A list that names a point twice still has one winner.
      if (entry > begin && args.inverse.indices[entry - 1] == source) return;
      const Quad<int32_t> winners = channels.Load(args.winners, source);
      const State grads = channels.Load(args.output_grad, source);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (winners[i] == self) sums[i] += grads[i];
      }
    };
  }

  static FLEXOPS_DEVICE void Merge(State& sums, const State& later) { AddTo(later, sums); }

  FLEXOPS_DEVICE void Finish(const State& sums, const Place& place) const {
    const Channels channels(args.inverse, args.channels, place);
    StoreQuad(sums, args.features_grad + channels.output, channels.count);
  }

  FlexPoolMaxGradArgs<T> args;
};

template <typename T>
Status Pool(const Gpu& gpu, const FlexPoolArgs<T>& args) {
  const int64_t quads = Max<int64_t>(CeilDiv(args.channels, 4), 1);  // the first one counts
  return args.reduction == Reduction::kMax
             ? ReduceLists(gpu, args.lists, quads, PoolReducer<T, true>{args})
             : ReduceLists(gpu, args.lists, quads, PoolReducer<T, false>{args});
}

template <typename T>
Status Winners(const Gpu& gpu, const FlexPoolWinnersArgs<T>& args) {
  return ReduceLists(gpu, args.lists, CeilDiv(args.channels, 4), WinnersReducer<T>{args});
}

template <typename T>
Status MaxGrad(const Gpu& gpu, const FlexPoolMaxGradArgs<T>& args) {
  return ReduceLists(gpu, args.inverse, CeilDiv(args.channels, 4), MaxGradReducer<T>{args});
}

}  // namespace

FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPool, Gpu, Pool)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPoolWinners, Gpu, Winners)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexPoolMaxGrad, Gpu, MaxGrad)

}  // namespace flexops
