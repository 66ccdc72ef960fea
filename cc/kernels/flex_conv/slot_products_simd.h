// Matrix products over only those rows of a tile that have something in one slot of the weights.
#ifndef CC_KERNELS_FLEX_CONV_SLOT_PRODUCTS_SIMD_H_
#define CC_KERNELS_FLEX_CONV_SLOT_PRODUCTS_SIMD_H_

#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"

FLEXOPS_SIMD_BEGIN

// Vectors of `depth` values, which meet the stacked weights from `first_weight_row` on.
template <typename A>
struct SlotPart {
  const A* const* vectors;
  const int32_t* rows;  // of the tile, one for each vector; they may repeat
  int count;
  int64_t first_weight_row, depth;
};

// Adds Σ_k left(k, r) * right(k)[...] to out(r)[...], for kRows values of r and kVectors vectors.
template <int kRows, int kVectors, typename A, typename Left, typename Right, typename Out>
HWY_INLINE void AddBlock(int64_t depth, Left left, Right right, Out out) {
  const Tag<A> d;
  Vec<A> sums[kRows][kVectors];
  FLEXOPS_UNROLL
  for (auto& row : sums) {
    FLEXOPS_UNROLL
    for (auto& sum : row) sum = hn::Zero(d);
  }
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k) {
    Vec<A> values[kVectors];
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) values[v] = hn::Load(d, right(k) + v * kLanes<A>);
    FLEXOPS_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const auto factor = hn::Set(d, left(k, r));
      FLEXOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, values[v], sums[r][v]);
    }
  }
  FLEXOPS_UNROLL
  for (int r = 0; r < kRows; ++r) {
    A* const to = out(r);
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(hn::Add(hn::LoadU(d, to + v * kLanes<A>), sums[r][v]), d, to + v * kLanes<A>);
    }
  }
}

// Calls use(first row, rows, first column, vectors) for the blocks of a product, with the numbers
// of rows and vectors as constants. The last rows go in pairs and alone, so none is padding.
template <typename A, typename Use>
HWY_INLINE void ForEachBlock(int64_t rows, int64_t columns, Use&& use) {
  const auto across = [&](int64_t row, auto height) FLEXOPS_INLINE_LAMBDA {
    for (int64_t column = 0; column < columns; column += kPanel<A>) {
      const int vectors = CeilDiv(std::min<int64_t>(columns - column, kPanel<A>), kLanes<A>);
      WithConstant<kPanelVectors>(
          vectors, [&](auto width) FLEXOPS_INLINE_LAMBDA { use(row, height, column, width); });
    }
  };
  int64_t row = 0;
  for (; row + kBlockRows <= rows; row += kBlockRows) across(row, Constant<kBlockRows>());
  if (row + 4 <= rows) across(row, Constant<4>()), row += 4;
  if (row + 2 <= rows) across(row, Constant<2>()), row += 2;
  if (row < rows) across(row, Constant<1>());
}

// out[part.rows[i]] += part.vectors[i] * weights, which are panels of `all_depth` rows.
template <typename A>
HWY_NOINLINE void AddProducts(SlotPart<A> part, const A* panels, int64_t all_depth, int64_t columns,
                              A* out, int64_t out_stride) {
  const int64_t bytes = std::min<int64_t>(part.depth * sizeof(A), Upcoming::kMaxBytes);
  const auto add = [&](int64_t first, auto height, int64_t column,
                       auto width) FLEXOPS_INLINE_LAMBDA {
    const int64_t last_ahead = std::min<int64_t>(first + 2 * kBlockRows, part.count);
    for (int64_t i = first + kBlockRows; column == 0 && i < last_ahead; ++i) {
      const char* const vector = reinterpret_cast<const char*>(part.vectors[i]);
      for (int64_t byte = 0; byte < bytes; byte += 64) hwy::Prefetch(vector + byte);
    }
    const A* const panel = panels + column * all_depth + part.first_weight_row * kPanel<A>;
    AddBlock<height, width, A>(
        part.depth,
        [&](int64_t k, int r) FLEXOPS_INLINE_LAMBDA { return part.vectors[first + r][k]; },
        [&](int64_t k) FLEXOPS_INLINE_LAMBDA { return panel + k * kPanel<A>; },
        [&](int r)
            FLEXOPS_INLINE_LAMBDA { return out + part.rows[first + r] * out_stride + column; });
  };
  ForEachBlock<A>(part.count, columns, add);
}

// Adds Σ_i part.vectors[i]ᵀ * upstream[part.rows[i]] to the part's rows of `sums`. `upstream` is
// panels of `tile_rows` rows.
template <typename A>
HWY_NOINLINE void AddOuterProducts(SlotPart<A> part, const A* upstream, int64_t tile_rows,
                                   int64_t columns, A* sums, int64_t sums_stride) {
  sums += part.first_weight_row * sums_stride;
  const auto add = [&](int64_t first, auto height, int64_t column,
                       auto width) FLEXOPS_INLINE_LAMBDA {
    const A* const panel = upstream + column * tile_rows;
    AddBlock<height, width, A>(
        part.count,
        [&](int64_t i, int r) FLEXOPS_INLINE_LAMBDA { return (part.vectors[i] + first)[r]; },
        [&](int64_t i) FLEXOPS_INLINE_LAMBDA { return panel + int64_t{part.rows[i]} * kPanel<A>; },
        [&](int r) FLEXOPS_INLINE_LAMBDA { return sums + (first + r) * sums_stride + column; });
  };
  ForEachBlock<A>(part.depth, columns, add);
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

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_FLEX_CONV_SLOT_PRODUCTS_SIMD_H_
