#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/offsets/offsets.h"

namespace flexops {
namespace {

template <typename T>
struct OffsetOfEntry {
  FLEXOPS_DEVICE void operator()(int64_t entry) const {
    const Lists& lists = args.lists;
    const int64_t row = lists.ragged ? RowOfEntry(lists, entry) : width.Quotient(entry);
    const int32_t source = lists.indices[entry];
    const bool is_named = row >= 0 && IsSource(lists, source);
    StoreEdgeOffset<0>(args, is_named ? cloud_rows.Quotient(row) : 0, row, entry,
                       is_named ? source : -1);
  }

  EdgeOffsetsArgs<T> args;
  Divisor width, cloud_rows;
};

template <typename T>
Status Offsets(const Gpu& gpu, const EdgeOffsetsArgs<T>& args) {
  return ForEach(gpu, args.lists.size,
                 OffsetOfEntry<T>{args, Divisor(args.lists.width), Divisor(args.lists.rows)});
}

}  // namespace

FLEXOPS_DEFINE_POSITION_FUNCTORS(EdgeOffsets, Gpu, Offsets)

}  // namespace flexops
