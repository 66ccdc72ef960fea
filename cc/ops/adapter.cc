#include "cc/ops/adapter.h"

#include <deque>

#include "absl/strings/cord.h"
#include "cc/ops/catalog.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"
#include "xla/stream_executor/stream.h"

namespace flexops {
namespace {

using Kind = Signature::Kind;

// Eager execution has no shape inference. This payload lets Python raise the ValueError that
// graph construction would have.
constexpr char kShapeErrorPayload[] = "tf_flexops/shape_error";

class TempTensors final : public Workspace {
 public:
  TempTensors(tf::OpKernelContext* context, bool on_host, MemoryBudget& budget)
      : context_(context), on_host_(on_host), budget_(budget) {}

 private:
  void* AllocateBytes(int64_t bytes) override {
    if (on_host_ && !budget_.Take(bytes)) throw std::bad_alloc();
    tf::Tensor& tensor = tensors_.emplace_back();
    if (!context_->allocate_temp(tf::DT_UINT8, tf::TensorShape({bytes}), &tensor).ok()) {
      throw std::bad_alloc();
    }
    if (on_host_) AdviseHugePages(tensor.data(), bytes);
    return tensor.data();
  }

  tf::OpKernelContext* context_;
  bool on_host_;
  MemoryBudget& budget_;
  // A GPU may still use these when they are freed, but their next user is on the same stream.
  std::deque<tf::Tensor> tensors_;
};

Call::Buffer BufferOf(const tf::Tensor& tensor) {
  return {tensor.data(), tensor.dtype() == tf::DT_DOUBLE};
}

std::vector<Shape> InputShapes(tf::OpKernelContext* context) {
  std::vector<Shape> shapes;
  for (int i = 0; i < context->num_inputs(); ++i) {
    const auto sizes = context->input(i).shape().dim_sizes();
    shapes.emplace_back(std::in_place, sizes.begin(), sizes.end());
  }
  return shapes;
}

absl::Status InferShapes(tf::shape_inference::InferenceContext* context,
                         const Operation& operation) {
  const Signature& signature = operation.declaration().signature();
  std::vector<Shape> inputs(context->num_inputs());
  for (int i = 0; i < context->num_inputs(); ++i) {
    if (!context->RankKnown(context->input(i))) continue;
    inputs[i].emplace();
    for (int axis = 0; axis < context->Rank(context->input(i)); ++axis) {
      inputs[i]->push_back(context->Value(context->Dim(context->input(i), axis)));
    }
  }
  ShapeRule rule(std::move(inputs), context->num_outputs(), [context](int input) {
    const tf::Tensor* const constant = context->input_tensor(input);
    // The rule has checked the inferred shape, which may be vaguer than the constant's, or wrong.
    const int64_t size = context->Value(context->NumElements(context->input(input)));
    return constant && constant->NumElements() == size ? constant->data() : nullptr;
  });
  operation.Shapes(rule);
  if (!rule.status().ok()) return absl::InvalidArgumentError(rule.status().message);
  for (int i = 0; i < context->num_outputs(); ++i) {
    if (signature.outputs[i].kind == Kind::kLate) rule.OutputSizes(OutputArg{i}, {kUnknown});
    const Shape& shape = rule.Sizes(OutputArg{i});
    std::vector<tf::shape_inference::DimensionHandle> dims;
    for (int64_t size : shape.value_or(std::vector<int64_t>())) {
      dims.push_back(context->MakeDim(size));
    }
    context->set_output(i, shape ? context->MakeShape(dims) : context->UnknownShape());
  }
  return absl::OkStatus();
}

// One call of an op by TensorFlow.
class Invocation final : LateOutputs {
 public:
  Invocation(tf::OpKernelContext* context, const Operation& operation, bool on_host)
      : context_(context),
        operation_(operation),
        on_host_(on_host),
        workspace_(context, on_host, budget_),
        call_{ShapeRule(InputShapes(context), context->num_outputs(),
                        [context](int input) { return context->input(input).data(); }),
              {},
              std::vector<Call::Buffer>(context->num_outputs()),
              this} {}

  Workspace& workspace() { return workspace_; }
  Call& call() { return call_; }

  template <typename Device>
  absl::Status Run(const Device& device) {
    operation_.Shapes(call_.rule);
    if (const Status& status = call_.rule.status(); !status.ok()) {
      absl::Status error = absl::InvalidArgumentError(status.message);
      error.SetPayload(kShapeErrorPayload, absl::Cord(status.message));
      return error;
    }
    for (int i = 0; i < context_->num_inputs(); ++i) {
      call_.inputs.push_back(BufferOf(context_->input(i)));
    }
    TF_RETURN_IF_ERROR(AllocateKnownOutputs());
    return RunOperation(operation_, device, call_, budget_);
  }

 private:
  bool IsLate(int output) const {
    return operation_.declaration().signature().outputs[output].kind == Kind::kLate;
  }

  int64_t Width(int output) const {
    return tf::DataTypeSize(context_->expected_output_dtype(output));
  }

  absl::Status AllocateOutput(int i, const std::vector<int64_t>& sizes) {
    tf::TensorShape shape;
    TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(sizes, &shape));
    tf::Tensor* output;
    TF_RETURN_IF_ERROR(context_->allocate_output(i, shape, &output));
    if (on_host_) AdviseHugePages(output->data(), output->TotalBytes());
    call_.outputs[i] = BufferOf(*output);
    return absl::OkStatus();
  }

