#include "cc/kernels/common/invert.h"
#include "cc/kernels/common/simd.h"

FLEXOPS_SIMD_BEGIN
namespace {

// A stable counting sort. Each cloud's rows are cut into parts with counters of their own, so
// one cloud can use several threads; the result does not depend on the number of parts.
Status Invert(const Cpu& cpu, const InvertListsArgs<int32_t>& args) {
  const Lists lists = args.lists;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  const int64_t counters = lists.sources + 1;  // the first counts -1
  // Lists of width 0 can have more rows than a loop would ever get through.
  if (lists.batch == 0 || lists.size == 0) {
    std::fill_n(args.indices, lists.size, -1);
    std::fill_n(args.splits, lists.batch * counters, 0);
    return {};
  }
  // No more counters than indices.
  const int64_t affordable = lists.size / lists.batch / std::max<int64_t>(2 * counters, 1 << 15);
  const int64_t parts = std::clamp<int64_t>(affordable, 1, CeilDiv(cpu.workers(), lists.batch));
  int64_t* const cursors = cpu.Allocate<int64_t>(lists.batch * parts, counters);

  const auto for_each_part = [&](auto visit) {
    cpu.ParallelFor(lists.batch * parts, [&](int64_t task, int) {
      const int64_t cloud = task / parts, part = task % parts, first = cloud * lists.rows;
      visit(cloud, first + lists.rows * part / parts, first + lists.rows * (part + 1) / parts,
            cursors + task * counters + 1);
    });
  };

  for_each_part([&](int64_t cloud, int64_t begin, int64_t end, int64_t* count) {
    std::fill_n(count - 1, counters, 0);
    const int64_t stop = lists.Begin(cloud, end);
    for (int64_t i = lists.Begin(cloud, begin); i < stop; ++i) ++count[lists.indices[i]];
  });

  int64_t total = 0;
  for (int64_t cloud = 0; cloud < lists.batch; ++cloud) {
    int64_t* const splits = args.splits + cloud * counters;
    for (int64_t source = 0; source < lists.sources; ++source) {
      splits[source] = total;
      for (int64_t part = 0; part < parts; ++part) {
        total += std::exchange(cursors[(cloud * parts + part) * counters + 1 + source], total);
      }
    }
    splits[lists.sources] = total;
  }

  // Each -1 gets a place after all lists, which spares a branch that a sparse table would miss.
  for (int64_t task = 0, spare = total; task < lists.batch * parts; ++task) {
    spare += std::exchange(cursors[task * counters], spare);
  }

  for_each_part([&](int64_t cloud, int64_t begin, int64_t end, int64_t* cursor) {
    for (int64_t row = begin; row < end; ++row) {
      const int32_t local_row = row - cloud * lists.rows;
      const int64_t stop = lists.End(cloud, row);
      for (int64_t i = lists.Begin(cloud, row); i < stop; ++i) {
        args.indices[cursor[lists.indices[i]]++] = local_row;
      }
    }
  });
  std::fill(args.indices + total, args.indices + lists.size, -1);
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FUNCTOR(InvertLists, ThisCpu, int32_t, HWY_NAMESPACE::Invert)
}  // namespace flexops
