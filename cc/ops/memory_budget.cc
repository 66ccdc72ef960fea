#include "cc/ops/memory_budget.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>

namespace flexops {
namespace {

struct Limit {
  void LowerTo(uint64_t other, const char* other_holder) {
    if (other < bytes) *this = {other, other_holder};
  }

  uint64_t bytes = INT64_MAX;
  const char* holder = "addresses reach";
};

// Containers and job schedulers set these, on the process's own group or on any above it.
void LowerToControlGroups(uint64_t swap, Limit& limit) {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool version1 = line.find(":memory:/") != line.npos;
    if (!version1 && line.rfind("0::/", 0) != 0) continue;
    const std::string root = version1 ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup";
    const char* const file = version1 ? "/memory.limit_in_bytes" : "/memory.max";
    for (std::string group = line.substr(line.find('/'));; group.resize(group.rfind('/'))) {
      if (uint64_t bytes; std::ifstream(root + group + file) >> bytes) {
        limit.LowerTo(bytes + swap, "this control group has");
      }
      if (group.empty()) break;
    }
  }
}

// Not what is free: TensorFlow's pool holds memory that it can hand out again.
Limit TightestLimit() {
  Limit limit;
  uint64_t swap = 0;
  if (struct sysinfo machine; sysinfo(&machine) == 0) {
    swap = machine.totalswap * machine.mem_unit;
    limit.LowerTo(machine.totalram * machine.mem_unit + swap, "this machine has");
  }
  LowerToControlGroups(swap, limit);
  for (auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit cap; getrlimit(resource, &cap) == 0) {
      limit.LowerTo(cap.rlim_cur, "this process is limited to");
    }
  }
  return limit;
}

Limit LimitFor(uint64_t total, std::optional<int64_t> gpu_bytes) {
  if (gpu_bytes) return {static_cast<uint64_t>(*gpu_bytes), "TensorFlow's part of this GPU has"};
  // Less than TensorFlow itself needs, so smaller calls do not pay for asking.
  constexpr uint64_t kAlwaysPlausible = uint64_t{1} << 28;
  return total > kAlwaysPlausible ? TightestLimit() : Limit();
}

}  // namespace

int64_t MemoryBudget::RoomFor(int64_t bytes) const {
  const int64_t limit = LimitFor(static_cast<uint64_t>(taken_) + bytes, gpu_bytes_).bytes;
  return std::clamp<int64_t>(limit - taken_, 0, bytes);
}

bool MemoryBudget::Take(int64_t bytes) {
  const uint64_t total = static_cast<uint64_t>(taken_) + bytes;
  if (const Limit limit = LimitFor(total, gpu_bytes_); total > limit.bytes) {
    refusal_ = "needs " + std::to_string(bytes) + " bytes" +
               (taken_ > 0 ? " beside the call's other " + std::to_string(taken_) : "") + ", and " +
               limit.holder + " " + std::to_string(limit.bytes) + " of memory";
    return false;
  }
  taken_ = total;
  return true;
}

}  // namespace flexops
