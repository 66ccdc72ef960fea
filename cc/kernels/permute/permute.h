// Reorders the axes of a rank-4 array.
#ifndef CC_KERNELS_PERMUTE_PERMUTE_H_
#define CC_KERNELS_PERMUTE_PERMUTE_H_

#include <algorithm>
#include <array>

#include "cc/kernels/common/functor.h"

namespace flexops {

constexpr int kPermutedRank = 4;

struct Permutation {
  std::array<int64_t, kPermutedRank> sizes;  // of the input
  std::array<int, kPermutedRank> order;      // the input's axis for each of the output's
};

// It only moves data, so T is the unsigned integer as wide as the values.
template <typename T>
struct PermuteArgs {
  Permutation permutation;
  const T* input;
  T* output;
};
FLEXOPS_DECLARE_FUNCTOR(Permute);

// Any permutation, as a batch of matrices to transpose. Each entry of a matrix is a run of values
// that stay together.
struct Transposes {
  struct Axis {
    int64_t size = 1;
    int64_t from = 0, to = 0;  // strides in the input and the output
  };
  struct Offsets {
    int64_t from, to;
  };

  // For an array that is not empty.
  explicit Transposes(const Permutation& permutation) {
    // From the output's last axis to its first, without those of size 1 and with neighbours that
    // the input has side by side as one.
    std::array<Axis, kPermutedRank + 1> axes;
    axes[0] = {1, 1, 1};
    int count = 1;
    for (int i = kPermutedRank - 1; i >= 0; --i) {
      Axis& last = axes[count - 1];
      Axis axis = {permutation.sizes[permutation.order[i]], 1, last.size * last.to};
      for (int j = permutation.order[i] + 1; j < kPermutedRank; ++j) {
        axis.from *= permutation.sizes[j];
      }
      if (axis.from == last.size * last.from) {
        last.size *= axis.size;
      } else if (axis.size > 1) {
        axes[count++] = axis;
      }
    }
    run = axes[0].size;
    rows = axes[1];
    for (int i = 2, batched = 0; i < count; ++i) {
      (axes[i].from == run ? columns : batch[batched++]) = axes[i];
    }
  }

  constexpr int64_t matrices() const { return batch[0].size * batch[1].size; }

  constexpr Offsets At(int64_t matrix, int64_t row, int64_t column) const {
    const int64_t slow = matrix / batch[0].size, fast = matrix - slow * batch[0].size;
    return {slow * batch[1].from + fast * batch[0].from + row * rows.from + column * run,
            slow * batch[1].to + fast * batch[0].to + column * columns.to + row * run};
  }

  int64_t run;
  Axis rows, columns;  // of the input's matrices: the output has the rows side by side
  Axis batch[2];
};

inline bool IsEmpty(const Permutation& permutation) {
  return std::count(permutation.sizes.begin(), permutation.sizes.end(), 0) > 0;
}

}  // namespace flexops

#endif  // CC_KERNELS_PERMUTE_PERMUTE_H_
