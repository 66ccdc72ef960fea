// The least eigenvalue and its eigenvector of symmetric 3 × 3 matrices, for both devices.
#ifndef CC_KERNELS_NORMALS_JACOBI_H_
#define CC_KERNELS_NORMALS_JACOBI_H_

#include <cmath>

#include "cc/kernels/common/types.h"

// Inlined, the code gets its caller's instruction set.
#define FLEXOPS_FIT_INLINE FLEXOPS_HOST_DEVICE inline __attribute__((always_inline))

namespace flexops {

struct Vector3 {
  double x, y, z;
};

struct SymmetricMatrix3 {
  FLEXOPS_FIT_INLINE void AddOuterProduct(Vector3 v, double weight) {
    xx += weight * v.x * v.x, yy += weight * v.y * v.y, zz += weight * v.z * v.z;
    xy += weight * v.x * v.y, xz += weight * v.x * v.z, yz += weight * v.y * v.z;
  }

  FLEXOPS_FIT_INLINE double Trace() const { return xx + yy + zz; }

  double xx = 0, yy = 0, zz = 0, xy = 0, xz = 0, yz = 0;
};

struct Eigenpair {
  double value;
  Vector3 vector;
};

// Jacobi's method. Unlike the closed form, it stays accurate where eigenvalues nearly coincide.
// Each rotation waits for two roots and two divisions, so the CPU turns kCount matrices side by
// side, in loops that the compiler vectorises. No matrix affects another's result.
template <int kCount>
class Jacobi {
 public:
  // What is off the diagonal counts as 0 once it is below the share `negligible` of the trace.
  FLEXOPS_FIT_INLINE void Set(int i, const SymmetricMatrix3& m, double negligible) {
    diagonal_[0][i] = m.xx, diagonal_[1][i] = m.yy, diagonal_[2][i] = m.zz;
    others_[0][i] = m.yz, others_[1][i] = m.xz, others_[2][i] = m.xy;
    negligible_[i] = negligible * m.Trace();
    for (int p = 0; p < 3; ++p) {
      for (int q = 0; q < 3; ++q) axes_[p][q][i] = p == q;
    }
  }

  FLEXOPS_FIT_INLINE void Solve() {
    constexpr int kMaxSweeps = 12;
    for (int sweep = 0; sweep < kMaxSweeps && AnyUnsettled(); ++sweep) {
      Rotate<0, 1>(), Rotate<0, 2>(), Rotate<1, 2>();
    }
  }

  // Ties go to z, then y.
  FLEXOPS_FIT_INLINE Eigenpair Least(int i) const {
    const double xx = diagonal_[0][i], yy = diagonal_[1][i], zz = diagonal_[2][i];
    return zz <= yy && zz <= xx ? Pair<2>(i) : yy <= xx ? Pair<1>(i) : Pair<0>(i);
  }

 private:
  template <int p>
  FLEXOPS_FIT_INLINE Eigenpair Pair(int i) const {
    return {diagonal_[p][i], {axes_[p][0][i], axes_[p][1][i], axes_[p][2][i]}};
  }

  // Makes the settled matrices diagonal, so that further rotations leave them as they are.
  FLEXOPS_FIT_INLINE bool AnyUnsettled() {
    int64_t unsettled = 0;
    for (int i = 0; i < kCount; ++i) {
      const double yz = others_[0][i], xz = others_[1][i], xy = others_[2][i];
      const int64_t goes_on = std::abs(xy) + std::abs(xz) + std::abs(yz) > negligible_[i];
      others_[0][i] = goes_on ? yz : 0;
      others_[1][i] = goes_on ? xz : 0;
      others_[2][i] = goes_on ? xy : 0;
      unsettled += goes_on;
    }
    return unsettled > 0;
  }

  // Turns the axes p and q so that their product becomes 0.
  template <int p, int q>
  FLEXOPS_FIT_INLINE void Rotate() {
    // The root of the least normal double. It keeps the tangent within ±1 if the squares underflow.
    constexpr double kTiny = 1.5e-154;
    constexpr int r = 3 - p - q;
    double tangents[kCount];
    for (int i = 0; i < kCount; ++i) {
      const double gap = (diagonal_[q][i] - diagonal_[p][i]) / 2, pq = others_[r][i];
      tangents[i] = pq / (gap + std::copysign(std::sqrt(gap * gap + pq * pq) + kTiny, gap));
    }
    for (int i = 0; i < kCount; ++i) {
      const double tangent = tangents[i], shift = tangent * others_[r][i];
      const double cosine = 1 / std::sqrt(1 + tangent * tangent), sine = tangent * cosine;
      diagonal_[p][i] -= shift, diagonal_[q][i] += shift, others_[r][i] = 0;
      Turn(cosine, sine, others_[q][i], others_[p][i]);
      Turn(cosine, sine, axes_[p][0][i], axes_[q][0][i]);
      Turn(cosine, sine, axes_[p][1][i], axes_[q][1][i]);
      Turn(cosine, sine, axes_[p][2][i], axes_[q][2][i]);
    }
  }

  static FLEXOPS_FIT_INLINE void Turn(double cosine, double sine, double& a, double& b) {
    const double turned = cosine * a - sine * b;
    b = sine * a + cosine * b;
    a = turned;
  }

  double diagonal_[3][kCount];
  double others_[3][kCount];  // by the axis that is not in the product
  double axes_[3][3][kCount];
  double negligible_[kCount];
};

}  // namespace flexops

#endif  // CC_KERNELS_NORMALS_JACOBI_H_
