// Lowers each op in the catalog to one custom call, which handlers.cc serves.
#include "cc/ops/adapter.h"
#include "cc/ops/catalog.h"
#include "cc/xla/gpu_switch.h"
#include "cc/xla/site.h"
#include "tensorflow/compiler/tf2xla/shape_util.h"
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow/compiler/tf2xla/xla_op_registry.h"
#include "xla/hlo/builder/xla_builder.h"

namespace flexops {
namespace {

using Kind = Signature::Kind;

// With this code, automatic clustering falls back to TensorFlow's kernels.
template <typename... Parts>
absl::Status CannotCompile(const Site& site, const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat("XLA cannot compile ", site.node.op(), parts...));
}

absl::Status ResultDependsOnData(const Site& site, std::string_view how) {
  return CannotCompile(site, ": the shape of its result depends on data", how,
                       ". Call it outside the compiled function, or do not use jit_compile.");
}

// With the row-major layout that the kernels expect.
absl::Status AppendShape(tf::DataType type, const std::vector<int64_t>& sizes,
                         std::vector<xla::Shape>& shapes) {
  tf::TensorShape shape;
  TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(sizes, &shape));
  return tf::TensorShapeToXLAShape(type, shape, &shapes.emplace_back());
}

absl::Status ReadInputShapes(tf::XlaOpKernelContext* context, const Site& site,
                             std::vector<Shape>& sizes, std::vector<xla::Shape>& shapes) {
  for (int i = 0; i < context->num_inputs(); ++i) {
    const absl::StatusOr<xla::Shape> shape = context->InputXlaShape(i);
    TF_RETURN_IF_ERROR(shape.status());
    // XLA would pad such an array to its bound, and the kernel would take the padding for points.
    if (!shape->is_static()) {
      return CannotCompile(site, ": the shape of ", site.inputs[i].name,
                           " depends on data. Pad it to a fixed shape, or do not use jit_compile.");
    }
    sizes.emplace_back(std::in_place, shape->dimensions().begin(), shape->dimensions().end());
    TF_RETURN_IF_ERROR(AppendShape(context->input_type(i), *sizes.back(), shapes));
  }
  return absl::OkStatus();
}

// The shape rule needs the sizes. For the other host inputs, this spares a GPU a wait.
void ReadConstants(tf::XlaOpKernelContext* context, Site& site) {
  for (int i = 0; i < context->num_inputs(); ++i) {
    Site::Argument& input = site.inputs[i];
    if (!input.on_host) continue;
    // A failing evaluation can be slow, since it goes through all that the input is made from.
    if (input.kind != Kind::kSize &&
        !context->builder()->IsConstant(context->Input(i)).value_or(false)) {
      continue;
    }
    absl::StatusOr<tf::Tensor> value = context->ConstantInputTensor(i);
    if (value.ok()) input.constant = *std::move(value);
  }
}

absl::Status DeriveOutputShapes(tf::XlaOpKernelContext* context, const Site& site, bool on_gpu,
                                std::vector<Shape> inputs, std::vector<xla::Shape>& shapes) {
  std::vector<std::string_view> unknown;
  ShapeRule rule(std::move(inputs), site.outputs.size(), [&](int i) -> const void* {
    const Site::Argument& input = site.inputs[i];
    if (input.constant) return input.constant->data();
    unknown.push_back(input.name);
    return nullptr;
  });
  site.operation->Shapes(rule);
  if (!rule.status().ok()) return absl::InvalidArgumentError(rule.status().message);
  MemoryBudget budget;
  for (int i = 0; i < context->num_outputs(); ++i) {
    const Shape& sizes = rule.Sizes(OutputArg{i});
    if (!sizes || std::count(sizes->begin(), sizes->end(), kUnknown) > 0) {
      return ResultDependsOnData(site, ", through " + absl::StrJoin(unknown, " and "));
    }
    const tf::DataType type = context->expected_output_dtype(i);
    TF_RETURN_IF_ERROR(CheckOutputBytes(*sizes, tf::DataTypeSize(type), !on_gpu, budget));
    TF_RETURN_IF_ERROR(AppendShape(type, *sizes, shapes));
  }
  return absl::OkStatus();
}

