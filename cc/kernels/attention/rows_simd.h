// Going through the rows of neighbour lists.
#ifndef CC_KERNELS_ATTENTION_ROWS_SIMD_H_
#define CC_KERNELS_ATTENTION_ROWS_SIMD_H_

#include "cc/kernels/common/simd.h"

FLEXOPS_SIMD_BEGIN

// Calls visit(cloud, begin, end) on several threads, for runs of rows within one cloud.
inline void ForRows(const Cpu& cpu, const Lists& lists, int64_t values_per_edge,
                    const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  // Tasks are long, since workers that write to the same new page wait for each other.
  const int64_t grain =
      std::max(RowsPerTask(lists, values_per_edge), lists.total_rows() / (16 * cpu.workers()));
  cpu.ParallelRanges(lists.total_rows(), grain, [&](int64_t begin, int64_t end, int) {
    ForEachCloud(lists, begin, end, visit);
  });
}

// Gives 0 to the edges before the first ragged list and after the last.
template <typename T>
void ClearUnlisted(const Lists& lists, int64_t columns, T* edges) {
  if (!lists.ragged) return;
  std::fill_n(edges, lists.splits[0] * columns, T{0});
  std::fill(edges + lists.splits[lists.rows] * columns, edges + lists.size * columns, T{0});
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_ATTENTION_ROWS_SIMD_H_
