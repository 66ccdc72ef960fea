#include "cc/kernels/common/simd.h"
#include "cc/kernels/normals/plane_fit.h"

FLEXOPS_SIMD_BEGIN
namespace {

template <typename T>
Status FitPlanes(const Cpu& cpu, const NormalsArgs<T>& args) {
  const Lists& lists = args.neighbors;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  const auto fit_rows = [args](int64_t cloud, int64_t begin, int64_t end) {
    const Lists& lists = args.neighbors;
    const RowPrefetcher<T> prefetch(lists, cloud, args.points + cloud * lists.sources * 3, 3);
    for (int64_t row = begin; row < end; ++row) {
      prefetch.Ahead(row * lists.width, (row + 1) * lists.width);
      FitPlane<T>{args}(row);
    }
  };
  cpu.ParallelRanges(lists.total_rows(), 512, [&](int64_t begin, int64_t end, int) {
    ForEachCloud(lists, begin, end, fit_rows);
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(Normals, ThisCpu, HWY_NAMESPACE::FitPlanes)
}  // namespace flexops
