// Sparse convolution: each slot of a list has a matrix of its own, and -1 is an empty slot.
#ifndef CC_KERNELS_FLEX_CONV_SPARSE_CONV_H_
#define CC_KERNELS_FLEX_CONV_SPARSE_CONV_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

// output[r] = Σ_terms features[source] * weights[slot]. In dense lists, whose width is `slots`,
// entry t is the source in slot t. Ragged lists are the inverse of those by slot, so each index is
// source * slots + slot, and `lists.sources` is a multiple of `slots`.
//
// Unless `weights_grad` is null, it gets the gradient of Σ output * output_grad. Over inverse
// lists, the two results are a convolution's gradients in its features and in its weights.
template <typename T>
struct SparseConvArgs {
  constexpr int64_t sources() const { return lists.ragged ? lists.sources / slots : lists.sources; }

  Lists lists;
  int64_t slots, channels, out_channels;
  const T* features;     // [batch, sources(), channels]
  const T* weights;      // [slots, channels, out_channels]
  T* output;             // [batch, rows, out_channels]
  const T* output_grad;  // likewise
  T* weights_grad;
};
FLEXOPS_DECLARE_FUNCTOR(SparseConv);

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_SPARSE_CONV_H_
