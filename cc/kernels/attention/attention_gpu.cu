// Each step reduces the lists, or fills in the edges, or does one after the other.
#include <cmath>

#include "cc/kernels/attention/attention.h"
#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/reduce_lists.cuh"

namespace flexops {
namespace {

// Tells which row an edge belongs to.
class EdgeRows {
 public:
  explicit EdgeRows(const Lists& lists) : lists_(lists), width_(lists.width) {}

  // Ragged lists are searched once for each edge, and not once for each of its columns.
  Status Prepare(const Gpu& gpu) {
    if (!lists_.ragged) return {};
    rows_ = gpu.Allocate<int32_t>(lists_.size);
    return ForEach(gpu, lists_.size, Search{lists_, rows_});
  }

  // Counted through the batch, or -1 if the edge lies in no list.
  FLEXOPS_DEVICE int64_t operator[](int64_t edge) const {
    return lists_.ragged ? rows_[edge] : width_.Quotient(edge);
  }

  struct Search {
    FLEXOPS_DEVICE void operator()(int64_t edge) const { rows[edge] = RowOfEntry(lists, edge); }

    Lists lists;
    int32_t* rows;
  };

 private:
  Lists lists_;
  Divisor width_;
  int32_t* rows_ = nullptr;
};

// One thread for each edge and column stores value(edge, row, column), or 0 if the edge is skipped.
template <typename A, typename Value>
struct StoreEdge {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t edge = columns.Quotient(i), row = rows[edge];
    const bool real = row >= 0 && IsSource(lists, lists.indices[edge]);
    output[i] = real ? value(edge, row, i - edge * columns.value()) : A{0};
  }

  Lists lists;
  EdgeRows rows;
  Divisor columns;
  Value value;
  A* output;
};

template <typename A, typename Value>
Status StoreEdges(const Gpu& gpu, const Lists& lists, int64_t columns, const Value& value,
                  A* output) {
  if (lists.size == 0 || columns == 0) return {};
  EdgeRows rows(lists);
  FLEXOPS_RETURN_IF_ERROR(rows.Prepare(gpu));
  return ForEach(gpu, lists.size * columns,
                 StoreEdge<A, Value>{lists, rows, Divisor(columns), value, output});
}

template <typename T>
struct Dot {
  FLEXOPS_DEVICE Accumulator<T> operator()(int64_t edge, int64_t row, int64_t group) const {
    const int64_t width = args.width;
    const int64_t point = cloud_rows.Quotient(row) * args.lists.sources + args.lists.indices[edge];
    const Accumulator<T>* const own = args.rows + (row * args.groups + group) * width;
    const T* const other = args.values + (point * args.groups + group) * width;
    Quad<Accumulator<T>> sums = {};
    for (int64_t c = 0; c < width; c += 4) {
      const auto left = LoadQuad(own + c, width - c), right = LoadQuad(other + c, width - c);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += left[i] * right[i];
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  GroupedDotsArgs<T> args;
  Divisor cloud_rows;
};

template <typename T>
Status TakeDots(const Gpu& gpu, const GroupedDotsArgs<T>& args) {
  return StoreEdges(gpu, args.lists, args.groups, Dot<T>{args, Divisor(args.lists.rows)},
                    args.dots);
}

// Each thread sums four channels of one list, whose entries are edges or, if kTransposed, slots.
template <typename In, typename Out, bool kTransposed>
struct GroupedReducer {
  using A = Accumulator<In>;
  using State = Quad<A>;

  static constexpr int kInFlight = 4;

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const int64_t channel = 4 * place.column, first = place.cloud * sources;
    Quad<int64_t> group;
#pragma unroll
    for (int i = 0; i < 4; ++i) group[i] = width.Quotient(Min(channel + i, channels - 1));
    return [this, channel, first, group](int64_t entry, int32_t source) {
      const int64_t edge = kTransposed ? first + source : entry;
      const int64_t row = kTransposed ? edge_rows[edge] : first + source;
      if (row < 0) return State{};
      State term = LoadQuad(inputs + row * channels + channel, channels - channel);
      const A* const own = weights + edge * groups;
      const A weight = own[group[0]];
#pragma unroll
      for (int i = 0; i < 4; ++i) term[i] *= group[i] == group[0] ? weight : own[group[i]];
      return term;
    };
  }

  static FLEXOPS_DEVICE void Merge(State& sums, const State& later) { AddTo(later, sums); }

  FLEXOPS_DEVICE void Finish(const State& sums, const Place& place) const {
    const int64_t channel = 4 * place.column;
    StoreQuad(sums, outputs + place.row * channels + channel, channels - channel);
  }

  EdgeRows edge_rows;
  int64_t sources, groups, channels;
  Divisor width;
  const In* inputs;
  const A* weights;
  Out* outputs;
};

template <typename T>
Status SumGroups(const Gpu& gpu, const GroupedSumArgs<T>& args) {
  const int64_t channels = args.groups * args.width;
  return ReduceLists(gpu, args.lists, CeilDiv(channels, 4),
                     GroupedReducer<T, Accumulator<T>, false>{
                         EdgeRows(args.lists), args.lists.sources, args.groups, channels,
                         Divisor(args.width), args.values, args.weights, args.rows});
}

template <typename T>
Status SpreadGroups(const Gpu& gpu, const GroupedSumTransposeArgs<T>& args) {
  const int64_t channels = args.groups * args.width;
  EdgeRows rows(args.lists);
  FLEXOPS_RETURN_IF_ERROR(rows.Prepare(gpu));
  return ReduceLists(gpu, args.inverse, CeilDiv(channels, 4),
                     GroupedReducer<Accumulator<T>, T, true>{
                         rows, args.inverse.sources, args.groups, channels, Divisor(args.width),
                         args.rows, args.weights, args.values});
}

// The sum of exp(logit - top) over some edges. It is 0 only if none of them counts.
template <typename T>
struct Powers {
  T top, sum;
};

template <typename T>
struct PowersReducer {
  using State = Powers<T>;

