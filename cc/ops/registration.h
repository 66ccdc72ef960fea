// Registers a declared op (see declaration.h) with TensorFlow, for every device, and for XLA.
#ifndef CC_OPS_REGISTRATION_H_
#define CC_OPS_REGISTRATION_H_

#include "cc/ops/adapter.h"
#include "cc/ops/catalog.h"
#include "cc/ops/kernel_types.h"
#include "tensorflow/core/framework/op.h"

#define FLEXOPS_REGISTER_OP(name, ...) TF_NEW_ID_FOR_INIT(FLEXOPS_REGISTER_OP_AS, name, __VA_ARGS__)
#define FLEXOPS_REGISTER_OP_AS(id, name, ...) \
  [[maybe_unused]] static const bool registered_##id = registration::Register<__VA_ARGS__>(name)

namespace flexops::registration {

// TensorFlow's macros take a fixed chain of calls on a builder. With `builder + ...` in the
// chain's place, the calls come from a signature instead.
inline auto operator+(tf::register_op::OpDefBuilderWrapper builder, const CatalogEntry& entry) {
  for (const auto& input : entry.signature.inputs) builder.Input(input.spec);
  for (const auto& output : entry.signature.outputs) builder.Output(output.spec);
  for (const std::string& attribute : entry.signature.attributes) builder.Attr(attribute);
  return builder.SetShapeFn(ShapeFunction(entry.op, entry.signature));
}

struct KernelParts {
  // The macro appends this call.
  const KernelParts& Build() const { return *this; }

  const Signature& signature;
  const char* device;
  tf::DataType type;
};

inline const tf::KernelDef* operator+(tf::KernelDefBuilder&& builder, const KernelParts& parts) {
  if (parts.type != tf::DT_INVALID) builder.TypeConstraint("T", parts.type);
  for (const auto* arguments : {&parts.signature.inputs, &parts.signature.outputs}) {
    for (const Signature::Argument& argument : *arguments) {
      if (argument.on_host()) builder.HostMemory(argument.name().c_str());
    }
  }
  return builder.Device(parts.device).Build();
}

// The macros define static variables, so each use needs a template instance of its own.
template <typename Op, typename T, tf::DataType kType>
void RegisterKernel(CatalogEntry& entry) {
  const auto parts = [&](const char* device) {
    return KernelParts{entry.signature, device, kType};
  };
  REGISTER_KERNEL_BUILDER(Name(entry.op) + parts(tf::DEVICE_CPU), Kernel<Cpu>);
#ifdef FLEXOPS_CUDA
  REGISTER_KERNEL_BUILDER(Name(entry.op) + parts(tf::DEVICE_GPU), Kernel<Gpu>);
#endif
  entry.kernels.push_back({kType, TypedOperation<Op, T>::Make});
}

template <typename Op, template <typename> typename As, typename... Ts>
void RegisterKernels(Types<As, Ts...>, CatalogEntry& entry) {
  (RegisterKernel<Op, As<Ts>, tf::DataTypeToEnum<Ts>::value>(entry), ...);
}

template <typename Op, typename T>
void RegisterKernels(OneKernel<T>, CatalogEntry& entry) {
  RegisterKernel<Op, T, tf::DT_INVALID>(entry);
}

template <typename Op>
bool Register(const char* name) {
  const Op op(nullptr);
  CatalogEntry entry = {name, op.signature(), {}};
  REGISTER_OP(name) + entry;
  RegisterKernels<Op>(op.types, entry);
  AddToCatalog(std::move(entry));
  return true;
}

}  // namespace flexops::registration

#endif  // CC_OPS_REGISTRATION_H_
