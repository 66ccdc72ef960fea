#include "cc/xla/site.h"

#include <map>
#include <mutex>

#include "cc/ops/catalog.h"
#include "tensorflow/core/framework/tensor.pb.h"
#include "tensorflow/core/lib/strings/proto_serialization.h"

namespace flexops {
namespace {

// The node's attribute that holds a constant input.
std::string ConstantKey(const Site::Argument& input) { return "_constant_" + input.name; }

std::vector<Site::Argument> Arguments(const std::vector<Signature::Argument>& declared) {
  std::vector<Site::Argument> arguments;
  for (const Signature::Argument& argument : declared) {
    arguments.push_back({argument.name(), argument.kind, argument.on_host(), {}});
  }
  return arguments;
}

// As MLIR writes a string.
std::string Quoted(std::string_view bytes) {
  constexpr char kDigits[] = "0123456789ABCDEF";
  std::string text = "\"";
  for (const unsigned char byte : bytes) {
    if (' ' <= byte && byte <= '~' && byte != '"' && byte != '\\') {
      text += byte;
    } else {
      text += {'\\', kDigits[byte / 16], kDigits[byte % 16]};
    }
  }
  return text + '"';
}

absl::StatusOr<Site> Parse(std::string_view attribute) {
  tf::NodeDef node;
  if (!node.ParseFromString(std::string(attribute))) {
    return absl::InternalError("the custom call holds no node");
  }
  absl::StatusOr<Site> site = Site::FromNode(node);
  if (!site.ok()) return site;
  for (Site::Argument& input : site->inputs) {
    const tf::AttrValue* const value = tf::AttrSlice(node).Find(ConstantKey(input));
    if (value && !input.constant.emplace().FromProto(value->tensor())) {
      return absl::InternalError("the custom call holds no valid " + input.name);
    }
  }
  return site;
}

}  // namespace

absl::StatusOr<Site> Site::FromNode(const tf::NodeDef& node) {
  absl::StatusOr<std::unique_ptr<Operation>> operation = MakeOperation(node);
  if (!operation.ok()) return operation.status();
  Site site;
  site.operation = *std::move(operation);
  const Signature& signature = site.operation->declaration().signature();
  site.node.set_op(node.op());
  for (const std::string& spec : signature.attributes) {
    const tf::AttrValue* const value = tf::AttrSlice(node).Find(NameIn(spec));
    if (value) tf::AddNodeAttr(NameIn(spec), *value, &site.node);
  }
  site.inputs = Arguments(signature.inputs);
  site.outputs = Arguments(signature.outputs);
  return site;
}

std::string Site::Encode() const {
  tf::NodeDef whole = node;
  for (const Argument& input : inputs) {
    if (!input.constant) continue;
    tf::TensorProto value;
    input.constant->AsProtoTensorContent(&value);
    tf::AddNodeAttr(ConstantKey(input), value, &whole);
  }
  std::string bytes;
  tf::SerializeToStringDeterministic(whole, &bytes);
  return absl::StrCat("{", kSiteAttribute, " = ", Quoted(bytes), "}");
}

absl::StatusOr<const Site*> Site::Decode(std::string_view attribute) {
  // No larger than TensorFlow's cache of compiled programs, which also keeps everything.
  static auto* const sites = new std::map<std::string, Site, std::less<>>;
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  if (const auto found = sites->find(attribute); found != sites->end()) return &found->second;
  absl::StatusOr<Site> site = Parse(attribute);
  if (!site.ok()) return site.status();
  return &sites->emplace(attribute, *std::move(site)).first->second;
}

}  // namespace flexops
