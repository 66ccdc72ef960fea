// One list's normal, in double, for both devices.
#ifndef CC_KERNELS_NORMALS_PLANE_FIT_H_
#define CC_KERNELS_NORMALS_PLANE_FIT_H_

#include <cmath>

#include "cc/kernels/normals/normals.h"

namespace flexops {

struct Vector3 {
  double x, y, z;
};

// Jacobi's method. Unlike the closed form, it stays accurate where eigenvalues nearly coincide.
class SymmetricMatrix3 {
 public:
  FLEXOPS_HOST_DEVICE void AddOuterProduct(Vector3 v, double weight) {
    xx_ += weight * v.x * v.x, yy_ += weight * v.y * v.y, zz_ += weight * v.z * v.z;
    xy_ += weight * v.x * v.y, xz_ += weight * v.x * v.z, yz_ += weight * v.y * v.z;
  }

  FLEXOPS_HOST_DEVICE double Trace() const { return xx_ + yy_ + zz_; }

  // Ties go to z, then y.
  FLEXOPS_HOST_DEVICE Vector3 LeastEigenvector(double negligible) {
    constexpr int kMaxSweeps = 12;
    Vector3 x = {1, 0, 0}, y = {0, 1, 0}, z = {0, 0, 1};
    negligible *= Trace();
    for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
      if (std::abs(xy_) + std::abs(xz_) + std::abs(yz_) <= negligible) break;
      Rotate(xx_, yy_, xy_, xz_, yz_, x, y);
      Rotate(xx_, zz_, xz_, xy_, yz_, x, z);
      Rotate(yy_, zz_, yz_, xy_, xz_, y, z);
    }
    return zz_ <= yy_ && zz_ <= xx_ ? z : yy_ <= xx_ ? y : x;
  }

 private:
  // Turns the axes p and q so that their product `pq` becomes 0; r is the third axis.
  static FLEXOPS_HOST_DEVICE void Rotate(double& pp, double& qq, double& pq, double& pr, double& qr,
                                         Vector3& p, Vector3& q) {
    const double gap = (qq - pp) / 2, radius = std::sqrt(gap * gap + pq * pq);
    if (radius == 0) return;
    const double tangent = pq / (gap + std::copysign(radius, gap));
    const double cosine = 1 / std::sqrt(1 + tangent * tangent), sine = tangent * cosine;
    const auto turn = [&](double& a, double& b) {
      const double turned = cosine * a - sine * b;
      b = sine * a + cosine * b;
      a = turned;
    };
    pp -= tangent * pq, qq += tangent * pq, pq = 0;
    turn(pr, qr), turn(p.x, q.x), turn(p.y, q.y), turn(p.z, q.z);
  }

  double xx_ = 0, yy_ = 0, zz_ = 0, xy_ = 0, xz_ = 0, yz_ = 0;
};

template <typename T>
struct FitPlane {
  // Calls use(offset) for each of a row's points. Offsets are from the first, so that nothing
  // cancels far from the origin, and halved, so that they cannot overflow.
  template <typename Use>
  FLEXOPS_HOST_DEVICE void ForEachOffset(int64_t row, Use use) const {
    const Lists& lists = args.neighbors;
    const T *const cloud = args.points + row / lists.rows * lists.sources * 3, *first = nullptr;
    for (int64_t entry = row * lists.width; entry < (row + 1) * lists.width; ++entry) {
      const int64_t source = lists.indices[entry];
      if (source < 0 || source >= lists.sources) continue;
      const T* const point = cloud + source * 3;
      if (first == nullptr) first = point;
      use(Vector3{0.5 * point[0] - 0.5 * first[0], 0.5 * point[1] - 0.5 * first[1],
                  0.5 * point[2] - 0.5 * first[2]});
    }
  }

  FLEXOPS_HOST_DEVICE Vector3 Normal(int64_t row) const {
    // Squares of float64 offsets could leave its range; those of float32 cannot.
    double extent = 0;
    if constexpr (sizeof(T) == 8) {
      ForEachOffset(row, [&](Vector3 v) {
        const double length = (std::abs(v.x) / 4 + std::abs(v.y) / 4) + std::abs(v.z) / 4;
        extent = length > extent ? length : extent;
      });
    }
    const double scale = extent > 1e-300 ? 1 / (extent < 1e300 ? extent : 1e300) : 1;
    SymmetricMatrix3 scatter;
    Vector3 sum = {};
    double count = 0;
    ForEachOffset(row, [&](Vector3 v) {
      v = {v.x * scale, v.y * scale, v.z * scale};
      scatter.AddOuterProduct(v, 1);
      sum = {sum.x + v.x, sum.y + v.y, sum.z + v.z};
      ++count;
    });
    if (count < 3 || !(scatter.Trace() < kInfinity<double>)) return {};
    scatter.AddOuterProduct(sum, -1 / count);
    return scatter.LeastEigenvector(sizeof(T) == 8 ? 1e-17 : 1e-12);
  }

  FLEXOPS_HOST_DEVICE void operator()(int64_t row) const {
    const Vector3 normal = Normal(row);
    const T x = normal.x, y = normal.y, z = normal.z;
    const bool flip = z != 0 ? z < 0 : y != 0 ? y < 0 : x < 0;
    T* const result = args.normals + row * 3;
    // Unlike negation, subtraction leaves no -0.
    result[0] = flip ? 0 - x : x, result[1] = flip ? 0 - y : y, result[2] = flip ? 0 - z : z;
  }

  NormalsArgs<T> args;
};

}  // namespace flexops

#endif  // CC_KERNELS_NORMALS_PLANE_FIT_H_
