// Turns an op's description (see operation.h) into a TensorFlow shape function and OpKernel.
#ifndef CC_OPS_ADAPTER_H_
#define CC_OPS_ADAPTER_H_

#include <functional>

#include "cc/ops/catalog.h"
#include "cc/ops/operation.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace flexops {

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

// Refuses an output of values `width` bytes wide that no allocator could provide.
absl::Status CheckOutputBytes(const std::vector<int64_t>& sizes, int64_t width, bool on_host,
                              MemoryBudget& budget);

// These check the shapes, allocate the outputs and run.
absl::Status RunOnCpu(tf::OpKernelContext* context, const Operation& operation);
absl::Status RunOnGpu(tf::OpKernelContext* context, const Operation& operation);

template <typename Op, typename Device, typename T>
class Kernel : public tf::OpKernel {
 public:
  explicit Kernel(tf::OpKernelConstruction* construction) : OpKernel(construction) {
    OP_REQUIRES_OK(construction, operation_.ReadAttributes(construction->def()));
  }

  void Compute(tf::OpKernelContext* context) override {
    if constexpr (std::is_same_v<Device, Gpu>) {
      OP_REQUIRES_OK(context, RunOnGpu(context, operation_));
    } else {
      OP_REQUIRES_OK(context, RunOnCpu(context, operation_));
    }
  }

 private:
  TypedOperation<Op, T> operation_;
};

#ifdef FLEXOPS_CUDA
#define FLEXOPS_REGISTER_GPU_KERNEL(builder, Op, KernelType) \
  REGISTER_KERNEL_BUILDER(builder.Device(tf::DEVICE_GPU), Kernel<Op, Gpu, KernelType>)
#else
#define FLEXOPS_REGISTER_GPU_KERNEL(builder, Op, KernelType) static_assert(true)
#endif

template <typename Op, typename T>
bool AddToCatalog(const tf::KernelDef* kernel) {
  return AddToCatalog({std::string(kernel->op()), kernel, TypedOperation<Op, T>::Make});
}

#define FLEXOPS_ADD_TO_CATALOG(id, builder, Op, KernelType) \
  [[maybe_unused]] static const bool in_catalog_##id =      \
      AddToCatalog<Op, KernelType>(tf::register_kernel::builder.Build())

// Registers Op on every device and for XLA. `builder` is Name(...) with any HostMemory(...)
// arguments.
#define FLEXOPS_REGISTER_KERNELS(builder, Op, KernelType)                               \
  REGISTER_KERNEL_BUILDER(builder.Device(tf::DEVICE_CPU), Kernel<Op, Cpu, KernelType>); \
  FLEXOPS_REGISTER_GPU_KERNEL(builder, Op, KernelType);                                 \
  TF_NEW_ID_FOR_INIT(FLEXOPS_ADD_TO_CATALOG, builder, Op, KernelType)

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
