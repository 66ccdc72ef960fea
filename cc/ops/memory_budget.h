// Refuses a call whose outputs and scratch could never fit in memory. TensorFlow's allocator would
// retry for ten seconds, or Linux would promise each array and kill the process that fills them.
#ifndef CC_OPS_MEMORY_BUDGET_H_
#define CC_OPS_MEMORY_BUDGET_H_

#include <cstdint>
#include <string>

namespace flexops {

// The account of one call in host memory.
class MemoryBudget {
 public:
  // Returns whether there can be room for `bytes` more.
  [[nodiscard]] bool Take(int64_t bytes);

  // After a refusal, the end of a sentence: "needs ... bytes, and ...".
  const std::string& refusal() const { return refusal_; }

 private:
  int64_t taken_ = 0;
  std::string refusal_;
};

}  // namespace flexops

#endif  // CC_OPS_MEMORY_BUDGET_H_
