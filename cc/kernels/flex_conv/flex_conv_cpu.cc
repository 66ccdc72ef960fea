#include "cc/kernels/common/matmul_parts_simd.h"
#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/bfloat16_simd.h"
#include "cc/kernels/flex_conv/filter_simd.h"
#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/kernels/flex_conv/moments_simd.h"
#include "cc/kernels/flex_conv/row_order_simd.h"
#include "cc/kernels/flex_conv/tile_loop_simd.h"

FLEXOPS_SIMD_BEGIN
namespace {

template <typename T>
TileLoop<T> LoopOver(const Terms<T>& terms, int64_t columns) {
  return {terms.lists, terms.channels, (terms.dims + 1) * terms.channels, columns};
}

// Has the loop write its convolution to `output`.
template <typename T>
Status SetFilter(const Cpu& cpu, const Terms<T>& terms, const T* theta, const T* bias,
                 bool negate_theta, T* output, TileLoop<T>& loop) {
  using A = Accumulator<T>;
  A* const panels = PackFilter(cpu, terms, theta, bias, loop.columns);
  for (int64_t column = 0; negate_theta && column < loop.columns; column += kPanel<A>) {
    A* const panel = panels + column * loop.depth;
    for (int64_t i = 0; i < terms.dims * terms.channels * kPanel<A>; i += kLanes<A>) {
      hn::Store(hn::Neg(hn::Load(Tag<A>(), panel + i)), Tag<A>(), panel + i);
    }
  }
  loop.with_output = true;
  loop.output = output;
  loop.panels = panels;
  if constexpr (std::is_same_v<T, BFloat16>) {
    FLEXOPS_RETURN_IF_ERROR(ChooseDotMode(&loop.dot_mode));
    if (loop.dot_mode != DotMode::kOff)
      loop.panels = PairPanels(cpu, panels, loop.depth, loop.columns);
  }
  return {};
}

template <typename T>
Status Run(const Cpu& cpu, const Terms<T>& terms, TileLoop<T> loop, T* theta_grad = nullptr,
           T* bias_grad = nullptr) {
  FLEXOPS_RETURN_IF_ERROR(ChooseRowOrder(cpu, terms, &loop.order));
  loop.Run(
      cpu,
      [&](int64_t tasks) { return MomentTiles<T>(cpu, terms, terms.dims + 1, tasks, loop.order); },
      [&](int64_t i, const Accumulator<T>* sums) {
        StoreRow(sums, loop.columns, 1, StackedRow(terms, theta_grad, bias_grad, i, loop.columns));
      });
  return {};
}

template <typename T>
Status Forward(const Cpu& cpu, const FlexConvArgs<T>& args) {
  const Terms<T>& terms = args.terms;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, terms.lists));
  if (terms.lists.total_rows() == 0) return {};
  TileLoop<T> loop = LoopOver(terms, args.out_channels);
  loop.normalize = args.normalize;
  loop.counts = args.counts;
  FLEXOPS_RETURN_IF_ERROR(
      SetFilter(cpu, terms, args.theta, args.bias, args.negate_offsets, args.output, loop));
  return Run(cpu, terms, loop);
}

// With a null `output`, this is the weights' gradient alone.
template <typename T>
Status WithWeightGrad(const Cpu& cpu, const FlexConvWithWeightGradArgs<T>& all) {
  const FlexConvWeightGradArgs<T>& args = all.weight_grad;
  const Terms<T>& terms = args.terms;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, terms.lists));
  if (terms.channels == 0 || args.out_channels == 0) {
    if (all.output) std::fill_n(all.output, terms.lists.total_rows() * args.out_channels, T{});
    return {};
  }
  TileLoop<T> loop = LoopOver(terms, args.out_channels);
  loop.with_weight_grad = true;
  loop.output_grad = args.output_grad;
  if (all.output) {
    FLEXOPS_RETURN_IF_ERROR(SetFilter(cpu, terms, all.theta, all.bias, false, all.output, loop));
  }
  return Run(cpu, terms, loop, args.theta_grad, args.bias_grad);
}

template <typename T>
Status WeightGrad(const Cpu& cpu, const FlexConvWeightGradArgs<T>& args) {
  return WithWeightGrad<T>(cpu, {args, nullptr, nullptr, nullptr});
}

template <typename T>
Status OffsetGrad(const Cpu& cpu, const FlexConvOffsetGradArgs<T>& args) {
  using A = Accumulator<T>;
  const Terms<T>& terms = args.terms;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, terms.lists));
  const int64_t total_rows = terms.lists.total_rows(),
                grain = TileRowsPerTask(cpu, terms.lists, terms.channels);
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
