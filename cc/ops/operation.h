// An op's description with its attributes read and its type chosen, behind one interface that
// TensorFlow's kernels and XLA's custom calls share. A description is
//
//   struct Op {
//     template <typename Source> absl::Status ReadAttributes(Source* source);
//     void Shapes(ShapeRule& rule) const;
//     template <typename T, typename Device> Status Run(const Device&, const Call&) const;
//   };
#ifndef CC_OPS_OPERATION_H_
#define CC_OPS_OPERATION_H_

#include <memory>

#include "cc/kernels/common/cpu.h"
#include "cc/kernels/common/gpu.h"
#include "cc/ops/call.h"
#include "cc/ops/memory_budget.h"
#include "cc/ops/shape_rule.h"
#include "tensorflow/core/framework/node_def_util.h"

namespace flexops {

namespace tf = ::tensorflow;

class Operation {
 public:
  virtual ~Operation() = default;

  virtual absl::Status ReadAttributes(tf::AttrSlice attributes) = 0;
  virtual void Shapes(ShapeRule& rule) const = 0;
  virtual Status Run(const Cpu& cpu, const Call& call) const = 0;
#ifdef FLEXOPS_CUDA
  virtual Status Run(const Gpu& gpu, const Call& call) const = 0;
#endif
};

template <typename Op, typename T>
class TypedOperation final : public Operation {
 public:
  static std::unique_ptr<Operation> Make() { return std::make_unique<TypedOperation>(); }

  absl::Status ReadAttributes(tf::AttrSlice attributes) override {
    Source source = {attributes};
    return op_.ReadAttributes(&source);
  }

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
  struct Source {
    template <typename Value>
    absl::Status GetAttr(const char* name, Value* value) const {
      return tf::GetNodeAttr(attributes, name, value);
    }

    tf::AttrSlice attributes;
  };

  Op op_;
};

inline absl::Status ToAbslStatus(const Status& status) {
  if (status.ok()) return absl::OkStatus();
  return status.code == Status::Code::kInvalidArgument ? absl::InvalidArgumentError(status.message)
                                                       : absl::InternalError(status.message);
}

// Runs the operation, and turns a lack of scratch memory into an error too.
template <typename Device>
absl::Status RunOperation(const Operation& operation, const Device& device, const Call& call,
                          const MemoryBudget& budget) {
  try {
    return ToAbslStatus(operation.Run(device, call));
  } catch (const std::bad_alloc&) {
    if (!budget.refusal().empty()) {
      return absl::ResourceExhaustedError("the op's scratch space " + budget.refusal());
    }
    return absl::ResourceExhaustedError("not enough memory for the op's scratch space");
  }
}

}  // namespace flexops

#endif  // CC_OPS_OPERATION_H_
