#include "cc/kernels/common/matmul_parts_simd.h"
#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/bfloat16_simd.h"
#include "cc/kernels/flex_conv/filter_simd.h"
#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/kernels/flex_conv/moments_simd.h"
#include "cc/kernels/flex_conv/row_order_simd.h"

FLEXOPS_SIMD_BEGIN
namespace {

// The stacked weights, packed for the product that will read them.
template <typename T>
struct Filter {
  using A = Accumulator<T>;

  Status Pack(const Cpu& cpu, const Terms<T>& terms, const T* theta, const T* bias, int64_t columns,
              bool negate_theta) {
    const int64_t depth = (terms.dims + 1) * terms.channels;
    panels = PackFilter(cpu, terms, theta, bias, columns);
    for (int64_t column = 0; negate_theta && column < columns; column += kPanel<A>) {
      A* const panel = panels + column * depth;
      for (int64_t i = 0; i < terms.dims * terms.channels * kPanel<A>; i += kLanes<A>) {
        hn::Store(hn::Neg(hn::Load(Tag<A>(), panel + i)), Tag<A>(), panel + i);
      }
    }
    if constexpr (std::is_same_v<T, BFloat16>) {
      FLEXOPS_RETURN_IF_ERROR(ChooseDotMode(&mode));
      if (mode != DotMode::kOff) panels = PairPanels(cpu, panels, depth, columns);
    }
    return {};
  }

  // May overwrite the tile's moments.
  void Apply(const MomentTiles<T>& tiles, const typename MomentTiles<T>::Tile& tile, int rows,
             int64_t columns, A* out, int64_t out_stride) const {
    if constexpr (std::is_same_v<T, BFloat16>) {
      if (mode != DotMode::kOff) {
        return MultiplyPairs(mode, tile.moments, tiles.stride(), panels, rows, tiles.depth(),
                             columns, out, out_stride, tile.upcoming);
      }
    }
    Multiply<false, A>({tile.moments, tiles.stride(), 1}, panels, rows, tiles.depth(), columns, out,
                       out_stride, tile.upcoming);
  }

  A* panels = nullptr;
  DotMode mode = DotMode::kOff;
};

// Multiplies a tile's moments by the packed filter, and stores its rows in `output`.
// `product` is scratch space for kTileRows rows of whole panels.
template <typename T, typename A>
void StoreConvolution(const MomentTiles<T>& tiles, const typename MomentTiles<T>::Tile& tile,
                      int64_t first, int rows, const Filter<T>& filter, int64_t columns,
                      bool normalize, A* product, T* output) {
  int64_t stride = RoundUp(columns, kPanel<A>);
  // Whole blocks go straight to the output, whose stores then overlap with the arithmetic.
  const bool direct =
      std::is_same_v<T, A> && columns % kLanes<A> == 0 && rows == kTileRows && !tiles.order().rows;
  if (direct) product = reinterpret_cast<A*>(output + first * columns), stride = columns;
  tiles.order().Prefetch(first, rows, output, columns);
  filter.Apply(tiles, tile, rows, columns, product, stride);
  for (int row = 0; row < rows; ++row) {
    const int64_t count = tile.counts[row];
    if (count == 0) std::fill_n(product + row * stride, stride, A{0});
    if (!direct || normalize) {
      StoreRow(product + row * stride, columns, normalize ? count : 1,
               output + tiles.order()[first + row] * columns);
    }
  }
}

template <typename T>
Status Forward(const Cpu& cpu, const FlexConvArgs<T>& args) {
  using A = Accumulator<T>;
  const Terms<T>& terms = args.terms;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, terms.lists));
  const int64_t total_rows = terms.lists.total_rows(), grain = TileRowsPerTask(cpu, terms);
  if (total_rows == 0) return {};
  const int64_t tasks = CeilDiv(total_rows, grain);
  RowOrder order;
  FLEXOPS_RETURN_IF_ERROR(ChooseRowOrder(cpu, terms, &order));
  const MomentTiles<T> tiles(cpu, terms, terms.dims + 1, tasks, order);

  const int64_t columns = args.out_channels;
  const int64_t padded = RoundUp(columns, kPanel<A>);
  Filter<T> filter;
  FLEXOPS_RETURN_IF_ERROR(
      filter.Pack(cpu, terms, args.theta, args.bias, columns, args.negate_offsets));

  const auto products = cpu.AllocatePerWorker<A>(tasks, kTileRows * padded);
  cpu.ParallelRanges(total_rows, grain, [&](int64_t begin, int64_t end, int worker) {
    tiles.ForEach(begin, end, worker, [&](int64_t first, int rows, const auto& tile) {
      StoreConvolution(tiles, tile, first, rows, filter, columns, args.normalize, products[worker],
                       args.output);
      for (int row = 0; row < rows; ++row) {
        args.counts[order[first + row]] = SaturatedCount(tile.counts[row]);
      }
    });
  });
  return {};
}

