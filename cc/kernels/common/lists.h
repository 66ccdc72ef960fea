// Neighbour lists and row splits, and their checks on the host.
#ifndef CC_KERNELS_COMMON_LISTS_H_
#define CC_KERNELS_COMMON_LISTS_H_

#include <cstdint>

#include "cc/kernels/common/cpu.h"
#include "cc/kernels/common/status.h"

namespace flexops {

// For each of `rows` rows in each of `batch` clouds, a list of indices into that cloud's
// `sources` points. -1 names no point. Rows are numbered through the whole batch.
struct Lists {
  constexpr int64_t total_rows() const { return batch * rows; }
  constexpr int64_t Begin(int64_t cloud, int64_t row) const {
    return ragged ? splits[row + cloud] : row * width;
  }
  constexpr int64_t End(int64_t cloud, int64_t row) const { return Begin(cloud, row + 1); }

  const char* name;  // of the argument, for errors
  int64_t batch, rows, sources;
  const int32_t* indices;
  int64_t size;  // of `indices`
  bool ragged;
  int64_t width;          // of every list, unless ragged
  const int64_t* splits;  // if ragged, [batch, rows + 1] offsets into `indices`
};

// Fails unless every list lies within `indices` and every index in [-1, sources).
Status CheckLists(const Cpu& cpu, const Lists& lists);

// Fails unless the `count` splits start at 0, never fall and end at `total`.
Status CheckRowSplits(const char* name, const int64_t* splits, int64_t count, int64_t total);

// The number of terms in a list, as the ops return it.
constexpr int32_t SaturatedCount(int64_t count) { return count < INT32_MAX ? count : INT32_MAX; }

// How many rows make a task that outweighs the cost of handing it out.
inline int64_t RowsPerTask(const Lists& lists, int64_t values_per_index) {
  constexpr int64_t kValuesPerTask = 1 << 17;
  const int64_t mean_length = 1 + lists.size / std::max<int64_t>(lists.total_rows(), 1);
  return 1 + kValuesPerTask / mean_length / (8 + values_per_index);
}

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_LISTS_H_
