#include "cc/ops/catalog.h"

#include <algorithm>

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

bool IsFirstOfItsOp(const CatalogEntry& entry) {
  const auto same_op = [&](const CatalogEntry& other) { return other.op == entry.op; };
  return &*std::find_if(Catalog().begin(), Catalog().end(), same_op) == &entry;
}

}  // namespace

const std::vector<CatalogEntry>& Catalog() { return TheState().entries; }

bool AddToCatalog(const CatalogEntry& entry) {
  TheState().entries.push_back(entry);
  if (!IsFirstOfItsOp(Catalog().back())) return true;
  for (const auto watcher : TheState().watchers) watcher(entry);
  return true;
}

bool WatchCatalog(void (*watcher)(const CatalogEntry&)) {
  TheState().watchers.push_back(watcher);
  for (const CatalogEntry& entry : Catalog()) {
    if (IsFirstOfItsOp(entry)) watcher(entry);
  }
  return true;
}

}  // namespace flexops
