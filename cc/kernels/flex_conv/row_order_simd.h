// The order in which a convolution visits its rows.
#ifndef CC_KERNELS_FLEX_CONV_ROW_ORDER_SIMD_H_
#define CC_KERNELS_FLEX_CONV_ROW_ORDER_SIMD_H_

#include <algorithm>

#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/kernels/order/order.h"

FLEXOPS_SIMD_BEGIN

// Maps each step of a loop to a row of the same cloud. By default, step i visits row i.
struct RowOrder {
  int64_t operator[](int64_t step) const { return rows ? rows[step] : step; }

  // Prefetches the rows of `array` that `count` steps visit, unless they follow one another.
  template <typename T>
  HWY_INLINE void Prefetch(int64_t first, int count, const T* array, int64_t columns) const {
    if (!rows) return;
    const char* const bytes = reinterpret_cast<const char*>(array);
    Upcoming{rows + first, rows + first + count, bytes, bytes, columns * int64_t{sizeof(T)}}
        .Prefetch(count);
  }

  const int32_t* rows = nullptr;
};

// Whether lists that lie next to each other name hardly any point twice, judging by a few samples.
inline bool AreScattered(const Lists& lists) {
  constexpr int kSamples = 8, kSampleSize = 512;
  int64_t named = 0, distinct = 0;
  for (int i = 0; i < kSamples && lists.size >= kSamples * kSampleSize; ++i) {
    int32_t sample[kSampleSize];
    const int32_t* const from = lists.indices + lists.size / kSamples * i;
    int32_t* const end = std::remove_copy(from, from + kSampleSize, sample, -1);
    std::sort(sample, end);
    named += end - sample;
    distinct += std::unique(sample, end) - sample;
  }
  return 10 * distinct > 9 * named;
}

// In a large shuffled cloud, every term is a cache miss. If the rows are visited in spatial order
// instead, a source's features are still cached when the next rows name it. The choice depends
// on the inputs alone, so sums over rows stay repeatable.
template <typename T>
Status ChooseRowOrder(const Cpu& cpu, const Terms<T>& terms, RowOrder* order) {
  constexpr int64_t kCachedBytes = 8 << 20, kMinUsesOfSource = 4;
  const Lists& lists = terms.lists;
  const int64_t total_rows = lists.total_rows();
  const bool pays =
      terms.dims == 3 && total_rows <= INT32_MAX &&
      lists.sources * terms.channels * int64_t{sizeof(T)} > kCachedBytes &&
      lists.size >= kMinUsesOfSource * std::max(lists.batch * lists.sources, total_rows) &&
      AreScattered(lists);
  if (!pays) return {};
  int32_t* const rows = cpu.Allocate<int32_t>(2, total_rows);
  FLEXOPS_RETURN_IF_ERROR(terms.row_positions.Visit([&](const auto* points) {
    return SpatialOrder<ThisCpu, std::decay_t<decltype(*points)>>()(
        ThisCpu(cpu), {{points, lists.batch, lists.rows, nullptr}, rows, rows + total_rows});
  }));
  for (int64_t i = lists.rows; i < total_rows; ++i) rows[i] += i / lists.rows * lists.rows;
  order->rows = rows;
  return {};
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_FLEX_CONV_ROW_ORDER_SIMD_H_
