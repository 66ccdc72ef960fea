#include "tests/gpu/emulator/emulator.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "tests/gpu/emulator/fiber.h"

// What every card from sm_75 on allows without opting in.
constexpr int64_t kMaxBlocks = INT32_MAX, kMaxThreads = 1024;
constexpr size_t kMaxSharedBytes = 48 << 10, kMaxArgumentBytes = 4096;

namespace flexops {
alignas(16) unsigned char shared_memory[2 * kMaxSharedBytes];  // the rest is poisoned
}  // namespace flexops

namespace emulator {
namespace {

constexpr int kWarp = 32;

enum class Waiting { kNo, kForBlock, kForWarp, kFinished };

struct Thread {
  Fiber fiber;
  Waiting waiting;
  uint64_t offered;
};

std::deque<Thread> threads;  // reused by every block
uint64_t exchanged[kWarp];
const std::function<void()>* running_kernel;
std::mt19937 order_generator;

void Wait(Waiting reason) {
  threads[threadIdx.x].waiting = reason;
  Fiber::Yield();
}

void RunKernels() {
  for (;;) {
    (*running_kernel)();
    Wait(Waiting::kFinished);
  }
}

// Rising, falling or shuffled.
std::vector<int> SomeOrder(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  const int kind = order_generator() % 3;
  if (kind == 1) std::reverse(order.begin(), order.end());
  if (kind == 2) std::shuffle(order.begin(), order.end(), order_generator);
  return order;
}

// Runs one warp as far as it can go alone, which takes it furthest from the others.
Waiting RunWarp(int first, const std::vector<int>& lanes) {
  for (;;) {
    for (int lane : lanes) {
      threadIdx.x = first + lane;
      threads[first + lane].fiber.Resume();
    }
    const Waiting waiting = threads[first].waiting;
    for (int lane = 0; lane < kWarp; ++lane) {
      if (threads[first + lane].waiting != waiting)
        Fail("a warp's lanes wait for different things");
      exchanged[lane] = threads[first + lane].offered;
    }
    if (waiting != Waiting::kForWarp) return waiting;
    ++counters.exchanges;
  }
}

void RunBlock(const Launch& launch) {
  // Alternately NaN or -1, and a huge positive number.
  std::memset(flexops::shared_memory, order_generator() % 2 ? 0xff : 0x7b, launch.shared_bytes);
  const int warps = launch.threads / kWarp;
  for (int finished = 0; finished < warps;) {
    for (int warp : SomeOrder(warps)) {
      finished += RunWarp(warp * kWarp, SomeOrder(kWarp)) == Waiting::kFinished;
    }
    if (finished != 0 && finished != warps) Fail("some warps ended while others wait at a barrier");
    counters.barriers += finished == 0;
  }
}

}  // namespace

bool Run(const Launch& launch, const std::function<void()>& kernel) {
  if (launch.blocks < 1 || launch.blocks > kMaxBlocks || launch.threads < 1 ||
      launch.threads > kMaxThreads || launch.shared_bytes > kMaxSharedBytes ||
      launch.argument_bytes > kMaxArgumentBytes) {
    return false;
  }
  if (launch.threads % kWarp != 0) Fail("blocks must be whole warps");
  ++counters.launches;
  while (static_cast<int64_t>(threads.size()) < launch.threads) {
    threads.push_back({Fiber(RunKernels), Waiting::kNo, 0});
  }
  __asan_poison_memory_region(flexops::shared_memory, sizeof(flexops::shared_memory));
  __asan_unpoison_memory_region(flexops::shared_memory, launch.shared_bytes);
  running_kernel = &kernel;
  gridDim.x = launch.blocks;
  for (int block : SomeOrder(launch.blocks)) {
    blockIdx.x = block;
    RunBlock(launch);
  }
  return true;
}

void SyncBlock() { Wait(Waiting::kForBlock); }

const uint64_t* ExchangeInWarp(unsigned mask, uint64_t value) {
  if (mask != 0xffffffff) Fail("shuffles and votes must name the whole warp");
  threads[threadIdx.x].offered = value;
  Wait(Waiting::kForWarp);
  return exchanged;
}

void Fail(const char* message) {
  std::fprintf(stderr, "emulator: %s\n", message);
  std::_Exit(3);
}

}  // namespace emulator
