// The loop of every convolution: a basis reduces the neighbours of a tile of rows to vectors, and
// while those are in the cache, they are multiplied by the stacked weights, by the upstream
// gradient, or by both.
//
// A basis has these members:
//
//   static constexpr int kRows
//     The rows of a tile.
//   static constexpr bool kIsFull
//     Whether a tile is one FullPart. Otherwise it is any number of SlotParts.
//   void ForEach(int64_t begin, int64_t end, int worker, Use use) const
//     Calls use(first, rows, tile) for each tile of the steps [begin, end).
//   void ForEachPart(Tile& tile, int64_t first, int rows, int worker, Use use) const
//     Calls use(part). Afterwards, or from the start if kIsFull, tile.counts has each row's terms.
#ifndef CC_KERNELS_FLEX_CONV_TILE_LOOP_SIMD_H_
#define CC_KERNELS_FLEX_CONV_TILE_LOOP_SIMD_H_

#include <optional>

#include "cc/kernels/common/matmul_parts_simd.h"
#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/bfloat16_simd.h"
#include "cc/kernels/flex_conv/row_order_simd.h"
#include "cc/kernels/flex_conv/slot_products_simd.h"

FLEXOPS_SIMD_BEGIN

// Whole tiles. A task is long if there is enough work, since its first tile waits for memory,
// and since workers that write to the same new page wait for each other.
inline int64_t TileRowsPerTask(const Cpu& cpu, const Lists& lists, int64_t channels,
                               int tile_rows = kTileRows) {
  constexpr int64_t kTasksPerWorker = 24;
  return RoundUp(std::max(RowsPerTask(lists, channels),
                          lists.total_rows() / (kTasksPerWorker * cpu.workers())),
                 tile_rows);
}

// A vector for every row of the tile, as long as the stacked weights are deep.
template <typename A>
struct FullPart {
  A* values;
  int64_t stride;
  Upcoming* upcoming;
};

template <typename T>
struct TileLoop {
  using A = Accumulator<T>;

  // `make_basis(tasks)` gives the basis for a ParallelFor of that size. With `with_weight_grad`,
  // store_grad(i, sums) gets each row of the stacked weights' gradient.
  template <typename MakeBasis, typename StoreGrad>
  void Run(const Cpu& cpu, MakeBasis&& make_basis, StoreGrad&& store_grad) const {
    using Basis = decltype(make_basis(0));
    // Slots make the weights deep, and each part of their gradient is a copy of them.
    constexpr int64_t kMaxParts = Basis::kIsFull ? 128 : 32;
    const int64_t rows = lists.total_rows(), padded = RoundUp(columns, kPanel<A>);
    const int64_t grain = TileRowsPerTask(cpu, lists, channels, Basis::kRows);
    std::optional<PartialSums<A>> grad;
    if (with_weight_grad) grad.emplace(cpu, rows, depth, columns, kMaxParts);
    const int64_t tasks = grad ? grad->parts() : CeilDiv(rows, grain);
    if (tasks == 0) return;

    const Basis basis = make_basis(tasks);
    const auto products = cpu.AllocatePerWorker<A>(tasks, Basis::kRows * padded);
    const auto upstream = cpu.AllocatePerWorker<A>(tasks, grad ? Basis::kRows * padded : 0);
    const auto run = [&](int64_t begin, int64_t end, int worker, A* sums = nullptr) {
      basis.ForEach(begin, end, worker, [&](int64_t first, int count, auto& tile) {
        UseTile(basis, tile, first, count, worker, {products[worker], upstream[worker], sums});
      });
    };
    grad ? grad->Sum(cpu, run, store_grad) : cpu.ParallelRanges(rows, grain, run);
  }

  struct Scratch {
    A *product, *upstream, *weight_sums;
  };

  template <typename Basis, typename Tile>
  void UseTile(const Basis& basis, Tile& tile, int64_t first, int rows, int worker,
               Scratch scratch) const {
    if (with_weight_grad) {
      order.Prefetch(first, rows, output_grad, columns);
      for (int row = 0; row < rows; ++row) {
        const bool is_unused = Basis::kIsFull && tile.counts[row] == 0;
        PackPanelRow(output_grad + order[first + row] * columns, is_unused ? 0 : columns, columns,
                     row, rows, scratch.upstream);
      }
    }
    // Whole blocks go straight to the output, whose stores then overlap with the arithmetic.
    const bool direct = with_output && std::is_same_v<T, A> && columns % kLanes<A> == 0 &&
                        rows % kBlockRows == 0 && !order.rows;
    const int64_t stride = direct ? columns : RoundUp(columns, kPanel<A>);
    if (direct) scratch.product = reinterpret_cast<A*>(output + first * columns);
    if (with_output) order.Prefetch(first, rows, output, columns);
    if (!Basis::kIsFull) std::fill_n(scratch.product, rows * stride, A{0});

    basis.ForEachPart(tile, first, rows, worker,
                      [&](const auto& part) { MultiplyPart(part, rows, scratch, stride); });

    for (int row = 0; with_output && row < rows; ++row) {
      const int64_t count = tile.counts[row], at = order[first + row];
      A* const sums = scratch.product + row * stride;
      if (count == 0) std::fill_n(sums, stride, A{0});
      if (!direct || normalize)
        StoreRow(sums, columns, normalize ? count : 1, output + at * columns);
      if (counts) counts[at] = SaturatedCount(count);
    }
  }

  void MultiplyPart(FullPart<A> part, int rows, Scratch scratch, int64_t stride) const {
    if (with_weight_grad) {
      Multiply<true, A>({part.values, 1, part.stride}, scratch.upstream, depth, rows, columns,
                        scratch.weight_sums, RoundUp(columns, kPanel<A>), part.upcoming);
    }
    if (!with_output) return;
    if constexpr (std::is_same_v<T, BFloat16>) {
      if (dot_mode != DotMode::kOff) {
        return MultiplyPairs(dot_mode, part.values, part.stride, panels, rows, depth, columns,
                             scratch.product, stride, part.upcoming);
      }
    }
    Multiply<false, A>({part.values, part.stride, 1}, panels, rows, depth, columns, scratch.product,
                       stride, part.upcoming);
  }

  void MultiplyPart(SlotPart<A> part, int rows, Scratch scratch, int64_t stride) const {
    if (with_output) AddProducts(part, panels, depth, columns, scratch.product, stride);
    if (!with_weight_grad) return;
    AddOuterProducts(part, scratch.upstream, rows, columns, scratch.weight_sums,
                     RoundUp(columns, kPanel<A>));
  }

  Lists lists;
  int64_t channels, depth, columns;  // the stacked weights are [depth, columns]
  RowOrder order = {};

  bool with_output = false;
  const A* panels = nullptr;         // the stacked weights
  DotMode dot_mode = DotMode::kOff;  // unless it is off, they are PairPanels
  bool normalize = false;
  T* output = nullptr;
  int32_t* counts = nullptr;  // may stay null

  bool with_weight_grad = false;  // only for weights that are not empty
  const T* output_grad = nullptr;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_FLEX_CONV_TILE_LOOP_SIMD_H_
