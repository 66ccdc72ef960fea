#include "cc/ops/adapter.h"

#include <deque>

#include "absl/strings/cord.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"
#include "xla/stream_executor/stream.h"

namespace flexops {
namespace {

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

Call NewCall(tf::OpKernelContext* context) {
  const auto host_data = [context](int input) { return context->input(input).data(); };
  return {ShapeRule(InputShapes(context), host_data), {}, {}};
}

absl::Status AllocateOutputs(tf::OpKernelContext* context, bool on_host, MemoryBudget& budget,
                             Call& call) {
  for (int i = 0; i < context->num_outputs(); ++i) {
    const std::vector<int64_t>& sizes = *call.rule.outputs()[i];
    const int64_t width = tf::DataTypeSize(context->expected_output_dtype(i));
    TF_RETURN_IF_ERROR(CheckOutputBytes(sizes, width, on_host, budget));
  }
  for (int i = 0; i < context->num_outputs(); ++i) {
    tf::TensorShape shape;
    TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(*call.rule.outputs()[i], &shape));
    tf::Tensor* output;
    TF_RETURN_IF_ERROR(context->allocate_output(i, shape, &output));
    if (on_host) AdviseHugePages(output->data(), output->TotalBytes());
    call.outputs.push_back(BufferOf(*output));
  }
  return absl::OkStatus();
}

absl::Status CheckAndAllocate(tf::OpKernelContext* context, bool on_host,
                              const Operation& operation, MemoryBudget& budget, Call& call) {
  operation.Shapes(call.rule);
  if (!call.rule.status().ok()) {
    absl::Status error = absl::InvalidArgumentError(call.rule.status().message);
    error.SetPayload(kShapeErrorPayload, absl::Cord(call.rule.status().message));
    return error;
  }
  for (int i = 0; i < context->num_inputs(); ++i) {
    call.inputs.push_back(BufferOf(context->input(i)));
  }
  return AllocateOutputs(context, on_host, budget, call);
}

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

absl::Status InferShapes(tf::shape_inference::InferenceContext* context, const ShapesFn& shapes) {
  std::vector<Shape> inputs(context->num_inputs());
  for (int i = 0; i < context->num_inputs(); ++i) {
    if (!context->RankKnown(context->input(i))) continue;
    inputs[i].emplace();
    for (int axis = 0; axis < context->Rank(context->input(i)); ++axis) {
      inputs[i]->push_back(context->Value(context->Dim(context->input(i), axis)));
    }
  }
  ShapeRule rule(std::move(inputs), [context](int input) {
    const tf::Tensor* const constant = context->input_tensor(input);
    // The rule has checked the inferred shape, which may be vaguer than the constant's, or wrong.
    const int64_t size = context->Value(context->NumElements(context->input(input)));
    return constant && constant->NumElements() == size ? constant->data() : nullptr;
  });
  shapes(rule);
  if (!rule.status().ok()) return absl::InvalidArgumentError(rule.status().message);
  for (int i = 0; i < context->num_outputs(); ++i) {
    const Shape& shape = rule.outputs()[i];
    std::vector<tf::shape_inference::DimensionHandle> dims;
    for (int64_t size : shape.value_or(std::vector<int64_t>())) {
      dims.push_back(context->MakeDim(size));
    }
    context->set_output(i, shape ? context->MakeShape(dims) : context->UnknownShape());
  }
  return absl::OkStatus();
}

absl::Status RunOnCpu(tf::OpKernelContext* context, const Operation& operation) {
  const auto* threads = context->device()->tensorflow_cpu_worker_threads();
  const int workers = std::min(threads->num_threads, tf::GetPerThreadMaxParallelism());
  const auto schedule = [threads](std::function<void()> work) {
    threads->workers->Schedule(std::move(work));
  };
  Call call = NewCall(context);
  MemoryBudget budget;
  TF_RETURN_IF_ERROR(CheckAndAllocate(context, true, operation, budget, call));
  TempTensors workspace(context, true, budget);
  return RunOperation(operation, Cpu(workspace, workers, schedule), call, budget);
}

#ifdef FLEXOPS_CUDA
absl::Status RunOnGpu(tf::OpKernelContext* context, const Operation& operation) {
  const tf::DeviceContext* const device = context->op_device_context();
  if (device == nullptr || device->stream() == nullptr) {
    return absl::InternalError("TensorFlow gave the op no GPU stream");
  }
  Call call = NewCall(context);
  MemoryBudget budget;
  TF_RETURN_IF_ERROR(CheckAndAllocate(context, false, operation, budget, call));
  call.wait_for_device = [device]() -> Status {
    const absl::Status status = device->stream()->BlockHostUntilDone();
    return status.ok() ? Status() : Status{Status::Code::kDeviceError, status.ToString()};
  };
  TempTensors workspace(context, false, budget);
  return RunOperation(
      operation, Gpu{workspace, device->stream()->platform_specific_handle().stream}, call, budget);
}
#endif

}  // namespace flexops
