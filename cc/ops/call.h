// One call of an op: its buffers and their checked sizes.
#ifndef CC_OPS_CALL_H_
#define CC_OPS_CALL_H_

#include <functional>
#include <string_view>
#include <vector>

#include "cc/kernels/common/types.h"
#include "cc/ops/shape_rule.h"

namespace flexops {

// Allocates the outputs that an op declares with LateOutput, which all have one length.
class LateOutputs {
 public:
  // `length`, or if that could never fit in the device's memory, the most that could.
  virtual int64_t MostThatFit(int64_t length) const = 0;
  // Call this once, before Call::Out. If the outputs do not fit, it throws a std::bad_alloc that
  // ends the op with the error "a result with <length> <items> needs ... bytes".
  virtual void Allocate(int64_t length, std::string_view items) = 0;

 protected:
  ~LateOutputs() = default;
};

struct Call {
  struct Buffer {
    void* data;
    bool is_double;
  };

  template <typename T>
  const T* In(InputArg input) const {
    return static_cast<const T*>(inputs[input.index].data);
  }
  template <typename T>
  T* Out(OutputArg output) const {
    return static_cast<T*>(outputs[output.index].data);
  }
  Positions InPositions(InputArg input) const {
    return {inputs[input.index].data, inputs[input.index].is_double};
  }
  MutablePositions OutPositions(OutputArg output) const {
    return {outputs[output.index].data, outputs[output.index].is_double};
  }
  int64_t operator[](std::string_view dim) const { return rule[dim]; }

  ShapeRule rule;
  std::vector<Buffer> inputs, outputs;
  LateOutputs* late = nullptr;
  // Returns once all work so far is done. It stalls a GPU, so it is only for taking times.
  std::function<Status()> wait_for_device = [] { return Status(); };
};

}  // namespace flexops

#endif  // CC_OPS_CALL_H_
