#include "cc/ops/catalog.h"

namespace flexops {
namespace {

struct State {
  std::vector<CatalogEntry> entries;
  std::vector<void (*)(const CatalogEntry&)> watchers;
};

// Never destroyed: other threads may still run ops while the process exits.
State& TheState() {
  static State* const state = new State;
  return *state;
}

}  // namespace

void AddToCatalog(CatalogEntry entry) {
  for (const auto watcher : TheState().watchers) watcher(entry);
  TheState().entries.push_back(std::move(entry));
}

bool WatchCatalog(void (*watcher)(const CatalogEntry&)) {
  TheState().watchers.push_back(watcher);
  for (const CatalogEntry& entry : TheState().entries) watcher(entry);
  return true;
}

absl::StatusOr<std::unique_ptr<Operation>> MakeOperation(const tf::NodeDef& node) {
  tf::DataType type = tf::DT_INVALID;
  tf::TryGetNodeAttr(node, "T", &type);
  for (const CatalogEntry& entry : TheState().entries) {
    if (node.op() != entry.op) continue;
    for (const CatalogEntry::Kernel& kernel : entry.kernels) {
      if (kernel.type != type && kernel.type != tf::DT_INVALID) continue;
      std::unique_ptr<Operation> operation = kernel.make(node);
      TF_RETURN_IF_ERROR(operation->declaration().status());
      return operation;
    }
  }
  return absl::NotFoundError(absl::StrCat(node.op(), " has no kernel for these types"));
}

}  // namespace flexops
