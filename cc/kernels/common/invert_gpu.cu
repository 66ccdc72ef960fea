// Sorts the entries by the source they name. The sort is stable, so rows stay in order.
#include "cc/kernels/common/invert.h"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/common/sort.cuh"

namespace flexops {
namespace {

// Sources are numbered through the batch, and entries that name none come after them all.
template <typename Key>
struct LabelEntry {
  FLEXOPS_DEVICE void operator()(int64_t entry) const {
    const int64_t row = lists.ragged ? RowOfEntry(lists, entry) : width.Quotient(entry);
    const int32_t source = lists.indices[entry];
    const bool named = row >= 0 && IsSource(lists, source);
    sources[entry] =
        named ? cloud_rows.Quotient(row) * lists.sources + source : lists.batch * lists.sources;
    rows[entry] = named ? cloud_rows.Remainder(row) : -1;
  }

  Lists lists;
  Divisor width, cloud_rows;
  Key* sources;
  int32_t* rows;
};

template <typename Key>
struct FindSplit {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const Key source = i - i / (lists.sources + 1);
    splits[i] = PartitionPoint(lists.size, [&](int64_t entry) { return sorted[entry] < source; });
  }

  Lists lists;
  const Key* sorted;
  int64_t* splits;
};

template <typename Key>
Status InvertWith(const Gpu& gpu, const InvertListsArgs<int32_t>& args) {
  const Lists& lists = args.lists;
  Key* const sources = gpu.Allocate<Key>(lists.size);
  Key* const sorted = gpu.Allocate<Key>(lists.size);
  int32_t* const rows = gpu.Allocate<int32_t>(lists.size);
  FLEXOPS_RETURN_IF_ERROR(
      ForEach(gpu, lists.size,
              LabelEntry<Key>{lists, Divisor(lists.width), Divisor(lists.rows), sources, rows}));
  FLEXOPS_RETURN_IF_ERROR(
      SortPairs(gpu, lists.size, lists.batch * lists.sources, sources, rows, sorted, args.indices));
  return ForEach(gpu, lists.batch * (lists.sources + 1),
                 FindSplit<Key>{lists, sorted, args.splits});
}

Status Invert(const Gpu& gpu, const InvertListsArgs<int32_t>& args) {
  const bool narrow = args.lists.batch * args.lists.sources <= UINT32_MAX;
  return narrow ? InvertWith<uint32_t>(gpu, args) : InvertWith<uint64_t>(gpu, args);
}

}  // namespace

FLEXOPS_DEFINE_FUNCTOR(InvertLists, Gpu, int32_t, Invert)

}  // namespace flexops
