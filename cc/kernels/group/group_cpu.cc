#include "cc/kernels/common/simd.h"
#include "cc/kernels/group/group.h"

FLEXOPS_SIMD_BEGIN
namespace {

// Labels and positions have few channels, too few to repay a call of memcpy.
constexpr int kMaxInlinedChannels = 4;

template <typename T>
Status Gather(const Cpu& cpu, const GroupArgs<T>& args) {
  const Lists& lists = args.indices;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  if (args.channels == 0) return {};
  const auto copy_rows = [args](int64_t cloud, int64_t begin, int64_t end) {
    const auto copy = [&](auto channels) FLEXOPS_INLINE_LAMBDA {
      const T* const values = args.values + cloud * args.indices.sources * channels;
      for (int64_t row = begin; row < end; ++row) {
        const int64_t source = args.indices.indices[row];
        if (source < 0) {
          std::fill_n(args.output + row * channels, int64_t{channels}, args.fill);
        } else {
          std::memcpy(args.output + row * channels, values + source * channels,
                      channels * sizeof(T));
        }
      }
    };
    if (args.channels > kMaxInlinedChannels) return copy(args.channels);
    WithConstant<kMaxInlinedChannels>(args.channels, copy);
  };
  cpu.ParallelRanges(
      lists.total_rows(), RowsPerTask(lists, args.channels),
      [&](int64_t begin, int64_t end, int) { ForEachCloud(lists, begin, end, copy_rows); });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_WIDTH_FUNCTORS(Group, ThisCpu, HWY_NAMESPACE::Gather)
}  // namespace flexops
