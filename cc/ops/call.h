// One call of an op: its buffers and their checked sizes.
#ifndef CC_OPS_CALL_H_
#define CC_OPS_CALL_H_

#include <functional>
#include <string_view>
#include <vector>

#include "cc/kernels/common/types.h"
#include "cc/ops/shape_rule.h"

namespace flexops {

struct Call {
  struct Buffer {
    void* data;
    bool is_double;
  };

  template <typename T>
  const T* In(int input) const {
    return static_cast<const T*>(inputs[input].data);
  }
  template <typename T>
  T* Out(int output) const {
    return static_cast<T*>(outputs[output].data);
  }
  Positions InPositions(int input) const { return {inputs[input].data, inputs[input].is_double}; }
  MutablePositions OutPositions(int output) const {
    return {outputs[output].data, outputs[output].is_double};
  }
  int64_t operator[](std::string_view dim) const { return rule[dim]; }

  ShapeRule rule;
  std::vector<Buffer> inputs, outputs;
  // Returns once all work so far is done. It stalls a GPU, so it is only for taking times.
  std::function<Status()> wait_for_device = [] { return Status(); };
};

}  // namespace flexops

#endif  // CC_OPS_CALL_H_