// With a null `output`, this is the weights' gradient alone.
template <typename T>
Status WithWeightGrad(const Cpu& cpu, const FlexConvWithWeightGradArgs<T>& all) {
  using A = Accumulator<T>;
  const FlexConvWeightGradArgs<T>& args = all.weight_grad;
  const Terms<T>& terms = args.terms;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, terms.lists));
  const int64_t total_rows = terms.lists.total_rows(), columns = args.out_channels;
  if (terms.channels == 0 || columns == 0) {
    if (all.output) std::fill_n(all.output, total_rows * columns, T{});
    return {};
  }
  const int64_t depth = (terms.dims + 1) * terms.channels;
  const PartialSums<A> grad(cpu, total_rows, depth, columns);
  RowOrder order;
  FLEXOPS_RETURN_IF_ERROR(ChooseRowOrder(cpu, terms, &order));
  const MomentTiles<T> tiles(cpu, terms, terms.dims + 1, grad.parts(), order);
  const auto panels = cpu.AllocatePerWorker<A>(grad.parts(), kTileRows * grad.stride());
  Filter<T> filter;
  if (all.output) {
    FLEXOPS_RETURN_IF_ERROR(filter.Pack(cpu, terms, all.theta, all.bias, columns, false));
  }

  const auto add = [&](int64_t begin, int64_t end, int worker, A* sums) {
    tiles.ForEach(begin, end, worker, [&](int64_t first, int rows, const auto& tile) {
      order.Prefetch(first, rows, args.output_grad, columns);
      for (int row = 0; row < rows; ++row) {
        PackPanelRow(args.output_grad + order[first + row] * columns,
                     tile.counts[row] ? columns : 0, columns, row, rows, panels[worker]);
      }
      Multiply<true, A>({tile.moments, 1, tiles.stride()}, panels[worker], depth, rows, columns,
                        sums, grad.stride(), tile.upcoming);
      if (!all.output) return;
      StoreConvolution(tiles, tile, first, rows, filter, columns, false, panels[worker],
                       all.output);
    });
  };
  grad.Sum(cpu, add, [&](int64_t i, const A* sums) {
    StoreRow(sums, columns, 1, StackedRow(terms, args.theta_grad, args.bias_grad, i, columns));
  });
  return {};
}

template <typename T>
Status WeightGrad(const Cpu& cpu, const FlexConvWeightGradArgs<T>& args) {
  return WithWeightGrad<T>(cpu, {args, nullptr, nullptr, nullptr});
}

template <typename T, typename A>
HWY_INLINE A Dot(const A* padded_values, const T* values, int64_t count) {
  const Tag<A> d;
  auto sum = hn::Zero(d);
  for (int64_t i = 0; i < count; i += kLanes<A>) {
    const auto left = hn::MaskedLoad(hn::FirstN(d, std::min<int64_t>(count - i, kLanes<A>)), d,
                                     padded_values + i);
    sum = hn::MulAdd(left, LoadWide(values + i, count - i), sum);
  }
  return hn::ReduceSum(d, sum);
}

template <typename T>
Status OffsetGrad(const Cpu& cpu, const FlexConvOffsetGradArgs<T>& args) {
  using A = Accumulator<T>;
  const Terms<T>& terms = args.terms;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, terms.lists));
  const int64_t total_rows = terms.lists.total_rows(), grain = TileRowsPerTask(cpu, terms);
  if (total_rows == 0) return {};
  const int64_t tasks = CeilDiv(total_rows, grain);
  const MomentTiles<T> tiles(cpu, terms, 1, tasks);

  const int64_t depth = terms.channels, columns = args.out_channels;
  const int64_t padded = RoundUp(columns, kPanel<A>);
  A* const thetas = cpu.Allocate<A>(terms.dims * depth, padded);
  for (int64_t axis = 0; axis < terms.dims; ++axis) {
    PackPanels(cpu, depth, columns, thetas + axis * depth * padded,
               [&](int64_t i) { return args.theta + (axis * depth + i) * columns; });
  }

  const auto products = cpu.AllocatePerWorker<A>(tasks, kTileRows * padded);
  cpu.ParallelRanges(total_rows, grain, [&](int64_t begin, int64_t end, int worker) {
    tiles.ForEach(begin, end, worker, [&](int64_t first, int rows, const auto& tile) {
      A* const product = products[worker];
      for (int64_t axis = 0; axis < terms.dims; ++axis) {
        Multiply<false, A>({tile.moments, tiles.stride(), 1}, thetas + axis * depth * padded, rows,
                           depth, columns, product, padded, tile.upcoming);
        for (int row = 0; row < rows; ++row) {
          const A grad = Dot(product + row * padded, args.output_grad + (first + row) * columns,
                             tile.counts[row] ? columns : 0);
          args.offsets_grad.Visit(
              [&](auto* out) { out[(first + row) * terms.dims + axis] = grad; });
        }
      }
    });
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConv, ThisCpu, HWY_NAMESPACE::Forward)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvWeightGrad, ThisCpu, HWY_NAMESPACE::WeightGrad)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvWithWeightGrad, ThisCpu, HWY_NAMESPACE::WithWeightGrad)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvOffsetGrad, ThisCpu, HWY_NAMESPACE::OffsetGrad)
}  // namespace flexops
