// Turns an op's description into a TensorFlow shape function and OpKernel. A description is
//
//   struct Op {
//     template <typename Source> absl::Status ReadAttributes(Source* source);
//     void Shapes(ShapeRule& rule) const;
//     template <typename T, typename Device> Status Run(const Device&, const Call&) const;
//   };
#ifndef CC_OPS_ADAPTER_H_
#define CC_OPS_ADAPTER_H_

#include <functional>

#include "cc/kernels/common/cpu.h"
#include "cc/ops/call.h"
#include "cc/ops/shape_rule.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace flexops {

namespace tf = ::tensorflow;

struct NoAttributes {
  template <typename Source>
  absl::Status ReadAttributes(Source*) {
    return absl::OkStatus();
  }
};

// For ops that take dense lists, or ragged ones with `neighbor_splits`.
struct RaggedAttribute {
  template <typename Source>
  absl::Status ReadAttributes(Source* source) {
    return source->GetAttr("ragged", &ragged);
  }

  bool ragged;
};

using ShapesFn = std::function<void(ShapeRule&)>;

absl::Status InferShapes(tf::shape_inference::InferenceContext* context, const ShapesFn& shapes);

template <typename Op>
absl::Status ShapeFunction(tf::shape_inference::InferenceContext* context) {
  Op op;
  TF_RETURN_IF_ERROR(op.ReadAttributes(context));
  return InferShapes(context, [&](ShapeRule& rule) { op.Shapes(rule); });
}

// Checks the shapes, allocates the outputs and runs.
absl::Status RunOnCpu(tf::OpKernelContext* context, const ShapesFn& shapes,
                      const std::function<Status(const Cpu&, const Call&)>& run);

template <typename Op, typename Device, typename T>
class Kernel : public tf::OpKernel {
 public:
  explicit Kernel(tf::OpKernelConstruction* construction) : OpKernel(construction) {
    OP_REQUIRES_OK(construction, op_.ReadAttributes(construction));
  }

  void Compute(tf::OpKernelContext* context) override {
    static_assert(std::is_same_v<Device, Cpu>);
    const auto shapes = [&](ShapeRule& rule) { op_.Shapes(rule); };
    context->SetStatus(RunOnCpu(context, shapes, [&](const Cpu& cpu, const Call& call) {
      return DispatchSimd(cpu,
                          [&](const auto& device) { return op_.template Run<T>(device, call); });
    }));
  }

 private:
  Op op_;
};

// Registers Op for the attribute T = TfType, which the kernels know as KernelType.
#define FLEXOPS_REGISTER_KERNEL(name, Op, TfType, KernelType)                            \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU).TypeConstraint<TfType>("T"), \
                          Kernel<Op, Cpu, KernelType>)

#define FLEXOPS_REGISTER_POSITION_KERNELS(name, Op) \
  FLEXOPS_REGISTER_KERNEL(name, Op, float, float);  \
  FLEXOPS_REGISTER_KERNEL(name, Op, double, double)

#define FLEXOPS_REGISTER_FEATURE_KERNELS(name, Op)         \
  FLEXOPS_REGISTER_POSITION_KERNELS(name, Op);             \
  FLEXOPS_REGISTER_KERNEL(name, Op, Eigen::half, Float16); \
  FLEXOPS_REGISTER_KERNEL(name, Op, tf::bfloat16, BFloat16)

constexpr char kFeatureTypes[] = "T: {half, bfloat16, float, double}";

}  // namespace flexops

#endif  // CC_OPS_ADAPTER_H_
