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
#include "cc/kernels/common/gpu.h"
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

// These check the shapes, allocate the outputs and run.
absl::Status RunOnCpu(tf::OpKernelContext* context, const ShapesFn& shapes,
                      const std::function<Status(const Cpu&, const Call&)>& run);
absl::Status RunOnGpu(tf::OpKernelContext* context, const ShapesFn& shapes,
                      const std::function<Status(const Gpu&, const Call&)>& run);

template <typename Op, typename Device, typename T>
class Kernel : public tf::OpKernel {
 public:
  explicit Kernel(tf::OpKernelConstruction* construction) : OpKernel(construction) {
    OP_REQUIRES_OK(construction, op_.ReadAttributes(construction));
  }

  void Compute(tf::OpKernelContext* context) override {
    const auto shapes = [&](ShapeRule& rule) { op_.Shapes(rule); };
    const auto run = [&](const auto& device, const Call& call) {
      return op_.template Run<T>(device, call);
    };
    if constexpr (std::is_same_v<Device, Gpu>) {
      OP_REQUIRES_OK(context, RunOnGpu(context, shapes, run));
    } else {
      OP_REQUIRES_OK(context, RunOnCpu(context, shapes, [&](const Cpu& cpu, const Call& call) {
                       return DispatchSimd(cpu,
                                           [&](const auto& level) { return run(level, call); });
                     }));
    }
  }

 private:
  Op op_;
};

#ifdef FLEXOPS_CUDA
#define FLEXOPS_REGISTER_GPU_KERNEL(builder, Op, KernelType) \
  REGISTER_KERNEL_BUILDER(builder.Device(tf::DEVICE_GPU), Kernel<Op, Gpu, KernelType>)
#else
#define FLEXOPS_REGISTER_GPU_KERNEL(builder, Op, KernelType) static_assert(true)
#endif

// Registers Op on every device. `builder` is Name(...) with any HostMemory(...) arguments.
#define FLEXOPS_REGISTER_KERNELS(builder, Op, KernelType)                               \
  REGISTER_KERNEL_BUILDER(builder.Device(tf::DEVICE_CPU), Kernel<Op, Cpu, KernelType>); \
  FLEXOPS_REGISTER_GPU_KERNEL(builder, Op, KernelType)

// The same for the attribute T = TfType, which the kernels know as KernelType.
#define FLEXOPS_REGISTER_TYPE(builder, Op, TfType, KernelType) \
  FLEXOPS_REGISTER_KERNELS(builder.TypeConstraint<TfType>("T"), Op, KernelType)

#define FLEXOPS_REGISTER_POSITION_KERNELS(builder, Op) \
  FLEXOPS_REGISTER_TYPE(builder, Op, float, float);    \
  FLEXOPS_REGISTER_TYPE(builder, Op, double, double)

#define FLEXOPS_REGISTER_FEATURE_KERNELS(builder, Op)       \
  FLEXOPS_REGISTER_POSITION_KERNELS(builder, Op);           \
  FLEXOPS_REGISTER_TYPE(builder, Op, Eigen::half, Float16); \
  FLEXOPS_REGISTER_TYPE(builder, Op, tf::bfloat16, BFloat16)

// For ops that only move data: their kernels know only the values' width.
#define FLEXOPS_REGISTER_WIDTH_KERNELS(builder, Op)           \
  FLEXOPS_REGISTER_TYPE(builder, Op, bool, uint8_t);          \
  FLEXOPS_REGISTER_TYPE(builder, Op, int8_t, uint8_t);        \
  FLEXOPS_REGISTER_TYPE(builder, Op, uint8_t, uint8_t);       \
  FLEXOPS_REGISTER_TYPE(builder, Op, Eigen::half, uint16_t);  \
  FLEXOPS_REGISTER_TYPE(builder, Op, tf::bfloat16, uint16_t); \
  FLEXOPS_REGISTER_TYPE(builder, Op, int16_t, uint16_t);      \
  FLEXOPS_REGISTER_TYPE(builder, Op, uint16_t, uint16_t);     \
  FLEXOPS_REGISTER_TYPE(builder, Op, float, uint32_t);        \
  FLEXOPS_REGISTER_TYPE(builder, Op, int32_t, uint32_t);      \
  FLEXOPS_REGISTER_TYPE(builder, Op, uint32_t, uint32_t);     \
  FLEXOPS_REGISTER_TYPE(builder, Op, double, uint64_t);       \
  FLEXOPS_REGISTER_TYPE(builder, Op, int64_t, uint64_t);      \
  FLEXOPS_REGISTER_TYPE(builder, Op, uint64_t, uint64_t)

constexpr char kFeatureTypes[] = "T: {half, bfloat16, float, double}";

}  // namespace flexops

#endif  // CC_OPS_ADAPTER_H_
