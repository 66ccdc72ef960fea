// Fits a plane to each list's points, in double, for both devices.
#ifndef CC_KERNELS_NORMALS_PLANE_FIT_H_
#define CC_KERNELS_NORMALS_PLANE_FIT_H_

#include <cmath>

#include "cc/kernels/normals/jacobi.h"
#include "cc/kernels/normals/normals.h"

namespace flexops {

// Sums over a list's points, all 0 if one is not finite. Offsets are from the first point, so that
// nothing cancels far from the origin. They are halved, so that they cannot overflow, and in
// float64 also divided by the longest.
struct Spread {
  double count = 0;
  Vector3 first = {}, sum = {};
  SymmetricMatrix3 scatter;  // about the mean
};

// Takes a spread whose scatter is still about its first point.
FLEXOPS_FIT_INLINE Spread AboutMean(Spread spread) {
  if (!(spread.scatter.Trace() < kInfinity<double>)) return {};
  spread.scatter.AddOuterProduct(spread.sum, -1 / spread.count);
  return spread;
}

template <typename T>
FLEXOPS_FIT_INLINE Spread SpreadOf(const Lists& lists, const T* cloud, int64_t row) {
  const int32_t *list = lists.indices + row * lists.width, *const end = list + lists.width;
  const auto point = [cloud](int64_t source) {
    return Vector3{cloud[source * 3], cloud[source * 3 + 1], cloud[source * 3 + 2]};
  };
  const auto is_source = [&](int32_t index) { return index >= 0 && index < lists.sources; };
  while (list < end && !is_source(*list)) ++list;
  if (list == end) return {};
  const Vector3 first = point(*list);
  const auto offset = [&](int64_t source) {
    const Vector3 p = point(source);
    return Vector3{0.5 * p.x - 0.5 * first.x, 0.5 * p.y - 0.5 * first.y, 0.5 * p.z - 0.5 * first.z};
  };

  // Squares of float64 offsets could leave its range; those of float32 cannot.
  double extent = 0;
  for (const int32_t* entry = list; sizeof(T) == 8 && entry < end; ++entry) {
    if (!is_source(*entry)) continue;
    const Vector3 v = offset(*entry);
    const double length = (std::abs(v.x) / 4 + std::abs(v.y) / 4) + std::abs(v.z) / 4;
    extent = length > extent ? length : extent;
  }
  const double scale = extent > 1e-300 ? 1 / (extent < 1e300 ? extent : 1e300) : 1;

  SymmetricMatrix3 scatter;
  Vector3 sum = {};
  int64_t count = 0;
  for (; list < end; ++list) {
    if (!is_source(*list)) continue;
    Vector3 v = offset(*list);
    v = {v.x * scale, v.y * scale, v.z * scale};
    scatter.AddOuterProduct(v, 1);
    sum = {sum.x + v.x, sum.y + v.y, sum.z + v.z};
    ++count;
  }
  return AboutMean({static_cast<double>(count), first, sum, scatter});
}

template <typename T>
FLEXOPS_FIT_INLINE void Store(const NormalsArgs<T>& args, int64_t row, const Spread&,
                              const Eigenpair& least) {
  const T x = least.vector.x, y = least.vector.y, z = least.vector.z;
  const bool flip = z != 0 ? z < 0 : y != 0 ? y < 0 : x < 0;
  T* const normal = args.normals + row * 3;
  // Unlike negation, these sums leave no -0.
  normal[0] = flip ? 0 - x : 0 + x, normal[1] = flip ? 0 - y : 0 + y;
  normal[2] = flip ? 0 - z : 0 + z;
}

FLEXOPS_FIT_INLINE void Store(const LocalShapesArgs<float>& args, int64_t row, const Spread& spread,
                              const Eigenpair& least) {
  const bool has_points = spread.count > 0;
  const double share = has_points ? 2 / spread.count : 0;  // the offsets were halved
  const auto deviation = [share](double scatter) {
    return std::sqrt(static_cast<float>(scatter > 0 ? 2 * share * scatter : 0));
  };
  const float* const own = args.points + row * 3;
  const Vector3 mean = {spread.first.x - own[0] + share * spread.sum.x,
                        spread.first.y - own[1] + share * spread.sum.y,
                        spread.first.z - own[2] + share * spread.sum.z};
  const Vector3 normal = least.vector;
  const double off_plane = mean.x * normal.x + mean.y * normal.y + mean.z * normal.z;
  float* const shape = args.shapes + row * kShapeChannels;
  shape[0] = std::log(deviation(least.value) + 0.005f) + 3.5f;
  shape[1] = 2 * std::abs(normal.z) - 1;
  shape[2] = 5 * deviation(spread.scatter.zz);
  shape[3] = 5 * deviation(spread.scatter.xx + spread.scatter.yy) - 2;
  shape[4] = has_points ? 8 * mean.z : 0;
  shape[5] = has_points ? 8 * std::abs(off_plane) : 0;
  shape[6] = has_points ? 2 * spread.count / args.neighbors.width - 1 : -1;
}

// Fits and stores the rows from `first` on, at most kCount.
template <int kCount, template <typename> typename Args, typename T>
FLEXOPS_FIT_INLINE void FitPlanes(const Args<T>& args, const Spread (&spreads)[kCount],
                                  int64_t first, int rows) {
  Jacobi<kCount> jacobi;
  for (int i = 0; i < kCount; ++i) {
    jacobi.Set(i, spreads[i].scatter, sizeof(T) == 8 ? 1e-17 : 1e-12);
  }
  jacobi.Solve();
  for (int i = 0; i < rows; ++i) {
    Store(args, first + i, spreads[i], spreads[i].count < 3 ? Eigenpair{} : jacobi.Least(i));
  }
}

}  // namespace flexops

#endif  // CC_KERNELS_NORMALS_PLANE_FIT_H_
