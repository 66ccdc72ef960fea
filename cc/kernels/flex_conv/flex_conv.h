// Flex-Convolution over lists of any length. With inverse lists, it is its own transpose.
//
// A row r has one term for each source s in its list, except where s is -1 or either position
// is not finite. The term's offset is source_positions[s] - row_positions[r], taken in the
// positions' type. The filter is affine in it, so a row needs only its moments,
//   moment[d] = Σ offset[d] * features[s]   and   sum = Σ features[s].
// A row with no term gives 0 and passes no gradient, whatever its other inputs hold.
#ifndef CC_KERNELS_FLEX_CONV_FLEX_CONV_H_
#define CC_KERNELS_FLEX_CONV_FLEX_CONV_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

template <typename T>
struct Terms {
  Lists lists;
  int64_t dims, channels;
  const T* features;           // [batch, sources, channels]
  Positions source_positions;  // [batch, sources, dims]
  Positions row_positions;     // [batch, rows, dims], of the same type
};

// output[r] = sum * bias + Σ_d moment[d] * theta[d].
template <typename T>
struct FlexConvArgs {
  Terms<T> terms;
  int64_t out_channels;
  const T* theta;       // [dims, channels, out_channels]
  const T* bias;        // [channels, out_channels]
  bool negate_offsets;  // for the transpose, where sources and rows have changed places
  bool normalize;       // divide each row by its number of terms
  T* output;            // [batch, rows, out_channels]
  int32_t* counts;      // [batch, rows], the numbers of terms
};
FLEXOPS_DECLARE_FUNCTOR(FlexConv);

// The gradient of Σ output * output_grad in the weights.
template <typename T>
struct FlexConvWeightGradArgs {
  Terms<T> terms;
  int64_t out_channels;
  const T* output_grad;  // [batch, rows, out_channels]
  T* theta_grad;
  T* bias_grad;
};
FLEXOPS_DECLARE_FUNCTOR(FlexConvWeightGrad);

// That gradient and the convolution itself, not normalised, from one sum of the moments. Over
// inverse lists, these are a convolution's gradients in its weights and in its features.
template <typename T>
struct FlexConvWithWeightGradArgs {
  FlexConvWeightGradArgs<T> weight_grad;
  const T* theta;
  const T* bias;
  T* output;
};
FLEXOPS_DECLARE_FUNCTOR(FlexConvWithWeightGrad);

// The gradient of Σ output * output_grad in each row's offsets, moved together:
// offsets_grad[r, d] = sum * theta[d] · output_grad[r].
template <typename T>
struct FlexConvOffsetGradArgs {
  Terms<T> terms;
  int64_t out_channels;
  const T* theta;
  const T* output_grad;
  MutablePositions offsets_grad;  // [batch, rows, dims]
};
FLEXOPS_DECLARE_FUNCTOR(FlexConvOffsetGrad);

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_FLEX_CONV_H_