  absl::Status AllocateKnownOutputs() {
    for (int i = 0; i < context_->num_outputs(); ++i) {
      if (IsLate(i)) continue;
      const Shape& sizes = call_.rule.Sizes(OutputArg{i});
      if (!sizes) return absl::InternalError("the op's shape rule leaves out an output");
      TF_RETURN_IF_ERROR(CheckOutputBytes(*sizes, Width(i), on_host_, budget_));
    }
    for (int i = 0; i < context_->num_outputs(); ++i) {
      if (!IsLate(i)) TF_RETURN_IF_ERROR(AllocateOutput(i, *call_.rule.Sizes(OutputArg{i})));
    }
    return absl::OkStatus();
  }

  // Of all late outputs together. Saturates.
  int64_t LateBytes(int64_t length) const {
    int64_t width = 0, bytes;
    for (int i = 0; i < context_->num_outputs(); ++i) width += IsLate(i) ? Width(i) : 0;
    return __builtin_mul_overflow(length, width, &bytes) ? INT64_MAX : bytes;
  }

  MemoryBudget GpuBudget() const {
    const auto stats = context_->get_allocator(tf::AllocatorAttributes())->GetStats();
    const bool known = stats && stats->bytes_limit.value_or(0) > 0;
    return MemoryBudget(known ? *stats->bytes_limit : INT64_MAX - 1);
  }

  int64_t MostThatFit(int64_t length) const override {
    return (on_host_ ? budget_ : GpuBudget()).RoomFor(LateBytes(length)) / LateBytes(1);
  }

  void Allocate(int64_t length, std::string_view items) override {
    if (!on_host_) budget_ = GpuBudget();
    if (!budget_.Take(LateBytes(length))) {
      throw OutputRefused(absl::ResourceExhaustedError(
          absl::StrCat("a result with ", length, " ", items, " ", budget_.refusal())));
    }
    for (int i = 0; i < context_->num_outputs(); ++i) {
      if (!IsLate(i)) continue;
      if (absl::Status status = AllocateOutput(i, {length}); !status.ok()) {
        throw OutputRefused(std::move(status));
      }
    }
  }

  tf::OpKernelContext* context_;
  const Operation& operation_;
  bool on_host_;
  MemoryBudget budget_;
  TempTensors workspace_;
  Call call_;
};

template <typename Device>
absl::Status RunOn(tf::OpKernelContext* context, const Operation& operation);

template <>
absl::Status RunOn<Cpu>(tf::OpKernelContext* context, const Operation& operation) {
  const auto* threads = context->device()->tensorflow_cpu_worker_threads();
  const int workers = std::min(threads->num_threads, tf::GetPerThreadMaxParallelism());
  const auto schedule = [threads](std::function<void()> work) {
    threads->workers->Schedule(std::move(work));
  };
  Invocation invocation(context, operation, true);
  return invocation.Run(Cpu(invocation.workspace(), workers, schedule));
}

#ifdef FLEXOPS_CUDA
template <>
absl::Status RunOn<Gpu>(tf::OpKernelContext* context, const Operation& operation) {
  const tf::DeviceContext* const device = context->op_device_context();
  if (device == nullptr || device->stream() == nullptr) {
    return absl::InternalError("TensorFlow gave the op no GPU stream");
  }
  Invocation invocation(context, operation, false);
  invocation.call().wait_for_device = [device]() -> Status {
    const absl::Status status = device->stream()->BlockHostUntilDone();
    return status.ok() ? Status() : Status{Status::Code::kDeviceError, status.ToString()};
  };
  return invocation.Run(
      Gpu{invocation.workspace(), device->stream()->platform_specific_handle().stream});
}
#endif

}  // namespace

absl::Status CheckOutputBytes(const std::vector<int64_t>& sizes, int64_t width, bool on_host,
                              MemoryBudget& budget) {
  constexpr int64_t kAddressableBytes = int64_t{1} << 47;
  const auto output = [&] {
    return absl::StrCat("an output of shape [", absl::StrJoin(sizes, ", "), "]");
  };
  int64_t bytes = width;
  bool overflow = false;
  for (int64_t size : sizes) overflow |= __builtin_mul_overflow(bytes, size, &bytes);
  if (overflow || bytes >= kAddressableBytes) {
    return absl::InvalidArgumentError(output() + " is too large to address");
  }
  if (on_host && !budget.Take(bytes)) {
    return absl::ResourceExhaustedError(output() + " " + budget.refusal());
  }
  return absl::OkStatus();
}

tf::OpShapeInferenceFn ShapeFunction(const char* op, const Signature& signature) {
  return [op, specs = signature.attributes](tf::shape_inference::InferenceContext* context) {
    tf::NodeDef node;
    node.set_op(op);
    for (const std::string& spec : specs) {
      const tf::AttrValue* const value = context->GetAttr(NameIn(spec));
      if (value) tf::AddNodeAttr(NameIn(spec), *value, &node);
    }
    const absl::StatusOr<std::unique_ptr<Operation>> operation = MakeOperation(node);
    return operation.ok() ? InferShapes(context, **operation) : operation.status();
  };
}

template <typename Device>
Kernel<Device>::Kernel(tf::OpKernelConstruction* construction) : OpKernel(construction) {
  absl::StatusOr<std::unique_ptr<Operation>> operation = MakeOperation(construction->def());
  OP_REQUIRES_OK(construction, operation.status());
  operation_ = *std::move(operation);
}

template <typename Device>
void Kernel<Device>::Compute(tf::OpKernelContext* context) {
  OP_REQUIRES_OK(context, RunOn<Device>(context, *operation_));
}

template class Kernel<Cpu>;
#ifdef FLEXOPS_CUDA
template class Kernel<Gpu>;
#endif

}  // namespace flexops
