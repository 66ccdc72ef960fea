#include "cc/kernels/common/simd.h"
#include "cc/kernels/normals/plane_fit.h"

FLEXOPS_SIMD_BEGIN
namespace {

constexpr int kRowsAtOnce = 16;

template <template <typename> typename Args, typename T>
Status FitAll(const Cpu& cpu, const Args<T>& args) {
  const Lists& lists = args.neighbors;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  const auto fit_rows = [args](int64_t cloud, int64_t begin, int64_t end) {
    const Lists& lists = args.neighbors;
    const RowPrefetcher<T> prefetch(lists, cloud, args.points + cloud * lists.sources * 3, 3);
    for (int64_t row = begin; row < end; row += kRowsAtOnce) {
      const int rows = std::min<int64_t>(end - row, kRowsAtOnce);
      for (int i = 0; i < rows; ++i) {
        prefetch.Ahead((row + i) * lists.width, (row + i + 1) * lists.width);
      }
      FitPlanes<kRowsAtOnce>(args, cloud, row, rows);
    }
  };
  cpu.ParallelRanges(lists.total_rows(), 1024, [&](int64_t begin, int64_t end, int) {
    ForEachCloud(lists, begin, end, fit_rows);
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(Normals, ThisCpu, HWY_NAMESPACE::FitAll)
FLEXOPS_DEFINE_FUNCTOR(LocalShapes, ThisCpu, float, HWY_NAMESPACE::FitAll)
}  // namespace flexops
