#include "cc/kernels/common/cpu.h"

#include <sys/mman.h>
#include <xmmintrin.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>

namespace flexops {
namespace {

constexpr unsigned kFlushSubnormalBits = 0x8040;  // MXCSR: flush-to-zero, denormals-are-zero

// Asks for the features that Highway's targets enable, less F16C, AES and CLMUL: every CPU
// with AVX2 has the first, and no kernel uses the others.
SimdLevel BestSimdLevel() {
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  if (!avx2) return SimdLevel::kBaseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  return avx512 ? SimdLevel::kAvx512 : SimdLevel::kAvx2;
}

// Shared, because a busy pool may start a helper after the loop is over.
struct Loop {
  void Work(int worker) {
    int64_t finished = 0;
    for (int64_t task; (task = next++) < tasks; ++finished) (*run)(task, worker);
    const std::lock_guard<std::mutex> lock(mutex);
    done += finished;
    if (done == tasks) all_done.notify_one();
  }

  const std::function<void(int64_t, int)>* run;
  int64_t tasks;
  std::atomic<int64_t> next{0};
  std::atomic<int64_t> done{0};
  std::mutex mutex;
  std::condition_variable all_done;
};

}  // namespace

const char* SimdLevelName(SimdLevel level) {
  constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};
  return kNames[static_cast<int>(level)];
}

Status ChooseSimdLevel(SimdLevel* level) {
  static const SimdLevel best = BestSimdLevel();
  *level = best;
  const char* forced = std::getenv("FLEXOPS_SIMD");
  if (forced == nullptr || *forced == '\0') return {};
  for (SimdLevel known : {SimdLevel::kBaseline, SimdLevel::kAvx2, SimdLevel::kAvx512}) {
    if (std::strcmp(forced, SimdLevelName(known)) != 0) continue;
    if (known > best) {
      return InvalidArgument("FLEXOPS_SIMD is ", forced, ", but this CPU supports only up to ",
                             SimdLevelName(best));
    }
    *level = known;
    return {};
  }
  return InvalidArgument("FLEXOPS_SIMD must be avx512, avx2 or baseline, got '", forced, "'");
}

void AdviseHugePages(void* data, int64_t bytes) {
  constexpr int64_t kPage = 4096, kWorthwhileBytes = 4 << 20;
  if (bytes < kWorthwhileBytes) return;
  const int64_t skipped = -reinterpret_cast<uintptr_t>(data) % kPage;
  // Only advice: where it is refused, the pages stay small.
  madvise(static_cast<char*>(data) + skipped, (bytes - skipped) / kPage * kPage, MADV_HUGEPAGE);
}

ScopedFlushSubnormals::ScopedFlushSubnormals(bool flush) : saved_(_mm_getcsr()) {
  _mm_setcsr(flush ? saved_ | kFlushSubnormalBits : saved_ & ~kFlushSubnormalBits);
}

ScopedFlushSubnormals::~ScopedFlushSubnormals() { _mm_setcsr(saved_); }

void Cpu::ParallelFor(int64_t tasks, const std::function<void(int64_t, int)>& run) const {
  const int workers = std::min<int64_t>(workers_, tasks);
  if (workers <= 1) {
    for (int64_t task = 0; task < tasks; ++task) run(task, 0);
    return;
  }
  const auto loop = std::make_shared<Loop>();
  loop->run = &run;
  loop->tasks = tasks;
  const bool flush = _mm_getcsr() & kFlushSubnormalBits;
  for (int worker = 1; worker < workers; ++worker) {
    schedule_([loop, worker, flush] {
      const ScopedFlushSubnormals mode(flush);
      loop->Work(worker);
    });
  }
  loop->Work(0);
  // The last tasks usually end sooner than a sleeping thread would wake.
  constexpr int kSpins = 4000;
  for (int spin = 0; spin < kSpins && loop->done != tasks; ++spin) _mm_pause();
  std::unique_lock<std::mutex> lock(loop->mutex);
  loop->all_done.wait(lock, [&] { return loop->done == tasks; });
}

}  // namespace flexops
