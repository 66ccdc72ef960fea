// Every op that FLEXOPS_REGISTER_OP has registered. It is written only while the library loads.
#ifndef CC_OPS_CATALOG_H_
#define CC_OPS_CATALOG_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "cc/ops/operation.h"

namespace flexops {

struct CatalogEntry {
  struct Kernel {
    tf::DataType type;  // the attribute T, or DT_INVALID for any
    std::unique_ptr<Operation> (*make)(const tf::AttrSlice& attributes);
  };

  const char* op;
  Signature signature;
  std::vector<Kernel> kernels;
};

void AddToCatalog(CatalogEntry entry);

// Shows `watcher` each entry, whether that was added earlier or comes later: files are initialised
// in no fixed order. Returns true, so that it can initialise a static variable.
bool WatchCatalog(void (*watcher)(const CatalogEntry&));

absl::StatusOr<std::unique_ptr<Operation>> MakeOperation(const tf::NodeDef& node);

}  // namespace flexops

#endif  // CC_OPS_CATALOG_H_
