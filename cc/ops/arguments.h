// An op's inputs and outputs, as its shape rule and its kernel name them.
#ifndef CC_OPS_ARGUMENTS_H_
#define CC_OPS_ARGUMENTS_H_

#include <string_view>

namespace flexops {

struct InputArg {
  // The same input, for error messages that should call it something else.
  InputArg Called(std::string_view other) const { return {index, other}; }

  int index = -1;
  std::string_view name;
};

struct OutputArg {
  int index;
};

}  // namespace flexops

#endif  // CC_OPS_ARGUMENTS_H_
