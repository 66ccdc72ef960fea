// Every op and type that the FLEXOPS_REGISTER_* macros have registered, for cc/xla to serve.
// It is written only while the library loads.
#ifndef CC_OPS_CATALOG_H_
#define CC_OPS_CATALOG_H_

#include <memory>
#include <string>
#include <vector>

namespace tensorflow {
class KernelDef;
}

namespace flexops {

class Operation;

struct CatalogEntry {
  std::string op;
  const tensorflow::KernelDef* kernel;  // with the types and HostMemory arguments
  std::unique_ptr<Operation> (*make)();
};

const std::vector<CatalogEntry>& Catalog();

// These return true, so that they can initialise a static variable.
bool AddToCatalog(const CatalogEntry& entry);
// Shows `watcher` the first entry of each op, whether that was added earlier or comes later: files
// are initialised in no fixed order.
bool WatchCatalog(void (*watcher)(const CatalogEntry&));

}  // namespace flexops

#endif  // CC_OPS_CATALOG_H_
