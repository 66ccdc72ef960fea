// Refuses a call whose outputs and scratch could never fit in memory. TensorFlow's allocator would
// retry for ten seconds, or Linux would promise each array and kill the process that fills them.
#ifndef CC_OPS_MEMORY_BUDGET_H_
#define CC_OPS_MEMORY_BUDGET_H_

#include <cstdint>
#include <optional>
#include <string>

namespace flexops {

// The account of one call.
class MemoryBudget {
 public:
  // In host memory.
  MemoryBudget() = default;
  // In a GPU's, of which TensorFlow may use `gpu_bytes`.
  explicit MemoryBudget(int64_t gpu_bytes) : gpu_bytes_(gpu_bytes) {}

  // `bytes`, or if there cannot be room for that many more, the most for which there can.
  int64_t RoomFor(int64_t bytes) const;

  // Returns whether there can be room for `bytes` more.
  [[nodiscard]] bool Take(int64_t bytes);

  // After a refusal, the end of a sentence: "needs ... bytes, and ...".
  const std::string& refusal() const { return refusal_; }

 private:
  std::optional<int64_t> gpu_bytes_;
  int64_t taken_ = 0;
  std::string refusal_;
};

}  // namespace flexops

#endif  // CC_OPS_MEMORY_BUDGET_H_
