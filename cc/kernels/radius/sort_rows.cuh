// Puts each row's edges in order, with one thread for each edge, however long the rows are.
//
// A first pass sorts runs of kRun edges: an edge counts those that rank before it. Each further
// pass merges pairs of runs, until the longest row is one run.
#ifndef CC_KERNELS_RADIUS_SORT_ROWS_CUH_
#define CC_KERNELS_RADIUS_SORT_ROWS_CUH_

#include "cc/kernels/radius/radius.h"
#include "cc/kernels/spatial/distance.cuh"

namespace flexops {

constexpr int kRun = 128;

// Until the last pass, an edge holds d² and a rank among ties: 0 for a point's edge to itself,
// which comes first, and otherwise its index plus 1.
FLEXOPS_DEVICE int32_t TieRank(int32_t index, bool is_self) { return is_self ? 0 : index + 1; }

struct EdgeRows {
  FLEXOPS_DEVICE int64_t Search(int64_t edge, int64_t first_row, int64_t count) const {
    return first_row +
           PartitionPoint(count, [&](int64_t i) { return splits[first_row + i + 1] <= edge; });
  }
  FLEXOPS_DEVICE int64_t RowOf(int64_t edge) const {
    const int32_t first_row = marks[edge / kWarp];
    return Search(edge, first_row, marks[edge / kWarp + 1] - first_row);
  }

  int64_t rows;
  const int64_t* splits;
  int32_t* marks;  // the row of every 32nd edge, which shortens the search for the others'
};

struct MarkRow {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    rows.marks[i] = rows.Search(i * kWarp, 0, rows.rows - 1);
  }

  EdgeRows rows;
};

template <typename T>
struct MoveEdge {
  FLEXOPS_DEVICE Candidate<T> At(int64_t edge) const {
    return {from.distances[edge], from.indices[edge]};
  }

  FLEXOPS_DEVICE int64_t PlaceInRun(Candidate<T> own, int64_t offset, int64_t begin,
                                    int64_t end) const {
    const int64_t first = begin + offset / kRun * kRun;
    const int count = Min<int64_t>(end - first, kRun);
    int before = 0;
#pragma unroll 4
    for (int i = 0; i < count; ++i) before += At(first + i) < own;
    return first + before;
  }

  // No two edges of a row are equal, so ties need no rule.
  FLEXOPS_DEVICE int64_t PlaceInPair(Candidate<T> own, int64_t offset, int64_t begin,
                                     int64_t end) const {
    const int64_t other = begin + ((offset ^ sorted) & -sorted);
    const int64_t before = PartitionPoint(Min(Max<int64_t>(end - other, 0), sorted),
                                          [&](int64_t i) { return At(other + i) < own; });
    return begin + (offset & ~sorted) + before;
  }

  FLEXOPS_DEVICE void operator()(int64_t edge) const {
    const int64_t row = rows.RowOf(edge), begin = rows.splits[row], end = rows.splits[row + 1];
    Candidate<T> own = At(edge);
    const int64_t place = sorted == 0 ? PlaceInRun(own, edge - begin, begin, end)
                                      : PlaceInPair(own, edge - begin, begin, end);
    if (last) own = {SquareRoot(own.squared), own.index == 0 ? int32_t(row) : own.index - 1};
    to.distances[place] = own.squared;
    to.indices[place] = own.index;
  }

  EdgeRows rows;
  Edges<T> from, to;
  int64_t sorted;  // the length of the runs that are in order, a power of two; 0 at first
  bool last;
};

// Calls fill(edges) for the unsorted edges, and leaves indices and distances in `result`.
template <typename T, typename Fill>
Status SortRows(const Gpu& gpu, int64_t rows, const int64_t* splits, int64_t edges, int64_t longest,
                Edges<T> result, Fill fill) {
  int passes = 1;
  while (int64_t{kRun} << (passes - 1) < longest) ++passes;
  Edges<T> from = {gpu.Allocate<int32_t>(edges), gpu.Allocate<T>(edges)}, to = result;
  if (passes % 2 == 0) std::swap(from, to);
  FLEXOPS_RETURN_IF_ERROR(fill(from));
  const int64_t marks = CeilDiv(edges, kWarp) + 1;
  const EdgeRows edge_rows = {rows, splits, gpu.Allocate<int32_t>(marks)};
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, marks, MarkRow{edge_rows}));
  for (int pass = 0; pass < passes; ++pass, std::swap(from, to)) {
    const int64_t sorted = pass == 0 ? 0 : int64_t{kRun} << (pass - 1);
    FLEXOPS_RETURN_IF_ERROR(
        ForEach(gpu, edges, MoveEdge<T>{edge_rows, from, to, sorted, pass == passes - 1}));
  }
  return {};
}

}  // namespace flexops

#endif  // CC_KERNELS_RADIUS_SORT_ROWS_CUH_
