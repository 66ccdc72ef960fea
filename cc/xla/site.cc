#include "cc/xla/site.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "cc/ops/catalog.h"
#include "tensorflow/core/framework/kernel_def.pb.h"
#include "tensorflow/core/framework/kernel_def_util.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/tensor.pb.h"
#include "tensorflow/core/lib/strings/proto_serialization.h"

namespace flexops {
namespace {

// The node's attribute that holds a constant input.
std::string ConstantKey(const Site::Argument& input) { return "_constant_" + input.name; }

absl::StatusOr<const CatalogEntry*> FindEntry(const tf::NodeDef& node) {
  for (const CatalogEntry& entry : Catalog()) {
    if (entry.op != node.op()) continue;
    bool match;
    TF_RETURN_IF_ERROR(tf::KernelAttrsMatch(*entry.kernel, node, &match));
    if (match) return &entry;
  }
  return absl::NotFoundError(absl::StrCat(node.op(), " has no kernel for these types"));
}

template <typename Definitions>
std::vector<Site::Argument> Arguments(const Definitions& definitions, const tf::KernelDef& kernel) {
  const auto& on_host = kernel.host_memory_arg();
  std::vector<Site::Argument> arguments;
  for (const auto& definition : definitions) {
    const std::string name(definition.name());
    arguments.push_back({name, std::count(on_host.begin(), on_host.end(), name) > 0, {}});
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
  const absl::StatusOr<const CatalogEntry*> entry = FindEntry(node);
  if (!entry.ok()) return entry.status();
  const tf::OpDef* definition;
  TF_RETURN_IF_ERROR(tf::OpRegistry::Global()->LookUpOpDef(node.op(), &definition));
  Site site;
  site.node.set_op(node.op());
  for (const auto& attribute : definition->attr()) {
    const tf::AttrValue* const value = tf::AttrSlice(node).Find(attribute.name());
    if (value) tf::AddNodeAttr(attribute.name(), *value, &site.node);
  }
  site.operation = (*entry)->make();
  TF_RETURN_IF_ERROR(site.operation->ReadAttributes(site.node));
  site.inputs = Arguments(definition->input_arg(), *(*entry)->kernel);
  site.outputs = Arguments(definition->output_arg(), *(*entry)->kernel);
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
