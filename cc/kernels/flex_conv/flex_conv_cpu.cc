#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/kernels/flex_conv/moments_simd.h"

FLEXOPS_SIMD_BEGIN
namespace {

// Whole tiles, and enough of them to outweigh handing out the task.
template <typename T>
int64_t TileRowsPerTask(const Terms<T>& terms) {
  return RoundUp(RowsPerTask(terms.lists, terms.channels), kTileRows);
}

// A row of the weights, stacked as the moments are: theta above bias.
template <typename T, typename Weight>
Weight* StackedRow(const Terms<T>& terms, Weight* theta, Weight* bias, int64_t row,
                   int64_t columns) {
  const int64_t theta_rows = terms.dims * terms.channels;
  return row < theta_rows ? theta + row * columns : bias + (row - theta_rows) * columns;
}

// Packs the matrix whose rows are row(0) ... row(depth - 1) into panels.
template <typename A, typename Row>
void PackPanels(const Cpu& cpu, int64_t depth, int64_t columns, A* panels, Row&& row) {
  cpu.ParallelRanges(depth, 1 + (1 << 16) / (columns + 1), [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) PackPanelRow(row(i), columns, columns, i, depth, panels);
  });
}

template <typename T>
Status Forward(const Cpu& cpu, const FlexConvArgs<T>& args) {
  using A = Accumulator<T>;
  const Terms<T>& terms = args.terms;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, terms.lists));
  const int64_t total_rows = terms.lists.total_rows(), grain = TileRowsPerTask(terms);
  if (total_rows == 0) return {};
  const int64_t tasks = CeilDiv(total_rows, grain);
  const MomentTiles<T> tiles(cpu, terms, terms.dims + 1, tasks);

  const int64_t depth = tiles.depth(), columns = args.out_channels;
  const int64_t padded = RoundUp(columns, kPanel<A>);
  A* const weights = cpu.Allocate<A>(depth, padded);
  PackPanels(cpu, depth, columns, weights,
             [&](int64_t i) { return StackedRow(terms, args.theta, args.bias, i, columns); });
  if (args.negate_offsets) {
    for (int64_t column = 0; column < columns; column += kPanel<A>) {
      A* const panel = weights + column * depth;
      for (int64_t i = 0; i < terms.dims * terms.channels * kPanel<A>; i += kLanes<A>) {
        hn::Store(hn::Neg(hn::Load(Tag<A>(), panel + i)), Tag<A>(), panel + i);
      }
    }
  }

  const auto products = cpu.AllocatePerWorker<A>(tasks, kTileRows * padded);
  cpu.ParallelRanges(total_rows, grain, [&](int64_t begin, int64_t end, int worker) {
    tiles.ForEach(begin, end, worker, [&](int64_t first, int rows, const auto& tile) {
      A* product = products[worker];
      int64_t stride = padded;
      // Whole blocks go straight to the output, whose stores then overlap with the arithmetic.
      const bool direct = std::is_same_v<T, A> && columns % kLanes<A> == 0 && rows == kTileRows;
      if (direct) product = reinterpret_cast<A*>(args.output + first * columns), stride = columns;
      Multiply<false, A>({tile.moments, tiles.stride(), 1}, weights, rows, depth, columns, product,
                         stride);
      for (int row = 0; row < rows; ++row) {
        const int64_t count = tile.counts[row];
        if (count == 0) std::fill_n(product + row * stride, stride, A{0});
        if (!direct || args.normalize) {
          StoreRow(product + row * stride, columns, args.normalize ? count : 1,
                   args.output + (first + row) * columns);
        }
        args.counts[first + row] = SaturatedCount(count);
      }
    });
  });
  return {};
}

template <typename T>
Status WeightGrad(const Cpu& cpu, const FlexConvWeightGradArgs<T>& args) {
  using A = Accumulator<T>;
  const Terms<T>& terms = args.terms;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, terms.lists));
  const int64_t total_rows = terms.lists.total_rows(), columns = args.out_channels;
  if (terms.channels == 0 || columns == 0) return {};
  const int64_t depth = (terms.dims + 1) * terms.channels, padded = RoundUp(columns, kPanel<A>);
  const int64_t part_size = RoundUp(depth, kBlockRows) * padded;

  // The parts depend on the shapes alone, so the sum's order is the same on any thread count.
  constexpr int64_t kMaxParts = 128, kMinPartRows = 512, kMaxPartialValues = 1 << 24;
  const int64_t most_parts = std::clamp<int64_t>(kMaxPartialValues / part_size, 1, kMaxParts);
  const int64_t part_rows =
      RoundUp(std::max(kMinPartRows, CeilDiv(total_rows, most_parts)), kTileRows);
  const int64_t parts = std::max<int64_t>(CeilDiv(total_rows, part_rows), 1);
  A* const partials = cpu.Allocate<A>(parts, part_size);
  const MomentTiles<T> tiles(cpu, terms, terms.dims + 1, parts);
  const auto panels = cpu.AllocatePerWorker<A>(parts, kTileRows * padded);

  cpu.ParallelFor(parts, [&](int64_t part, int worker) {
    A* const partial = partials + part * part_size;
    std::fill_n(partial, part_size, A{0});
    const int64_t begin = part * part_rows, end = std::min(total_rows, begin + part_rows);
    tiles.ForEach(begin, end, worker, [&](int64_t first, int rows, const auto& tile) {
      for (int row = 0; row < rows; ++row) {
        PackPanelRow(args.output_grad + (first + row) * columns, tile.counts[row] ? columns : 0,
                     columns, row, rows, panels[worker]);
      }
      Multiply<true, A>({tile.moments, 1, tiles.stride()}, panels[worker], depth, rows, columns,
                        partial, padded);
    });
  });

  const int64_t grain = 1 + (1 << 17) / (parts * padded);
  cpu.ParallelRanges(depth, grain, [&](int64_t begin, int64_t end, int) {
    for (int64_t part = 1; part < parts; ++part) {
      AddTo(partials + part * part_size + begin * padded, (end - begin) * padded,
            partials + begin * padded);
    }
    for (int64_t i = begin; i < end; ++i) {
      StoreRow(partials + i * padded, columns, 1,
               StackedRow(terms, args.theta_grad, args.bias_grad, i, columns));
    }
  });
  return {};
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
  const int64_t total_rows = terms.lists.total_rows(), grain = TileRowsPerTask(terms);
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
                           depth, columns, product, padded);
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
FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvOffsetGrad, ThisCpu, HWY_NAMESPACE::OffsetGrad)
}  // namespace flexops
