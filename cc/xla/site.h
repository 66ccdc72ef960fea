// One op in a compiled program. Its custom call carries the op's node, so the program means the
// same in every process, and XLA can merge equal calls.
#ifndef CC_XLA_SITE_H_
#define CC_XLA_SITE_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cc/ops/operation.h"
#include "tensorflow/core/framework/node_def.pb.h"
#include "tensorflow/core/framework/tensor.h"

namespace flexops {

// The custom call's one attribute.
constexpr char kSiteAttribute[] = "site";

struct Site {
  struct Argument {
    std::string name;
    Signature::Kind kind;
    bool on_host;  // the kernel reads or writes it in host memory
    // For such an input, its value if that is known when XLA compiles.
    std::optional<tf::Tensor> constant;
  };

  static absl::StatusOr<Site> FromNode(const tf::NodeDef& node);

  // The custom call's `backend_config`.
  std::string Encode() const;
  // Takes the value of kSiteAttribute. Each site is decoded once, and kept.
  static absl::StatusOr<const Site*> Decode(std::string_view attribute);

  tf::NodeDef node;  // only the op and its own attributes
  std::unique_ptr<Operation> operation;
  std::vector<Argument> inputs, outputs;
};

}  // namespace flexops

#endif  // CC_XLA_SITE_H_
