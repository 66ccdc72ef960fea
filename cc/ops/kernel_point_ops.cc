#include "cc/kernels/flex_conv/kernel_points.h"
#include "cc/ops/convolution_inputs.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

template <bool kWithUpstream>
struct KernelPointInputs : ConvolutionInputs {
  using ConvolutionInputs::ConvolutionInputs;
  const InputArg neighbor_splits = Input("neighbor_splits: int64");
  const InputArg kernel_points = Input("kernel_points: P");
  const InputArg weights = Input("weights: T");
  const InputArg extent = HostInput("extent: double");
  const InputArg output_grad = InputIf(kWithUpstream, "output_grad: T");
  const bool ragged = Attr<bool>("ragged: bool = false");
  const FeatureTypes types{*this};
  const tf::DataType position_type = Attr<tf::DataType>(kPositionTypes);

  void InputShapes(ShapeRule& rule) const {
    CloudShapes(rule, "N");
    ListShapes(rule, neighbors, neighbor_splits, ragged);
    rule.Input(kernel_points, {"P", "D"});
    rule.Input(weights, {"P", "Cin", "Cout"});
    rule.Input(extent, {});
    if (kWithUpstream) rule.Input(output_grad, {"B?", "M", "Cout"});
  }

  template <typename T>
  Status Read(const Call& call, Terms<T>& terms, PointKernel<T>& kernel) const {
    const double reach = *call.In<double>(extent);
    if (!(reach >= 1e-30 && reach <= 1e30)) {
      return InvalidArgument("extent must be between 1e-30 and 1e30, got ", reach);
    }
    terms = TermsOf<T>(call, AnyLists(call, neighbors, neighbor_splits, ragged));
    if (call["P"] == 0) terms.channels = 0;  // which the empty weights do not bound
    kernel = {.size = call["P"],
              .out_channels = call["Cout"],
              .points = call.InPositions(kernel_points),
              .extent = reach,
              .weights = call.In<T>(weights)};
    return {};
  }
};

struct KernelPointConvOp : KernelPointInputs<false> {
  using KernelPointInputs::KernelPointInputs;
  const OutputArg output = Output("output: T");
  const OutputArg counts = Output("counts: int32");
  const bool normalize = Attr<bool>("normalize: bool = false");

  void Shapes(ShapeRule& rule) const {
    InputShapes(rule);
    rule.Output(output, {"B?", "M", "Cout"});
    rule.Output(counts, {"B?", "M"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    KernelPointConvArgs<T> args = {};
    FLEXOPS_RETURN_IF_ERROR(Read(call, args.terms, args.kernel));
    args.normalize = normalize;
    args.output = call.Out<T>(output);
    args.counts = call.Out<int32_t>(counts);
    return KernelPointConv<Device, T>()(device, args);
  }
};
FLEXOPS_REGISTER_OP("Flexops>KernelPointConv", KernelPointConvOp);

struct KernelPointConvWithWeightGradOp : KernelPointInputs<true> {
  using KernelPointInputs::KernelPointInputs;
  const OutputArg output = Output("output: T");
  const OutputArg weights_grad = Output("weights_grad: T");

  void Shapes(ShapeRule& rule) const {
    InputShapes(rule);
    rule.Output(output, {"B?", "M", "Cout"});
    rule.Output(weights_grad, {"P", "Cin", "Cout"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    KernelPointConvArgs<T> args = {};
    FLEXOPS_RETURN_IF_ERROR(Read(call, args.terms, args.kernel));
    args.output = call.Out<T>(output);
    args.output_grad = call.In<T>(output_grad);
    args.weights_grad = call.Out<T>(weights_grad);
    return KernelPointConv<Device, T>()(device, args);
  }
};
FLEXOPS_REGISTER_OP("Flexops>KernelPointConvWithWeightGrad", KernelPointConvWithWeightGradOp);

struct KernelPointGradOp : KernelPointInputs<true> {
  using KernelPointInputs::KernelPointInputs;
  const OutputArg kernel_grad = Output("kernel_grad: P");

  void Shapes(ShapeRule& rule) const {
    InputShapes(rule);
    rule.Output(kernel_grad, {"B?", "M", "P", "D+1"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    KernelPointGradArgs<T> args = {};
    FLEXOPS_RETURN_IF_ERROR(Read(call, args.terms, args.kernel));
    args.output_grad = call.In<T>(output_grad);
    args.kernel_grad = call.OutPositions(kernel_grad);
    return KernelPointGrad<Device, T>()(device, args);
  }
};
FLEXOPS_REGISTER_OP("Flexops>KernelPointGrad", KernelPointGradOp);

}  // namespace
}  // namespace flexops