absl::Status Lower(tf::XlaOpKernelContext* context, bool on_gpu) {
  absl::StatusOr<Site> site = Site::FromNode(context->op_kernel().def());
  TF_RETURN_IF_ERROR(site.status());
  for (const Site::Argument& output : site->outputs) {
    if (output.kind == Kind::kLate) return ResultDependsOnData(*site, "");
  }
  if (const char* const obstacle = on_gpu ? flexops_gpu_xla_obstacle() : nullptr) {
    return CannotCompile(*site, " for a GPU: ", obstacle,
                         ". Pass jit_compile=False to model.compile or tf.function. Keras turns "
                         "XLA on by itself if the model holds none of tf_flexops's layers when it "
                         "is compiled, so it also helps to make them in __init__, not in build.");
  }
  std::vector<Shape> input_sizes;
  std::vector<xla::Shape> input_shapes, output_shapes;
  TF_RETURN_IF_ERROR(ReadInputShapes(context, *site, input_sizes, input_shapes));
  ReadConstants(context, *site);
  TF_RETURN_IF_ERROR(
      DeriveOutputShapes(context, *site, on_gpu, std::move(input_sizes), output_shapes));

  std::vector<xla::XlaOp> operands;
  for (int i = 0; i < context->num_inputs(); ++i) operands.push_back(context->Input(i));
  const xla::XlaOp results = xla::CustomCallWithLayout(
      context->builder(), std::string(site->node.op()), operands,
      xla::ShapeUtil::MakeTupleShape(output_shapes), input_shapes, site->Encode(),
      /*has_side_effect=*/false, /*output_operand_aliasing=*/{}, /*literal=*/nullptr,
      xla::SCHEDULE_NONE, xla::API_VERSION_TYPED_FFI);
  for (int i = 0; i < context->num_outputs(); ++i) {
    context->SetOutput(i, xla::GetTupleElement(results, i));
  }
  return absl::OkStatus();
}

class Lowering final : public tf::XlaOpKernel {
 public:
  explicit Lowering(tf::OpKernelConstruction* construction)
      : XlaOpKernel(construction),
        on_gpu_(construction->device_type().type_string() == tf::DEVICE_GPU_XLA_JIT) {}

  static tf::OpKernel* Make(tf::OpKernelConstruction* construction) {
    return new Lowering(construction);
  }

  void Compile(tf::XlaOpKernelContext* context) override {
    OP_REQUIRES_OK(context, Lower(context, on_gpu_));
  }

 private:
  bool on_gpu_;
};

// XLA's registry turns its entries into kernels only once, when TensorFlow runs its first op, and
// that may be before this library loads. So the kernels are registered directly. The registry,
// which is asked about constant inputs at every compilation, gets an entry for no device.
void Register(const CatalogEntry& entry) {
  const std::string& op = entry.op;
  for (const char* device : {tf::DEVICE_CPU_XLA_JIT, tf::DEVICE_GPU_XLA_JIT}) {
    tf::kernel_factory::OpKernelRegistrar(tf::KernelDefBuilder(op.c_str()).Device(device).Build(),
                                          "flexops::Lowering", Lowering::Make);
  }
  auto description = tf::XlaOpRegistrationBuilder::Name(op);
  description.Device(absl::Span<const absl::string_view>());
  for (const Signature::Argument& input : entry.signature.inputs) {
    if (input.kind == Kind::kSize) description.CompileTimeConstantInput(input.name());
  }
  tf::XlaOpRegistrar(description.Build(Lowering::Make));
}

[[maybe_unused]] const bool watching = WatchCatalog(Register);

}  // namespace
}  // namespace flexops
