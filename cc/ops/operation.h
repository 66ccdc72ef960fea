// A declared op with its attributes read and its type chosen, behind one interface that
// TensorFlow's kernels and XLA's custom calls share.
#ifndef CC_OPS_OPERATION_H_
#define CC_OPS_OPERATION_H_

#include <memory>

#include "cc/kernels/common/cpu.h"
#include "cc/kernels/common/gpu.h"
#include "cc/ops/call.h"
#include "cc/ops/declaration.h"
#include "cc/ops/memory_budget.h"
#include "cc/ops/shape_rule.h"

namespace flexops {

class Operation {
 public:
  virtual ~Operation() = default;

  virtual const Declaration& declaration() const = 0;
  virtual void Shapes(ShapeRule& rule) const = 0;
  virtual Status Run(const Cpu& cpu, const Call& call) const = 0;
#ifdef FLEXOPS_CUDA
  virtual Status Run(const Gpu& gpu, const Call& call) const = 0;
#endif
};

template <typename Op, typename T>
class TypedOperation final : public Operation {
 public:
  static std::unique_ptr<Operation> Make(const tf::AttrSlice& attributes) {
    return std::unique_ptr<Operation>(new TypedOperation(attributes));
  }

  const Declaration& declaration() const override { return op_; }

  void Shapes(ShapeRule& rule) const override { op_.Shapes(rule); }

  Status Run(const Cpu& cpu, const Call& call) const override {
    // As on TensorFlow's own threads, whichever thread this is.
    const ScopedFlushSubnormals flush(true);
    return DispatchSimd(cpu, [&](const auto& level) { return op_.template Run<T>(level, call); });
  }

#ifdef FLEXOPS_CUDA
  Status Run(const Gpu& gpu, const Call& call) const override {
    return op_.template Run<T>(gpu, call);
  }
#endif

 private:
  explicit TypedOperation(const tf::AttrSlice& attributes) : op_(&attributes) {}

  Op op_;
};

inline absl::Status ToAbslStatus(const Status& status) {
  if (status.ok()) return absl::OkStatus();
  return status.code == Status::Code::kInvalidArgument ? absl::InvalidArgumentError(status.message)
                                                       : absl::InternalError(status.message);
}

// What LateOutputs::Allocate throws.
struct OutputRefused : std::bad_alloc {
  explicit OutputRefused(absl::Status status) : status(std::move(status)) {}

  absl::Status status;
};

// Runs the operation, and turns a lack of memory into an error too.
template <typename Device>
absl::Status RunOperation(const Operation& operation, const Device& device, const Call& call,
                          const MemoryBudget& budget) {
  try {
    return ToAbslStatus(operation.Run(device, call));
  } catch (const OutputRefused& refusal) {
    return refusal.status;
  } catch (const std::bad_alloc&) {
    if (!budget.refusal().empty()) {
      return absl::ResourceExhaustedError("the op's scratch space " + budget.refusal());
    }
    return absl::ResourceExhaustedError("not enough memory for the op's scratch space");
  }
}

}  // namespace flexops

#endif  // CC_OPS_OPERATION_H_
