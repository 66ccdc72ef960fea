// The register block behind every matrix product in the CPU kernels.
#ifndef CC_KERNELS_COMMON_MATMUL_SIMD_H_
#define CC_KERNELS_COMMON_MATMUL_SIMD_H_

#include "cc/kernels/common/simd.h"

FLEXOPS_SIMD_BEGIN

constexpr int kBlockRows = 6;
constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
// The right operand is packed as panels: [depth, kPanel] arrays, one after another.
template <typename A>
constexpr int kPanel = kPanelVectors * kLanes<A>;

template <typename A>
struct StridedMatrix {
  const A* data;
  int64_t row_stride, column_stride;
};

// Rows of two arrays that will be gathered after a product. The product prefetches them a few
// at a time, so that their cache misses overlap with its arithmetic.
struct Upcoming {
  static constexpr int64_t kMaxBytes = 512;  // the hardware follows longer rows by itself

  HWY_INLINE void Prefetch(int64_t count) {
    const int32_t* const stop = next + std::min<int64_t>(count, end - next);
    const int64_t bytes = std::min(wide_bytes, kMaxBytes);
    for (; next != stop; ++next) {
      const int64_t index = *next;
      hwy::Prefetch(narrow + index * narrow_bytes);
      const char* const row = wide + index * wide_bytes;
      for (int64_t byte = 0; byte < bytes; byte += 64) hwy::Prefetch(row + byte);
    }
  }

  // The rows' indices. To prefetch row -1 is harmless.
  const int32_t *next = nullptr, *end = nullptr;
  const char *wide = nullptr, *narrow = nullptr;  // of a narrow row, one line is fetched
  int64_t wide_bytes = 0, narrow_bytes = 0;       // of a row
};

// A product pauses to prefetch after this many steps along its depth.
constexpr int kDepthPerPause = 16;

// How a product combines one value of each operand.
struct PlainMulAdd {
  template <typename V>
  static HWY_INLINE V MulAdd(V left, V right, V sum) {
    return hn::MulAdd(left, right, sum);
  }
};

// out[kBlockRows, kVectors vectors] = (or +=) left[kBlockRows, depth] * panel.
template <int kVectors, bool kAccumulate, typename A, typename Op = PlainMulAdd>
HWY_INLINE void MultiplyBlock(StridedMatrix<A> left, const A* panel, int64_t depth, A* out,
                              int64_t out_stride, Upcoming& upcoming, int64_t prefetches) {
  const Tag<A> d;
  Vec<A> sums[kBlockRows][kVectors];
  FLEXOPS_UNROLL
  for (auto& row : sums) {
    FLEXOPS_UNROLL
    for (auto& sum : row) sum = hn::Zero(d);
  }
  const A* column = left.data;
  const auto step = [&]() FLEXOPS_INLINE_LAMBDA {
    Vec<A> right[kVectors];
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) right[v] = hn::Load(d, panel + v * kLanes<A>);
    FLEXOPS_UNROLL
    for (int r = 0; r < kBlockRows; ++r) {
      const auto factor = hn::Set(d, column[r * left.row_stride]);
      FLEXOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = Op::MulAdd(factor, right[v], sums[r][v]);
      }
    }
    column += left.column_stride, panel += kPanel<A>;
  };
  for (; depth >= kDepthPerPause; depth -= kDepthPerPause) {
    if (upcoming.next != upcoming.end) upcoming.Prefetch(prefetches);
#pragma GCC unroll 2
    for (int i = 0; i < kDepthPerPause; ++i) step();
  }
  for (; depth > 0; --depth) step();
  FLEXOPS_UNROLL
  for (int r = 0; r < kBlockRows; ++r) {
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      A* to = out + r * out_stride + v * kLanes<A>;
      hn::StoreU(kAccumulate ? hn::Add(hn::Load(d, to), sums[r][v]) : sums[r][v], d, to);
    }
  }
}

// out[rows, columns] = (or +=) left[rows, depth] * panels. Reads and writes whole blocks:
// `rows` is rounded up to kBlockRows and `columns` to a vector. It uses up `upcoming` on the way.
template <bool kAccumulate, typename A, typename Op = PlainMulAdd>
HWY_NOINLINE void Multiply(StridedMatrix<A> left, const A* panels, int64_t rows, int64_t depth,
                           int64_t columns, A* out, int64_t out_stride,
                           Upcoming* upcoming = nullptr) {
  Upcoming ahead = upcoming ? *upcoming : Upcoming();
  const int64_t pauses =
      CeilDiv(columns, kPanel<A>) * CeilDiv(rows, kBlockRows) * (depth / kDepthPerPause);
  const int64_t prefetches = CeilDiv(ahead.end - ahead.next, std::max<int64_t>(pauses, 1));
  for (int64_t column = 0; column < columns; column += kPanel<A>) {
    const int vectors = CeilDiv(std::min<int64_t>(columns - column, kPanel<A>), kLanes<A>);
    WithConstant<kPanelVectors>(vectors, [&](auto width) FLEXOPS_INLINE_LAMBDA {
      for (int64_t row = 0; row < rows; row += kBlockRows) {
        MultiplyBlock<width, kAccumulate, A, Op>(
            {left.data + row * left.row_stride, left.row_stride, left.column_stride},
            panels + column * depth, depth, out + row * out_stride + column, out_stride, ahead,
            prefetches);
      }
    });
  }
  if (upcoming) upcoming->next = ahead.next;
}

// Copies the first `count` of `columns` values into one row of panels; the rest are 0.
template <typename T, typename A>
HWY_INLINE void PackPanelRow(const T* values, int64_t count, int64_t columns, int64_t row,
                             int64_t depth, A* panels) {
  for (int64_t c = 0; c < columns; c += kLanes<A>) {
    const int64_t within = c % kPanel<A>;
    hn::Store(c < count ? LoadWide(values + c, count - c) : hn::Zero(Tag<A>()), Tag<A>(),
              panels + (c - within) * depth + row * kPanel<A> + within);
  }
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_COMMON_MATMUL_SIMD_H_
