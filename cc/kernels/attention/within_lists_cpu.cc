// Softmax and small matrix products, which read only what a list's own edges hold.
#include "cc/kernels/attention/attention.h"
#include "cc/kernels/attention/rows_simd.h"
#include "cc/kernels/common/simd.h"
#include "hwy/contrib/math/math-inl.h"

FLEXOPS_SIMD_BEGIN
namespace {

// Calls visit(tag, column) for ever narrower vectors that together cover the columns. Edges have
// few columns, so partial loads and stores would be the rule.
template <typename T, int kSize = kLanes<T>, typename Visit>
HWY_INLINE void ForColumns(int64_t columns, Visit&& visit, int64_t column = 0) {
  for (; column + kSize <= columns; column += kSize) visit(hn::CappedTag<T, kSize>(), column);
  if constexpr (kSize > 1) {
    if (column < columns) ForColumns<T, kSize / 2>(columns, visit, column);
  }
}

// The edges of one list.
struct List {
  List(const Lists& lists, int64_t cloud, int64_t row)
      : indices(lists.indices), begin(lists.Begin(cloud, row)), end(lists.End(cloud, row)) {}

  template <typename Visit>
  HWY_INLINE void ForReal(Visit&& visit) const {
    for (int64_t edge = begin; edge < end; ++edge) {
      if (indices[edge] >= 0) visit(edge);
    }
  }

  // Stores value(edge) in that row of `column`, and `missing` for -1.
  template <typename D, typename Value>
  HWY_INLINE void Store(D d, hn::TFromD<D>* column, int64_t stride, hn::TFromD<D> missing,
                        Value&& value) const {
    for (int64_t edge = begin; edge < end; ++edge) {
      hn::StoreU(indices[edge] >= 0 ? value(edge) : hn::Set(d, missing), d, column + edge * stride);
    }
  }

  const int32_t* indices;
  int64_t begin, end;
};

template <typename T>
HWY_NOINLINE void Exponentiate(T* values, int64_t count) {
  const Tag<T> d;
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const auto x = LoadSome(d, values + i, count - i);
    // Exp gives 0 far below 0, but for NaN too.
    StoreSome(hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(d, x)), d, values + i, count - i);
  }
}

// The exponentials of several lists are taken at once, in whole vectors however few the groups are.
template <typename T>
HWY_NOINLINE void SoftmaxOfRows(const ListSoftmaxArgs<T> args, int64_t cloud, int64_t begin,
                                int64_t end) {
  const int64_t groups = args.groups;
  for (int64_t row = begin; row < end; ++row) {
    const List list(args.lists, cloud, row);
    ForColumns<T>(groups, [&](auto d, int64_t group) FLEXOPS_INLINE_LAMBDA {
      const auto logit = [&](int64_t edge) FLEXOPS_INLINE_LAMBDA {
        return hn::LoadU(d, args.logits + edge * groups + group);
      };
      auto top = hn::Set(d, std::numeric_limits<T>::lowest());  // -inf less this stays -inf
      list.ForReal([&](int64_t edge) FLEXOPS_INLINE_LAMBDA { top = hn::Max(logit(edge), top); });
      list.Store(d, args.weights + group, groups, -kInfinity<T>,
                 [&](int64_t edge) FLEXOPS_INLINE_LAMBDA { return hn::Sub(logit(edge), top); });
    });
  }
  const int64_t first = args.lists.Begin(cloud, begin);
  Exponentiate(args.weights + first * groups, (args.lists.Begin(cloud, end) - first) * groups);
  for (int64_t row = begin; row < end; ++row) {
    const List list(args.lists, cloud, row);
    ForColumns<T>(groups, [&](auto d, int64_t group) FLEXOPS_INLINE_LAMBDA {
      const auto power = [&](int64_t edge) FLEXOPS_INLINE_LAMBDA {
        return hn::LoadU(d, args.weights + edge * groups + group);
      };
      auto sum = hn::Zero(d);
      for (int64_t edge = list.begin; edge < list.end; ++edge) sum = hn::Add(sum, power(edge));
      const auto share = hn::IfThenZeroElse(hn::Eq(sum, hn::Zero(d)), hn::Div(hn::Set(d, 1), sum));
      list.Store(d, args.weights + group, groups, 0,
                 [&](int64_t edge) FLEXOPS_INLINE_LAMBDA { return hn::Mul(power(edge), share); });
    });
  }
}

template <typename T>
Status Softmax(const Cpu& cpu, const ListSoftmaxArgs<T>& args) {
  const Lists& lists = args.lists;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  if (lists.size == 0 || args.groups == 0) return {};
  ClearUnlisted(lists, args.groups, args.weights);
  constexpr int64_t kCachedValues = 2048;
  const int64_t step = 1 + kCachedValues * lists.total_rows() / (lists.size * args.groups);
  ForRows(cpu, lists, 4 * args.groups, [&](int64_t cloud, int64_t begin, int64_t end) {
    for (; begin < end; begin += step) {
      SoftmaxOfRows(args, cloud, begin, std::min(begin + step, end));
    }
  });
  return {};
}

