// Serves the custom calls of lowering.cc: runs a site's operation on XLA's buffers.
#include <deque>

#include "cc/ops/catalog.h"
#include "cc/xla/site.h"
#include "cc/xla/transfer.h"
#include "xla/ffi/api/ffi.h"

namespace xla::ffi {
// Older headers do not declare this, and tensorflow-cpu lacks the public XLA_FFI_GetApi.
const XLA_FFI_Api* GetXlaFfiApi();
}  // namespace xla::ffi

namespace flexops {
namespace {

namespace ffi = ::xla::ffi;

// XLA's CPU runtime has no allocator, so this uses the one that TensorFlow's kernels have.
class HostWorkspace final : public Workspace {
 public:
  MemoryBudget budget;

 private:
  void* AllocateBytes(int64_t bytes) override {
    if (!budget.Take(bytes)) throw std::bad_alloc();
    const tf::Tensor& tensor = tensors_.emplace_back(tf::DT_UINT8, tf::TensorShape({bytes}));
    if (!tensor.IsInitialized()) throw std::bad_alloc();
    AdviseHugePages(tensor.data(), bytes);
    return tensor.data();
  }

  std::deque<tf::Tensor> tensors_;
};

// One execution of a site.
struct Frame {
  const Site& site;
  std::vector<ffi::AnyBuffer> inputs, outputs;
};

Call::Buffer BufferOf(const ffi::AnyBuffer& buffer) {
  return {buffer.untyped_data(), buffer.element_type() == ffi::DataType::F64};
}

// Its rule is yet to be applied, and reads the buffers that `call` has by then.
void FillCall(const Frame& frame, Call& call) {
  std::vector<Shape> shapes;
  for (size_t i = 0; i < frame.inputs.size(); ++i) {
    const auto sizes = frame.inputs[i].dimensions();
    shapes.emplace_back(std::in_place, sizes.begin(), sizes.end());
    call.inputs.push_back(BufferOf(frame.inputs[i]));
    if (const auto& constant = frame.site.inputs[i].constant)
      call.inputs[i].data = constant->data();
  }
  for (const ffi::AnyBuffer& output : frame.outputs) call.outputs.push_back(BufferOf(output));
  call.rule = ShapeRule(std::move(shapes), frame.outputs.size(),
                        [&call](int input) { return call.inputs[input].data; });
}

// The rule runs again: it names the dimensions, and checks values that were not constant.
template <typename Device>
absl::Status CheckAndRun(const Frame& frame, const Device& device, Call& call,
                         const MemoryBudget& budget) {
  frame.site.operation->Shapes(call.rule);
  if (!call.rule.status().ok()) return absl::InvalidArgumentError(call.rule.status().message);
  return RunOperation(*frame.site.operation, device, call, budget);
}

template <typename Run>
ffi::Error Serve(std::string_view attribute, ffi::RemainingArgs arguments,
                 ffi::RemainingRets results, Run run) {
  const absl::StatusOr<const Site*> site = Site::Decode(attribute);
  if (!site.ok()) return ffi::Error::Internal(std::string(site.status().message()));
  Frame frame = {**site, {}, {}};
  for (size_t i = 0; i < arguments.size(); ++i) {
    frame.inputs.push_back(*arguments.get<ffi::AnyBuffer>(i));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    frame.outputs.push_back(**results.get<ffi::AnyBuffer>(i));
  }
  Call call{ShapeRule({}, 0, nullptr), {}, {}};
  FillCall(frame, call);
  const absl::Status status = run(frame, call);
  if (status.ok()) return ffi::Error::Success();
  // XLA does not say which op failed. Its codes are Abseil's.
  return ffi::Error(static_cast<ffi::ErrorCode>(status.code()),
                    absl::StrCat(frame.site.node.op(), ": ", status.message()));
}

auto Binding() {
  return ffi::Ffi::Bind().Attr<std::string_view>(kSiteAttribute).RemainingArgs().RemainingRets();
}

ffi::Error ServeOnCpu(std::string_view attribute, ffi::RemainingArgs arguments,
                      ffi::RemainingRets results, ffi::ThreadPool pool) {
  return Serve(attribute, arguments, results, [&](const Frame& frame, Call& call) {
    HostWorkspace workspace;
    for (const ffi::AnyBuffer& output : frame.outputs) {
      if (!workspace.budget.Take(output.size_bytes())) {
        return absl::ResourceExhaustedError("an output " + workspace.budget.refusal());
      }
      AdviseHugePages(output.untyped_data(), output.size_bytes());
    }
    // Blocking here cannot starve the pool: a loop never waits for a helper that has not started.
    const auto schedule = [&pool](std::function<void()> work) { pool.Schedule(std::move(work)); };
    return CheckAndRun(frame, Cpu(workspace, pool.num_threads(), schedule), call, workspace.budget);
  });
}

XLA_FFI_DEFINE_HANDLER(kCpuHandler, ServeOnCpu, Binding().Ctx<ffi::ThreadPool>());

#ifdef FLEXOPS_CUDA

// Freed when the handler returns. The memory's next user is on the same stream.
class DeviceWorkspace final : public Workspace {
 public:
  explicit DeviceWorkspace(ffi::ScratchAllocator& allocator) : allocator_(allocator) {}

