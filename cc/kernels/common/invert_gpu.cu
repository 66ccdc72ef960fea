// Sorts the entries by the source they name. The sort is stable, so rows stay in order.
#include "cc/kernels/common/invert.h"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/common/sort.cuh"

namespace flexops {
namespace {

// Sources are numbered through the batch, and entries that name none come after them all.
struct LabelEntry {
  FLEXOPS_DEVICE void operator()(int64_t entry) const {
    const int64_t row = RowOfEntry(lists, entry);
    const int32_t source = lists.indices[entry];
    const bool named = row >= 0 && IsSource(lists, source);
    sources[entry] =
        named ? row / lists.rows * lists.sources + source : lists.batch * lists.sources;
    rows[entry] = named ? row % lists.rows : -1;
  }

  Lists lists;
  uint64_t* sources;
  int32_t* rows;
};

struct FindSplit {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const uint64_t source = i - i / (lists.sources + 1);
    splits[i] = PartitionPoint(lists.size, [&](int64_t entry) { return sorted[entry] < source; });
  }

  Lists lists;
  const uint64_t* sorted;
  int64_t* splits;
};

Status Invert(const Gpu& gpu, const InvertListsArgs<int32_t>& args) {
  const Lists& lists = args.lists;
  uint64_t* const sources = gpu.Allocate<uint64_t>(lists.size);
  uint64_t* const sorted = gpu.Allocate<uint64_t>(lists.size);
  int32_t* const rows = gpu.Allocate<int32_t>(lists.size);
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, lists.size, LabelEntry{lists, sources, rows}));
  FLEXOPS_RETURN_IF_ERROR(
      SortPairs(gpu, lists.size, lists.batch * lists.sources, sources, rows, sorted, args.indices));
  return ForEach(gpu, lists.batch * (lists.sources + 1), FindSplit{lists, sorted, args.splits});
}

}  // namespace

FLEXOPS_DEFINE_FUNCTOR(InvertLists, Gpu, int32_t, Invert)

}  // namespace flexops
