// The CPU as a kernel sees it: threads, scratch memory and an instruction set.
#ifndef CC_KERNELS_COMMON_CPU_H_
#define CC_KERNELS_COMMON_CPU_H_

#include <algorithm>
#include <cstdint>
#include <functional>

#include "cc/kernels/common/status.h"
#include "cc/kernels/common/types.h"
#include "cc/kernels/common/workspace.h"

namespace flexops {

enum class SimdLevel { kBaseline, kAvx2, kAvx512 };

const char* SimdLevelName(SimdLevel level);

// The level that FLEXOPS_SIMD names, or else the best that this CPU has.
Status ChooseSimdLevel(SimdLevel* level);

// Asks Linux for huge pages behind a large new array, as NumPy does. Faulting in 4 KiB
// pages can take longer than the kernel that fills them.
void AdviseHugePages(void* data, int64_t bytes);

// Sets whether this thread flushes subnormal numbers to zero, until the scope ends.
class ScopedFlushSubnormals {
 public:
  explicit ScopedFlushSubnormals(bool flush);
  ~ScopedFlushSubnormals();

 private:
  unsigned saved_;
};

// One array for each worker, on cache lines of its own.
template <typename T>
struct PerWorker {
  T* operator[](int worker) const { return data + worker * stride; }

  T* data;
  int64_t stride;
};

class Cpu {
 public:
  using Schedule = std::function<void(std::function<void()>)>;

  // `schedule` hands a closure to a thread pool. The calling thread is one of the workers.
  Cpu(Workspace& workspace, int workers, Schedule schedule)
      : workspace_(workspace), workers_(std::max(workers, 1)), schedule_(std::move(schedule)) {}

  int workers() const { return workers_; }

  template <typename T>
  T* Allocate(int64_t rows, int64_t columns = 1) const {
    return workspace_.Allocate<T>(rows, columns);
  }

  // For a ParallelFor of at most `tasks` tasks.
  template <typename T>
  PerWorker<T> AllocatePerWorker(int64_t tasks, int64_t count) const {
    const int64_t stride = RoundUp(count, 64);
    return {Allocate<T>(std::min<int64_t>(workers_, tasks), stride), stride};
  }

  // Runs every task once, under the caller's floating-point mode. Which worker gets a task
  // varies, so a result must not depend on it. Tasks must not throw.
  void ParallelFor(int64_t tasks, const std::function<void(int64_t task, int worker)>& run) const;

  // The same over [0, count), cut into pieces of `grain`.
  void ParallelRanges(
      int64_t count, int64_t grain,
      const std::function<void(int64_t begin, int64_t end, int worker)>& run) const {
    ParallelFor(CeilDiv(count, grain), [&](int64_t task, int worker) {
      run(task * grain, std::min(count, (task + 1) * grain), worker);
    });
  }

 private:
  Workspace& workspace_;
  int workers_;
  Schedule schedule_;
};

// Each instruction set is a device of its own, with its own build of every functor.
template <SimdLevel kLevel>
struct CpuDevice : Cpu {
  explicit CpuDevice(const Cpu& cpu) : Cpu(cpu) {}
};

// Calls `run` with the CpuDevice of the chosen level.
template <typename Run>
Status DispatchSimd(const Cpu& cpu, Run&& run) {
  SimdLevel level;
  FLEXOPS_RETURN_IF_ERROR(ChooseSimdLevel(&level));
  if (level == SimdLevel::kAvx512) return run(CpuDevice<SimdLevel::kAvx512>(cpu));
  if (level == SimdLevel::kAvx2) return run(CpuDevice<SimdLevel::kAvx2>(cpu));
  return run(CpuDevice<SimdLevel::kBaseline>(cpu));
}

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_CPU_H_
