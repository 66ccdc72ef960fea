#include "tests/gpu/harness.h"

#include <cstdio>
#include <cstring>
#include <sstream>

namespace flexops {
namespace {

// NaN or -1 on the first attempt, and a huge positive number on the second.
int PoisonByte(int attempt) { return attempt == 0 ? 0xff : 0x7b; }

Memory HostMemory(size_t bytes) {
  void* memory;
  if (posix_memalign(&memory, 64, bytes) != 0) throw std::bad_alloc();
  return Memory(memory, std::free);
}

Memory PoisonedDeviceMemory(size_t bytes, int attempt) {
  Memory memory = DeviceMemory(bytes);
  if (bytes > 0) Require(cudaMemset(memory.get(), PoisonByte(attempt), bytes));
  return memory;
}

// Each array is an allocation of its own, so that a sanitizer knows its bounds.
class TestWorkspace final : public Workspace {
 public:
  explicit TestWorkspace(std::function<Memory(size_t)> allocate) : allocate_(std::move(allocate)) {}

 private:
  void* AllocateBytes(int64_t bytes) override {
    return memory_.emplace_back(allocate_(bytes)).get();
  }

  std::function<Memory(size_t)> allocate_;
  std::vector<Memory> memory_;
};

}  // namespace

Cases::Table& Cases::All() {
  static Table table;
  return table;
}

void Cases::Run(const std::string& name) {
  if (All().count(name) == 0) throw std::runtime_error("no such case");
  Generator().seed(1);
  All()[name]();
}

std::mt19937& Generator() {
  static std::mt19937 generator;
  return generator;
}

Mirror<void> Trial::Allocate(size_t bytes) {
  void* const host = memory_.emplace_back(HostMemory(bytes)).get();
  return {host, memory_.emplace_back(DeviceMemory(bytes)).get()};
}

Mirror<void> Trial::Upload(const void* for_cpu, const void* for_gpu, size_t bytes) {
  const Mirror<void> both = Allocate(bytes);
  if (bytes == 0) return both;
  std::memcpy(both.host, for_cpu, bytes);
  Require(cudaMemcpy(both.device, for_gpu, bytes, cudaMemcpyHostToDevice));
  return both;
}

Mirror<void> Trial::AddOutput(Result result) {
  result.both = Allocate(result.count * result.width);
  return results_.emplace_back(result).both;
}

void Trial::RunOnGpu(const std::function<Status(const Gpu&)>& run, int attempt) {
  for (const Result& result : results_) {
    if (result.count == 0) continue;
    Require(cudaMemset(result.both.device, PoisonByte(attempt), result.count * result.width));
  }
  TestWorkspace workspace([&](size_t bytes) { return PoisonedDeviceMemory(bytes, attempt); });
  Gpu gpu{workspace, TestStream()};
  // Fewer blocks than work, as in a batch too large for the grid.
  if (attempt > 0) gpu.max_blocks = 3;
  Require(run(gpu));
  Require(cudaDeviceSynchronize());
}

std::vector<std::vector<char>> Trial::Download() const {
  std::vector<std::vector<char>> copies;
  for (const Result& result : results_) {
    auto& copy = copies.emplace_back(result.count * result.width);
    if (copy.empty()) continue;
    Require(cudaMemcpy(copy.data(), result.both.device, copy.size(), cudaMemcpyDeviceToHost));
  }
  return copies;
}

void Trial::CompareRuns(const std::function<Status(const ReferenceCpu&)>& on_cpu,
                        const std::function<Status(const Gpu&)>& on_gpu) {
  TestWorkspace workspace(HostMemory);
  Require(on_cpu(ReferenceCpu(Cpu(workspace, 1, nullptr))));
  RunOnGpu(on_gpu, 0);
  const auto first = Download();
  for (size_t r = 0; r < results_.size(); ++r) {
    const Result& result = results_[r];
    for (int64_t i = 0; i < result.count; ++i) {
      const double expected = result.read(result.both.host, i),
                   got = result.read(first[r].data(), i);
      const double allowed =
          result.absolute_tolerance + result.relative_tolerance * std::abs(expected);
      if (got == expected || (std::isnan(got) && std::isnan(expected))) continue;
      if (std::isfinite(expected) && std::abs(got - expected) <= allowed) continue;
      std::ostringstream message;
      message.precision(17);
      message << result.name << "[" << i << "] of " << result.count << " is " << got
              << " on the GPU and " << expected << " on the CPU";
      throw std::runtime_error(message.str());
    }
  }
  RunOnGpu(on_gpu, 1);
  if (Download() != first) throw std::runtime_error("two runs on the GPU gave different bits");
  results_.clear();
}

}  // namespace flexops
