// Sums of neighbours with one weight each, as interpolation needs them. The weights are float or
// double, whatever the features are.
#ifndef CC_KERNELS_INTERPOLATE_INTERPOLATE_H_
#define CC_KERNELS_INTERPOLATE_INTERPOLATE_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

// A term of weight 0 is skipped, even if its features are not finite.
//
// With `slots_per_row` 0, each entry names a row of the features and has a weight of its own. For
// the transpose, `lists` is the inverse by slot of lists of that width: an entry names a weight,
// and through it a row.
template <typename T>
struct WeightedSumArgs {
  constexpr int64_t FeatureRows() const {
    return slots_per_row ? lists.sources / slots_per_row : lists.sources;
  }
  constexpr int32_t Row(int32_t source) const {
    return slots_per_row ? static_cast<uint32_t>(source) / static_cast<uint32_t>(slots_per_row)
                         : source;
  }
  constexpr Accumulator<T> Weight(int64_t cloud, int64_t entry, int32_t source) const {
    const int64_t slot = slots_per_row ? cloud * lists.sources + source : entry;
    return weights.is_double ? weights.As<double>()[slot] : weights.As<float>()[slot];
  }

  Lists lists;
  int64_t slots_per_row, channels;
  const T* features;  // [batch, FeatureRows(), channels]
  Positions weights;
  T* output;  // [batch, lists.rows, channels]
};
FLEXOPS_DECLARE_FUNCTOR(WeightedSum);

// The dot product of each row with each of its neighbours, and 0 for -1: the weights' gradient.
template <typename T>
struct NeighborDotsArgs {
  Lists neighbors;  // dense
  int64_t channels;
  const T* features;      // [batch, neighbors.sources, channels]
  const T* rows;          // [batch, neighbors.rows, channels]
  MutablePositions dots;  // [neighbors.size]
};
FLEXOPS_DECLARE_FUNCTOR(NeighborDots);

}  // namespace flexops

#endif  // CC_KERNELS_INTERPOLATE_INTERPOLATE_H_
