#include "cc/kernels/common/launch.cuh"
#include "cc/kernels/normals/plane_fit.h"

namespace flexops {
namespace {

template <typename Args>
struct FitOne {
  FLEXOPS_DEVICE void operator()(int64_t row) const {
    const Lists& lists = args.neighbors;
    const Spread spread[] = {
        SpreadOf(lists, args.points + row / lists.rows * lists.sources * 3, row)};
    FitPlanes(args, spread, row, 1);
  }

  Args args;
};

template <typename Args>
Status FitAll(const Gpu& gpu, const Args& args) {
  return ForEach(gpu, args.neighbors.total_rows(), FitOne<Args>{args});
}

}  // namespace

FLEXOPS_DEFINE_POSITION_FUNCTORS(Normals, Gpu, FitAll)
FLEXOPS_DEFINE_FUNCTOR(LocalShapes, Gpu, float, FitAll)

}  // namespace flexops