 private:
  void* AllocateBytes(int64_t bytes) override {
    constexpr size_t kAlignment = 64;  // more than XLA can be asked for
    size_t space = bytes + kAlignment;
    void* data = allocator_.Allocate(space).value_or(nullptr);
    if (data == nullptr) throw std::bad_alloc();
    return std::align(kAlignment, bytes, data, space);
  }

  ffi::ScratchAllocator& allocator_;
};

// XLA keeps every array on the device, so a kernel's HostMemory arguments go through copies here.
class HostCopies {
 public:
  HostCopies(const Frame& frame, const Gpu& gpu) : frame_(frame), gpu_(gpu) {}

  // Waits for the device only if one of these inputs is neither constant nor empty.
  Status Substitute(Call& call) {
    for (size_t i = 0; i < frame_.inputs.size(); ++i) {
      const Site::Argument& input = frame_.site.inputs[i];
      const size_t bytes = frame_.inputs[i].size_bytes();
      if (!input.on_host || input.constant || bytes == 0) continue;
      call.inputs[i].data = Allocate(bytes);
      FLEXOPS_RETURN_IF_ERROR(
          CopyToHost(gpu_, call.inputs[i].data, frame_.inputs[i].untyped_data(), bytes));
    }
    if (!copies_.empty()) FLEXOPS_RETURN_IF_ERROR(WaitForStream(gpu_));
    for (size_t i = 0; i < frame_.outputs.size(); ++i) {
      if (!frame_.site.outputs[i].on_host) continue;
      call.outputs[i].data = Allocate(frame_.outputs[i].size_bytes());
    }
    return {};
  }

  Status UploadOutputs(const Call& call) const {
    for (size_t i = 0; i < frame_.outputs.size(); ++i) {
      const ffi::AnyBuffer& output = frame_.outputs[i];
      if (!frame_.site.outputs[i].on_host || output.size_bytes() == 0) continue;
      FLEXOPS_RETURN_IF_ERROR(
          CopyToDevice(gpu_, output.untyped_data(), call.outputs[i].data, output.size_bytes()));
    }
    return {};
  }

 private:
  void* Allocate(size_t bytes) { return copies_.emplace_back(bytes).data(); }

  const Frame& frame_;
  const Gpu& gpu_;
  std::deque<std::vector<char>> copies_;
};

ffi::Error ServeOnGpu(std::string_view attribute, ffi::RemainingArgs arguments,
                      ffi::RemainingRets results, void* stream, ffi::ScratchAllocator allocator) {
  return Serve(attribute, arguments, results, [&](const Frame& frame, Call& call) {
    DeviceWorkspace workspace(allocator);
    const Gpu gpu = {workspace, stream};
    call.wait_for_device = [&gpu] { return WaitForStream(gpu); };
    HostCopies copies(frame, gpu);
    TF_RETURN_IF_ERROR(ToAbslStatus(copies.Substitute(call)));
    TF_RETURN_IF_ERROR(CheckAndRun(frame, gpu, call, MemoryBudget()));
    return ToAbslStatus(copies.UploadOutputs(call));
  });
}

// Not declared fit for CUDA graphs, which could replay neither the waits nor the scratch memory.
XLA_FFI_DEFINE_HANDLER(kGpuHandler, ServeOnGpu,
                       Binding().Ctx<ffi::PlatformStream<void*>>().Ctx<ffi::ScratchAllocator>());

#endif  // FLEXOPS_CUDA

// If this fails, XLA reports the missing handler when it compiles the op.
void RegisterHandler(const std::string& op, const char* platform, XLA_FFI_Handler* handler) {
  const XLA_FFI_Api* const api = ffi::GetXlaFfiApi();
  if (XLA_FFI_Error* const error = ffi::Ffi::RegisterStaticHandler(api, op, platform, handler)) {
    LOG(ERROR) << "XLA refused " << op << ": " << ffi::internal::GetErrorMessage(api, error);
    ffi::internal::DestroyError(api, error);
  }
}

// Under each op's own name, which then shows in HLO and in profiles.
void Register(const CatalogEntry& entry) {
  RegisterHandler(entry.op, "Host", kCpuHandler);
#ifdef FLEXOPS_CUDA
  RegisterHandler(entry.op, "CUDA", kGpuHandler);
#endif
}

[[maybe_unused]] const bool watching = WatchCatalog(Register);

}  // namespace
}  // namespace flexops
