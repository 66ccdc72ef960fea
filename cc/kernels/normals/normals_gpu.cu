#include "cc/kernels/common/launch.cuh"
#include "cc/kernels/normals/plane_fit.h"

namespace flexops {
namespace {

template <typename T>
Status FitPlanes(const Gpu& gpu, const NormalsArgs<T>& args) {
  return ForEach(gpu, args.neighbors.total_rows(), FitPlane<T>{args});
}

}  // namespace

FLEXOPS_DEFINE_POSITION_FUNCTORS(Normals, Gpu, FitPlanes)

}  // namespace flexops
