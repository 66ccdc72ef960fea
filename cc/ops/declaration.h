// Each op is declared once, as a struct whose members are its inputs, outputs and attributes:
//
//   struct ScaleOp : Declaration {
//     using Declaration::Declaration;
//     const InputArg points = Input("points: T");
//     const OutputArg scaled = Output("scaled: T");
//     const int64_t factor = Attr<int64_t>("factor: int = 1");
//     const PositionTypes types{*this};
//
//     void Shapes(ShapeRule& rule) const;
//     template <typename T, typename Device> Status Run(const Device&, const Call&) const;
//   };
//   FLEXOPS_REGISTER_OP("Flexops>Scale", ScaleOp);
//
// The strings are those of REGISTER_OP, and the members' order is the op's. The struct is built
// once with no node, to learn its signature, and then for each node, whose attributes it holds.
#ifndef CC_OPS_DECLARATION_H_
#define CC_OPS_DECLARATION_H_

#include <string>
#include <string_view>
#include <vector>

#include "cc/ops/arguments.h"
#include "tensorflow/core/framework/node_def_util.h"

namespace flexops {

namespace tf = ::tensorflow;

// The "name" of "name: type".
inline std::string_view NameIn(std::string_view spec) { return spec.substr(0, spec.find(':')); }

struct Signature {
  enum class Kind { kPlain, kHost, kSize, kLate };

  struct Argument {
    std::string name() const { return std::string(NameIn(spec)); }
    bool on_host() const { return kind == Kind::kHost || kind == Kind::kSize; }

    const char* spec;
    Kind kind;
  };

  std::vector<Argument> inputs, outputs;
  std::vector<std::string> attributes;
};

class Declaration {
 public:
  // With null `attributes`, every attribute's value is zero.
  explicit Declaration(const tf::AttrSlice* attributes) : attributes_(attributes) {}

  InputArg Input(const char* spec) { return AddInput(spec, Kind::kPlain); }
  // For a template that declares two ops, of which only one has this input.
  InputArg InputIf(bool present, const char* spec) { return present ? Input(spec) : InputArg(); }
  // In host memory on every device.
  InputArg HostInput(const char* spec) { return AddInput(spec, Kind::kHost); }
  // A host input whose value decides an output's shape, so XLA compiles once for each value.
  InputArg SizeInput(const char* spec) { return AddInput(spec, Kind::kSize); }

  OutputArg Output(const char* spec) { return AddOutput(spec, Kind::kPlain); }
  OutputArg HostOutput(const char* spec) { return AddOutput(spec, Kind::kHost); }
  // A vector whose length only Run finds out, and passes to Call::late. XLA refuses such an op.
  OutputArg LateOutput(const char* spec) { return AddOutput(spec, Kind::kLate); }

  template <typename Value>
  Value Attr(std::string spec) {
    Value value = {};
    if (attributes_) status_.Update(tf::GetNodeAttr(*attributes_, NameIn(spec), &value));
    signature_.attributes.push_back(std::move(spec));
    return value;
  }

  // For "name: {'a', 'b'} = 'a'", with the choices in the enum's order.
  template <typename Enum>
  Enum Choice(const char* spec) {
    return static_cast<Enum>(ChoiceIndex(spec));
  }

  const Signature& signature() const { return signature_; }
  // Whether the attributes could be read.
  const absl::Status& status() const { return status_; }

 private:
  using Kind = Signature::Kind;

  InputArg AddInput(const char* spec, Kind kind);
  OutputArg AddOutput(const char* spec, Kind kind);
  int ChoiceIndex(const char* spec);

  const tf::AttrSlice* attributes_;  // valid only during construction
  Signature signature_;
  absl::Status status_;
};

}  // namespace flexops

#endif  // CC_OPS_DECLARATION_H_