  static constexpr int kInFlight = 4;

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    return [this, group = place.column](int64_t edge, int32_t) {
      const T logit = args.logits[edge * args.groups + group];
      // The difference makes the sum NaN for a logit of NaN or +inf.
      return logit == -kInfinity<T> ? State{} : State{logit, 1 + (logit - logit)};
    };
  }

  static FLEXOPS_DEVICE void Merge(State& state, const State& later) {
    if (later.sum == 0) return;
    if (state.sum == 0) {
      state = later;
    } else if (later.top > state.top) {
      state = {later.top, state.sum * std::exp(state.top - later.top) + later.sum};
    } else {
      state.sum += later.sum * std::exp(later.top - state.top);
    }
  }

  FLEXOPS_DEVICE void Finish(const State& state, const Place& place) const {
    totals[place.row * args.groups + place.column] = state;
  }

  // The weight of an edge, once the totals are known.
  FLEXOPS_DEVICE T operator()(int64_t edge, int64_t row, int64_t group) const {
    const State total = totals[row * args.groups + group];
    if (total.sum == 0) return 0;
    return std::exp(args.logits[edge * args.groups + group] - total.top) / total.sum;
  }

  ListSoftmaxArgs<T> args;
  State* totals;  // [rows, groups]
};

template <typename T>
Status Softmax(const Gpu& gpu, const ListSoftmaxArgs<T>& args) {
  if (args.lists.size == 0 || args.groups == 0) return {};
  const PowersReducer<T> powers{args,
                                gpu.Allocate<Powers<T>>(args.lists.total_rows(), args.groups)};
  FLEXOPS_RETURN_IF_ERROR(ReduceLists(gpu, args.lists, args.groups, powers));
  return StoreEdges(gpu, args.lists, args.groups, powers, args.weights);
}

template <typename T>
struct MeanGradReducer {
  using State = T;

