// What the bases share whose rows fill only some slots of the weights.
#ifndef CC_KERNELS_FLEX_CONV_SLOT_BASIS_SIMD_H_
#define CC_KERNELS_FLEX_CONV_SLOT_BASIS_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/tile_loop_simd.h"

FLEXOPS_SIMD_BEGIN

struct SlotBasis {
  // Enough that a slot which few rows fill still has whole blocks of them.
  static constexpr int kRows = 3 * kTileRows;
  static constexpr bool kIsFull = false;
  static constexpr int kChunk = 512, kBatchTerms = 32 * kRows;

  struct Tile {
    int64_t counts[kRows];
  };

  // Entries of one list.
  struct Chunk {
    int64_t cloud, row;
    int tile_row;
    const int32_t* indices;
    int64_t skipped;  // entries of the list before these
    int length;
  };

  template <typename Use>
  HWY_INLINE void ForEach(int64_t begin, int64_t end, int, Use&& use) const {
    Tile tile;
    for (; begin < end; begin += kRows) use(begin, std::min<int64_t>(kRows, end - begin), tile);
  }

  // Collects a tile's terms in batches. find(chunk, at) writes a chunk's terms from the place `at`
  // on and returns their number, and flush(terms) uses up a batch. A batch has at most one chunk
  // of a list, so the order of a row's sums does not depend on the rows around it.
  template <typename Find, typename Flush>
  HWY_INLINE void ForEachBatch(Tile& tile, int64_t first, int rows, Find&& find,
                               Flush&& flush) const {
    int terms = 0;
    const auto add_rows = [&](int64_t cloud, int64_t begin, int64_t end) FLEXOPS_INLINE_LAMBDA {
      for (int64_t step = begin; step < end; ++step) {
        const int64_t row = order[step], start = lists.Begin(cloud, row);
        const int64_t size = lists.End(cloud, row) - start;
        const int tile_row = step - first;
        tile.counts[tile_row] = 0;
        for (int64_t i = 0; i < size; i += kChunk) {
          const int length = std::min<int64_t>(size - i, kChunk);
          if (i > 0 || terms + length > kBatchTerms) flush(std::exchange(terms, 0));
          const int found =
              find(Chunk{cloud, row, tile_row, lists.indices + start + i, i, length}, terms);
          terms += found;
          tile.counts[tile_row] += found;
        }
      }
    };
    ForEachCloud(lists, first, first + rows, add_rows);
    flush(terms);
  }

  Lists lists;
  RowOrder order;
};

// Copies values into a row that is padded to whole vectors.
template <typename T, typename A>
HWY_INLINE const A* Widened(const T* values, int64_t count, A* row) {
  for (int64_t c = 0; c < count; c += kLanes<A>) {
    hn::Store(LoadWide(values + c, count - c), Tag<A>(), row + c);
  }
  return row;
}

// Runs a loop whose stacked weights are one array. `weights_grad` may be null.
template <typename T, typename MakeBasis>
void RunWithSlots(const Cpu& cpu, TileLoop<T> loop, const T* weights, T* weights_grad,
                  MakeBasis&& make_basis) {
  using A = Accumulator<T>;
  const int64_t columns = loop.columns;
  A* const panels = cpu.Allocate<A>(loop.depth, RoundUp(columns, kPanel<A>));
  PackPanels(cpu, loop.depth, columns, panels, [&](int64_t i) { return weights + i * columns; });
  loop.panels = panels;
  loop.with_output = true;
  loop.with_weight_grad = weights_grad && loop.depth > 0;
  loop.Run(cpu, make_basis, [&](int64_t i, const A* sums) {
    StoreRow(sums, columns, 1, weights_grad + i * columns);
  });
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_FLEX_CONV_SLOT_BASIS_SIMD_H_
