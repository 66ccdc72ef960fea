// Kernel point convolution (KPConv) over lists of any length. Its terms and their offsets are
// those of flex_conv.h. Kernel point t takes each term's features with the influence
//   max(0, 1 - |offset - points[t]| / extent),
// and a term whose influence is 0 is not read for it.
#ifndef CC_KERNELS_FLEX_CONV_KERNEL_POINTS_H_
#define CC_KERNELS_FLEX_CONV_KERNEL_POINTS_H_

#include "cc/kernels/flex_conv/flex_conv.h"

namespace flexops {

template <typename T>
struct PointKernel {
  int64_t size, out_channels;
  Positions points;  // [size, dims], of the positions' type
  double extent;     // above 0, and it and its reciprocal are normal floats
  const T* weights;  // [size, channels, out_channels]
};

// output[r] = Σ_terms Σ_t influence * features * weights[t]. Unless `weights_grad` is null, it
// gets the gradient of Σ output * output_grad, for sums that are not normalised. Over inverse
// lists and mirrored kernel points, these two are the gradients in the features and the weights.
template <typename T>
struct KernelPointConvArgs {
  Terms<T> terms;
  PointKernel<T> kernel;
  bool normalize;        // divide each row by its number of terms
  T* output;             // [batch, rows, out_channels]
  int32_t* counts;       // [batch, rows], the numbers of terms; or null
  const T* output_grad;  // [batch, rows, out_channels]
  T* weights_grad;
};
FLEXOPS_DECLARE_FUNCTOR(KernelPointConv);

// The gradient of one row's output * output_grad in each kernel point and, after its coordinates,
// in that kernel point's extent. A term that lies on a kernel point does not move it.
template <typename T>
struct KernelPointGradArgs {
  Terms<T> terms;
  PointKernel<T> kernel;
  const T* output_grad;
  MutablePositions kernel_grad;  // [batch, rows, size, dims + 1]
};
FLEXOPS_DECLARE_FUNCTOR(KernelPointGrad);

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_CONV_KERNEL_POINTS_H_
