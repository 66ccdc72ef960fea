#include "cc/kernels/common/lists.h"

#include <atomic>

namespace flexops {
namespace {

bool IsBadIndex(int32_t index, int32_t sources) { return (index < -1) | (index >= sources); }

bool HasBadIndex(const int32_t* indices, int64_t count, int32_t sources) {
  constexpr int kBlock = 64;  // a constant length, which the compiler vectorises
  int32_t bad = 0;
  int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) {
    for (int j = 0; j < kBlock; ++j) bad |= IsBadIndex(indices[i + j], sources);
  }
  for (; i < count; ++i) bad |= IsBadIndex(indices[i], sources);
  return bad;
}

Status CheckRaggedSplits(const Lists& lists) {
  int64_t previous = 0;
  for (int64_t i = 0; i < lists.batch * (lists.rows + 1); ++i) {
    if (lists.splits[i] < previous || lists.splits[i] > lists.size) {
      return InvalidArgument("the splits of ", lists.name, " must rise within [0, ", lists.size,
                             "], got ", lists.splits[i], " after ", previous);
    }
    previous = lists.splits[i];
  }
  return {};
}

}  // namespace

Status CheckLists(const Cpu& cpu, const Lists& lists) {
  if (lists.ragged) FLEXOPS_RETURN_IF_ERROR(CheckRaggedSplits(lists));
  std::atomic<bool> found{false};
  cpu.ParallelRanges(lists.size, 1 << 19, [&](int64_t begin, int64_t end, int) {
    if (HasBadIndex(lists.indices + begin, end - begin, lists.sources)) found = true;
  });
  for (int64_t i = 0; found && i < lists.size; ++i) {
    if (IsBadIndex(lists.indices[i], lists.sources)) {
      return InvalidArgument(lists.name, " must be -1 or in [0, ", lists.sources, "), got ",
                             lists.indices[i], " at flat position ", i);
    }
  }
  return {};
}

Status CheckRowSplits(const char* name, const int64_t* splits, int64_t count, int64_t total) {
  if (count == 0) return InvalidArgument(name, " must start at 0, got an empty vector");
  if (splits[0] != 0) return InvalidArgument(name, " must start at 0, got ", splits[0]);
  for (int64_t i = 1; i < count; ++i) {
    if (splits[i] < splits[i - 1]) {
      return InvalidArgument(name, " must not fall, got ", splits[i], " after ", splits[i - 1]);
    }
  }
  if (splits[count - 1] != total) {
    return InvalidArgument(name, " must end at the number of points, ", total, ", got ",
                           splits[count - 1]);
  }
  return {};
}

}  // namespace flexops