  static constexpr int kInFlight = 4;

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    return [this, group = place.column](int64_t edge, int32_t) {
      const int64_t at = edge * args.groups + group;
      return args.weights[at] * args.weights_grad[at];
    };
  }

  static FLEXOPS_DEVICE void Merge(T& sum, const T& later) { sum += later; }

  FLEXOPS_DEVICE void Finish(const T& sum, const Place& place) const {
    means[place.row * args.groups + place.column] = sum;
  }

  // The gradient of a logit, once the means are known.
  FLEXOPS_DEVICE T operator()(int64_t edge, int64_t row, int64_t group) const {
    const int64_t at = edge * args.groups + group;
    return args.weights[at] * (args.weights_grad[at] - means[row * args.groups + group]);
  }

  ListSoftmaxGradArgs<T> args;
  T* means;  // [rows, groups]
};

template <typename T>
Status SoftmaxGrad(const Gpu& gpu, const ListSoftmaxGradArgs<T>& args) {
  if (args.lists.size == 0 || args.groups == 0) return {};
  const MeanGradReducer<T> means{args, gpu.Allocate<T>(args.lists.total_rows(), args.groups)};
  FLEXOPS_RETURN_IF_ERROR(ReduceLists(gpu, args.lists, args.groups, means));
  return StoreEdges(gpu, args.lists, args.groups, means, args.logits_grad);
}

// Each thread sums one element of a row's matrix.
template <typename T>
struct OuterReducer {
  using State = T;

  static constexpr int kInFlight = 4;

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const T* const left = args.left + width.Quotient(place.column);
    const T* const right = args.right + width.Remainder(place.column);
    return [this, left, right](int64_t edge, int32_t) {
      return left[edge * args.height] * right[edge * args.width];
    };
  }

  static FLEXOPS_DEVICE void Merge(T& sum, const T& later) { sum += later; }

  FLEXOPS_DEVICE void Finish(const T& sum, const Place& place) const {
    args.matrices[place.row * args.height * args.width + place.column] = sum;
  }

  ListOuterArgs<T> args;
  Divisor width;
};

template <typename T>
Status Outer(const Gpu& gpu, const ListOuterArgs<T>& args) {
  return ReduceLists(gpu, args.lists, args.height * args.width,
                     OuterReducer<T>{args, Divisor(args.width)});
}

template <typename T>
struct RowTimesColumn {
  FLEXOPS_DEVICE T operator()(int64_t edge, int64_t row, int64_t column) const {
    const T* const matrix = args.matrices + row * args.height * args.width;
    T sum = 0;
    for (int64_t p = 0; p < args.height; ++p) {
      sum += args.left[edge * args.height + p] * matrix[p * args.width + column];
    }
    return sum;
  }

  ListProductArgs<T> args;
};

template <typename T>
Status Product(const Gpu& gpu, const ListProductArgs<T>& args) {
  return StoreEdges(gpu, args.lists, args.width, RowTimesColumn<T>{args}, args.right);
}

}  // namespace

FLEXOPS_DEFINE_FEATURE_FUNCTORS(GroupedDots, Gpu, TakeDots)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(GroupedSum, Gpu, SumGroups)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(GroupedSumTranspose, Gpu, SpreadGroups)
FLEXOPS_DEFINE_POSITION_FUNCTORS(ListSoftmax, Gpu, Softmax)
FLEXOPS_DEFINE_POSITION_FUNCTORS(ListSoftmaxGrad, Gpu, SoftmaxGrad)
FLEXOPS_DEFINE_POSITION_FUNCTORS(ListOuter, Gpu, Outer)
FLEXOPS_DEFINE_POSITION_FUNCTORS(ListProduct, Gpu, Product)

}  // namespace flexops