template <typename T>
HWY_NOINLINE void SoftmaxGradOfRows(const ListSoftmaxGradArgs<T> args, int64_t cloud, int64_t begin,
                                    int64_t end) {
  const int64_t groups = args.groups;
  for (int64_t row = begin; row < end; ++row) {
    const List list(args.lists, cloud, row);
    ForColumns<T>(groups, [&](auto d, int64_t group) FLEXOPS_INLINE_LAMBDA {
      const auto at = [&](const T* values, int64_t edge) FLEXOPS_INLINE_LAMBDA {
        return hn::LoadU(d, values + edge * groups + group);
      };
      auto mean = hn::Zero(d);
      list.ForReal([&](int64_t edge) FLEXOPS_INLINE_LAMBDA {
        mean = hn::MulAdd(at(args.weights, edge), at(args.weights_grad, edge), mean);
      });
      list.Store(d, args.logits_grad + group, groups, 0, [&](int64_t edge) FLEXOPS_INLINE_LAMBDA {
        return hn::Mul(at(args.weights, edge), hn::Sub(at(args.weights_grad, edge), mean));
      });
    });
  }
}

template <typename T>
Status SoftmaxGrad(const Cpu& cpu, const ListSoftmaxGradArgs<T>& args) {
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.lists));
  if (args.lists.size == 0 || args.groups == 0) return {};
  ClearUnlisted(args.lists, args.groups, args.logits_grad);
  ForRows(cpu, args.lists, args.groups, [&](int64_t cloud, int64_t begin, int64_t end) {
    SoftmaxGradOfRows(args, cloud, begin, end);
  });
  return {};
}

// Calls visit(Constant<size>(), first) for runs of 4 and then of 1, which cover [0, count).
template <typename Visit>
HWY_INLINE void ForRuns(int64_t count, Visit&& visit) {
  int64_t first = 0;
  for (; first + 4 <= count; first += 4) visit(Constant<4>(), first);
  for (; first < count; ++first) visit(Constant<1>(), first);
}

template <typename T>
HWY_NOINLINE void OuterOfRows(const ListOuterArgs<T> args, int64_t cloud, int64_t begin,
                              int64_t end) {
  const int64_t height = args.height, width = args.width;
  for (int64_t row = begin; row < end; ++row) {
    const List list(args.lists, cloud, row);
    ForColumns<T>(width, [&](auto d, int64_t q) FLEXOPS_INLINE_LAMBDA {
      ForRuns(height, [&](auto size, int64_t p) FLEXOPS_INLINE_LAMBDA {
        constexpr int kSize = decltype(size)::value;
        hn::Vec<decltype(d)> sums[kSize];
        FLEXOPS_UNROLL
        for (auto& sum : sums) sum = hn::Zero(d);
        list.ForReal([&](int64_t edge) FLEXOPS_INLINE_LAMBDA {
          const auto right = hn::LoadU(d, args.right + edge * width + q);
          FLEXOPS_UNROLL
          for (int i = 0; i < kSize; ++i) {
            sums[i] = hn::MulAdd(hn::Set(d, args.left[edge * height + p + i]), right, sums[i]);
          }
        });
        FLEXOPS_UNROLL
        for (int i = 0; i < kSize; ++i) {
          hn::StoreU(sums[i], d, args.matrices + (row * height + p + i) * width + q);
        }
      });
    });
  }
}

template <typename T>
Status Outer(const Cpu& cpu, const ListOuterArgs<T>& args) {
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.lists));
  if (args.lists.total_rows() == 0 || args.height == 0 || args.width == 0) return {};
  ForRows(cpu, args.lists, args.height * args.width,
          [&](int64_t cloud, int64_t begin, int64_t end) { OuterOfRows(args, cloud, begin, end); });
  return {};
}

template <typename T>
HWY_NOINLINE void ProductOfRows(const ListProductArgs<T> args, int64_t cloud, int64_t begin,
                                int64_t end) {
  const int64_t height = args.height, width = args.width;
  for (int64_t row = begin; row < end; ++row) {
    const List list(args.lists, cloud, row);
    ForColumns<T>(width, [&](auto d, int64_t q) FLEXOPS_INLINE_LAMBDA {
      const T* const matrix = args.matrices + row * height * width + q;
      list.Store(d, args.right + q, width, 0, [&](int64_t edge) FLEXOPS_INLINE_LAMBDA {
        const T* const left = args.left + edge * height;
        auto sum = hn::Zero(d);
        ForRuns(height, [&](auto size, int64_t p) FLEXOPS_INLINE_LAMBDA {
          FLEXOPS_UNROLL
          for (int i = 0; i < decltype(size)::value; ++i) {
            sum = hn::MulAdd(hn::Set(d, left[p + i]), hn::LoadU(d, matrix + (p + i) * width), sum);
          }
        });
        return sum;
      });
    });
  }
}

template <typename T>
Status Product(const Cpu& cpu, const ListProductArgs<T>& args) {
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.lists));
  if (args.lists.size == 0 || args.width == 0) return {};
  ClearUnlisted(args.lists, args.width, args.right);
  ForRows(
      cpu, args.lists, args.height * args.width,
      [&](int64_t cloud, int64_t begin, int64_t end) { ProductOfRows(args, cloud, begin, end); });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(ListSoftmax, ThisCpu, HWY_NAMESPACE::Softmax)
FLEXOPS_DEFINE_POSITION_FUNCTORS(ListSoftmaxGrad, ThisCpu, HWY_NAMESPACE::SoftmaxGrad)
FLEXOPS_DEFINE_POSITION_FUNCTORS(ListOuter, ThisCpu, HWY_NAMESPACE::Outer)
FLEXOPS_DEFINE_POSITION_FUNCTORS(ListProduct, ThisCpu, HWY_NAMESPACE::Product)
}  // namespace flexops
