// Several layers of a network in one pass over its rows. Only float has these functors.
#ifndef CC_KERNELS_FUSED_FUSED_H_
#define CC_KERNELS_FUSED_FUSED_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"
#include "cc/kernels/flex_conv/flex_conv.h"

namespace flexops {

enum class Activation { kLinear, kRelu, kRelu6 };

// An activation clamps between these two. A missing bound is NaN, which no comparison meets, so a
// NaN value passes too. The slope is 1 strictly between the bounds, and 0 elsewhere.
constexpr float Floor(Activation activation) {
  return activation == Activation::kLinear ? std::numeric_limits<float>::quiet_NaN() : 0;
}
constexpr float Ceiling(Activation activation) {
  return activation == Activation::kRelu6 ? 6 : std::numeric_limits<float>::quiet_NaN();
}

constexpr int kMaxDenseInputs = 3;

// An input that is not used has no channels.
template <typename T>
struct DenseInput {
  int64_t channels;
  const T* values;   // [rows, channels]
  const T* weights;  // [channels, width]
};

// Its sums are bias + Σ_i values_i * weights_i, and its result is their activation.
template <typename T>
struct DenseLayer {
  constexpr int64_t depth() const {
    return inputs[0].channels + inputs[1].channels + inputs[2].channels;
  }

  int64_t rows, width;
  DenseInput<T> inputs[kMaxDenseInputs];
  Activation activation;
};

// output = the layer's result, passed through a linear layer if `has_next`, plus the addend.
template <typename T>
struct FusedDenseArgs {
  DenseLayer<T> layer;
  const T* bias;  // [width]
  // Unless `lists.indices` is null, these lists of width 1 name the row of the first input that
  // each row takes, and -1 takes zeros.
  Lists lists;
  bool has_next;
  int64_t out_channels;   // the layer's width, unless `has_next`
  const T* next_weights;  // [width, out_channels]
  const T* next_bias;     // [out_channels]
  const T* addend;        // [rows, out_channels], or null
  T* output;              // [rows, out_channels]
};
FLEXOPS_DECLARE_FUNCTOR(FusedDense);

// The same, with a convolution added to the layer's sums. See FlexConvArgs.
template <typename T>
struct FusedFlexConvArgs {
  FusedDenseArgs<T> dense;
  Terms<T> terms;
  const T* theta;
  const T* bias;
  bool normalize;
  int32_t* counts;
};
FLEXOPS_DECLARE_FUNCTOR(FusedFlexConv);

// The gradients of Σ result * result_grad for one layer. Those in `values_grads` and `sums_grad`
// are skipped where they are null.
template <typename T>
struct FusedDenseGradArgs {
  DenseLayer<T> layer;
  const T* result;       // [rows, width]
  const T* result_grad;  // [rows, width]
  // [rows], or null. Each row of `sums_grad` is divided by its count, if that is above 1.
  const int32_t* counts;
  T* sums_grad;  // [rows, width]
  T* values_grads[kMaxDenseInputs];
  T* weights_grads[kMaxDenseInputs];
  T* bias_grad;
};
FLEXOPS_DECLARE_FUNCTOR(FusedDenseGrad);

}  // namespace flexops

#endif  // CC_KERNELS_FUSED_FUSED_H_
