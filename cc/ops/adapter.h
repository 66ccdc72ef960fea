// Runs an op's shape rule and its operation for TensorFlow.
#ifndef CC_OPS_ADAPTER_H_
#define CC_OPS_ADAPTER_H_

#include "cc/ops/operation.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace flexops {

// For an op in the catalog.
tf::OpShapeInferenceFn ShapeFunction(const char* op, const Signature& signature);

// Refuses an output of values `width` bytes wide that no allocator could provide.
absl::Status CheckOutputBytes(const std::vector<int64_t>& sizes, int64_t width, bool on_host,
                              MemoryBudget& budget);

// Checks the shapes, allocates the outputs and runs, for any op in the catalog.
template <typename Device>
class Kernel final : public tf::OpKernel {
 public:
  explicit Kernel(tf::OpKernelConstruction* construction);

  void Compute(tf::OpKernelContext* context) override;

 private:
  std::unique_ptr<Operation> operation_;
};

}  // namespace flexops

#endif  // CC_OPS_ADAPTER_H_
