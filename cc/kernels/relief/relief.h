// Writes the features that a labeller gives its network, in one pass over the points.
#ifndef CC_KERNELS_RELIEF_RELIEF_H_
#define CC_KERNELS_RELIEF_RELIEF_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

// Trained weights depend on these.
constexpr float kFinestHeight = 0.15f, kGreatestHeight = 100;

// Each point lies in a map cell, which has an anchor point, the ground's gradient, the anchor's
// heights above some estimates of the ground, and features that hold for the whole cell. A point's
// row of the output has
// - its height h above each estimate, compressed so that centimetres stay visible near the ground:
//   sign(h) log(1 + min(|h|, kGreatestHeight) / kFinestHeight) / 2;
// - its cell's features;
// - its own features, as they are.
// In the first two parts NaN becomes 0. The cell -1 has only zeros.
template <typename T>
struct ReliefFeaturesArgs {
  constexpr int64_t channels() const { return estimates + cell_channels + own_channels; }

  // How far a point is above the plane of its cell's gradient through the anchor.
  FLEXOPS_HOST_DEVICE T Rise(int64_t point, int64_t cell) const {
    const double* const position = positions + point * 3;
    const auto offset = [&](int axis) -> T {
      return position[axis] - (cell < 0 ? 0 : anchors[cell * 3 + axis]);
    };
    const auto slope = [&](int axis) { return cell < 0 ? 0 : gradients[cell * 2 + axis]; };
    return offset(2) - offset(0) * slope(0) - offset(1) * slope(1);
  }

  Lists cells;  // one for each of the points
  int64_t estimates, cell_channels, own_channels;
  const double* positions;  // [cells.rows, 3]
  const double* anchors;    // [cells.sources, 3]
  const T* gradients;       // [cells.sources, 2]
  const T* heights;         // [cells.sources, estimates]
  const T* cell_features;   // [cells.sources, cell_channels]
  const T* own_features;    // [own_channels, cells.rows], as tf.stack makes it quickest
  T* features;              // [cells.rows, channels()]
};
FLEXOPS_DECLARE_FUNCTOR(ReliefFeatures);

}  // namespace flexops

#endif  // CC_KERNELS_RELIEF_RELIEF_H_
