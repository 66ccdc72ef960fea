// Checks an op's input shapes against named dimensions, and derives its output shapes. One rule
// serves graph construction, where sizes may be unknown, and the kernels of every device.
#ifndef CC_OPS_SHAPE_RULE_H_
#define CC_OPS_SHAPE_RULE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cc/kernels/common/status.h"
#include "cc/ops/arguments.h"

namespace flexops {

constexpr int64_t kUnknown = -1;

// No value for an unknown rank.
using Shape = std::optional<std::vector<int64_t>>;

// Names of dimensions. Equal names are equal sizes, and some names mean more:
//   "B?"      a batch axis, which all arguments of one call have or none has
//   "N", "M"  numbers of points, which int32 indices must be able to address
//   "D"       a number of coordinates, at least 1
//   "X+1"     one more than X
//   "2"       in an input, that size
using Dims = std::vector<std::string_view>;

class ShapeRule {
 public:
  // Gives the data of an input in host memory, or null while it is not known.
  using HostData = std::function<const void*(int input)>;

  // An output's shape is unknown until the rule gives it one.
  ShapeRule(std::vector<Shape> inputs, size_t outputs, HostData host_data)
      : inputs_(std::move(inputs)), outputs_(outputs), host_data_(std::move(host_data)) {}

  // After the first failure, these do nothing. They refuse a shape whose sizes other than 0
  // multiply to 2^47 or more, even an empty one, so kernels can multiply an array's sizes freely.
  void Input(InputArg input, const Dims& dims);
  void Output(OutputArg output, const Dims& dims);
  void OutputSizes(OutputArg output, std::vector<int64_t> sizes,
                   std::string_view cause = "the arguments");
  void OutputLike(OutputArg output, InputArg input) { outputs_[output.index] = Sizes(input); }
  void Set(std::string_view dim, int64_t size) { bound_.push_back({dim, size, "the attributes"}); }
  void SetProduct(std::string_view dim, const Dims& factors);
  void Fail(Status status);

  // A dimension's size, or kUnknown. "B?" is 1 where there is no batch axis.
  int64_t operator[](std::string_view dim) const;
  int64_t Rank(InputArg input) const { return Sizes(input) ? Sizes(input)->size() : kUnknown; }
  const Shape& Sizes(InputArg input) const { return inputs_[input.index]; }
  const Shape& Sizes(OutputArg output) const { return outputs_[output.index]; }
  // The values of a host input whose shape has passed Input(), or null.
  template <typename T>
  const T* Values(InputArg input) const {
    return status_.ok() && Sizes(input) ? static_cast<const T*>(host_data_(input.index)) : nullptr;
  }
  std::optional<bool> batched() const { return batched_; }
  std::string ShapeText(InputArg input) const;

  const Status& status() const { return status_; }

 private:
  struct Bound {
    std::string_view dim;
    int64_t size;
    std::string_view argument;
  };

  const Bound* Find(std::string_view dim) const;
  std::string Bind(std::string_view argument, std::string_view dim, int64_t size);

  std::vector<Shape> inputs_, outputs_;
  HostData host_data_;
  std::vector<Bound> bound_;
  std::optional<bool> batched_;
  std::string_view batched_by_;
  Status status_;
};

}  // namespace flexops

#endif  // CC_OPS_SHAPE_RULE_H_
