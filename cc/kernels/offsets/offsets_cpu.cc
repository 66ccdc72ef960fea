#include "cc/kernels/common/simd.h"
#include "cc/kernels/offsets/offsets.h"

FLEXOPS_SIMD_BEGIN
namespace {

// The usual case, with one vector for each entry. Returns false, having written only within the
// list, if some entry needs more care.
HWY_INLINE bool StoreUsualList(const EdgeOffsetsArgs<float>& args, int64_t cloud, int64_t row) {
  const Lists& lists = args.lists;
  const hn::Full128<float> d;
  const float* const points = args.source_positions + cloud * lists.sources * 3;
  const auto centre = hn::LoadN(d, args.row_positions + row * 3, 3);
  const int64_t stop = lists.End(cloud, row), first = cloud * lists.rows * lists.width;
  auto total = hn::Zero(d);
  for (int64_t i = lists.Begin(cloud, row); i < stop; ++i) {
    const int64_t source = lists.indices[i];
    if (source < 0 || source + 1 == lists.sources) return false;
    const auto offset = hn::Sub(hn::LoadU(d, points + source * 3), centre);
    total = hn::Add(total, offset);
    StoreSome(offset, d, args.offsets + i * 3, (stop - i) * 3);
    args.slots[i] = i - first;
  }
  return hn::AllTrue(d, hn::IsFinite(total));
}

template <int kDims, typename T>
void StoreLists(EdgeOffsetsArgs<T> args, int64_t cloud, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    if constexpr (kDims == 3 && std::is_same_v<T, float>) {
      if (StoreUsualList(args, cloud, row)) continue;
    }
    for (int64_t i = args.lists.Begin(cloud, row); i < args.lists.End(cloud, row); ++i) {
      StoreEdgeOffset<kDims>(args, cloud, row, i, args.lists.indices[i]);
    }
  }
}

template <typename T>
Status Offsets(const Cpu& cpu, const EdgeOffsetsArgs<T>& args) {
  const Lists& lists = args.lists;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  if (lists.size == 0) return {};
  if (lists.ragged) {
    for (int64_t i = 0; i < lists.splits[0]; ++i) StoreEdgeOffset<0>(args, 0, 0, i, -1);
    for (int64_t i = lists.splits[lists.rows]; i < lists.size; ++i) {
      StoreEdgeOffset<0>(args, 0, 0, i, -1);
    }
  }
  const auto store = args.dims == 3 ? StoreLists<3, T> : StoreLists<0, T>;
  cpu.ParallelRanges(
      lists.total_rows(), 8 * RowsPerTask(lists, args.dims), [&](int64_t first, int64_t last, int) {
        ForEachCloud(lists, first, last, [&](int64_t cloud, int64_t begin, int64_t end) {
          store(args, cloud, begin, end);
        });
      });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(EdgeOffsets, ThisCpu, HWY_NAMESPACE::Offsets)
}  // namespace flexops
