// On a GPU, the convolution and its weights' gradient run one after the other.
#include "cc/kernels/common/gpu.h"
#include "cc/kernels/flex_conv/flex_conv.h"

namespace flexops {
namespace {

template <typename T>
Status WithWeightGrad(const Gpu& gpu, const FlexConvWithWeightGradArgs<T>& args) {
  const Terms<T>& terms = args.weight_grad.terms;
  FLEXOPS_RETURN_IF_ERROR(FlexConvWeightGrad<Gpu, T>()(gpu, args.weight_grad));
  if (args.weight_grad.out_channels == 0) return {};
  return FlexConv<Gpu, T>()(gpu, {terms, args.weight_grad.out_channels, args.theta, args.bias,
                                  /*negate_offsets=*/false, /*normalize=*/false, args.output,
                                  gpu.Allocate<int32_t>(terms.lists.total_rows())});
}

}  // namespace

FLEXOPS_DEFINE_FEATURE_FUNCTORS(FlexConvWithWeightGrad, Gpu, WithWeightGrad)

}  // namespace flexops
