#include "cc/ops/declaration.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cc/ops/kernel_types.h"

namespace flexops {

InputArg Declaration::AddInput(const char* spec, Kind kind) {
  signature_.inputs.push_back({spec, kind});
  return {static_cast<int>(signature_.inputs.size()) - 1, NameIn(spec)};
}

OutputArg Declaration::AddOutput(const char* spec, Kind kind) {
  signature_.outputs.push_back({spec, kind});
  return {static_cast<int>(signature_.outputs.size()) - 1};
}

int Declaration::ChoiceIndex(const char* spec) {
  const std::string chosen = Attr<std::string>(spec);
  if (!attributes_) return 0;
  std::string_view list = spec;
  list = list.substr(0, list.find('}')).substr(list.find('{') + 1);
  const std::vector<std::string_view> choices =
      absl::StrSplit(list, absl::ByAnyChar("', "), absl::SkipEmpty());
  const auto found = std::find(choices.begin(), choices.end(), chosen);
  if (found != choices.end()) return found - choices.begin();
  status_.Update(absl::InvalidArgumentError(absl::StrCat(
      NameIn(spec), " must be one of ", absl::StrJoin(choices, ", "), ", got ", chosen)));
  return 0;
}

std::string TypesSpec(std::initializer_list<tf::DataType> types) {
  std::vector<std::string> names;
  for (tf::DataType type : types) names.push_back(tf::DataTypeString(type));
  return absl::StrCat("T: {", absl::StrJoin(names, ", "), "}");
}

}  // namespace flexops
