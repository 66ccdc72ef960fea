// Runs a functor on the CPU and on a GPU, real or emulated, and compares the results.
#ifndef TESTS_GPU_HARNESS_H_
#define TESTS_GPU_HARNESS_H_

#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "cc/kernels/common/cpu.h"
#include "cc/kernels/common/gpu.h"
#include "tests/gpu/device_memory.h"
#include "tests/gpu/numbers.h"

namespace flexops {

using ReferenceCpu = CpuDevice<SimdLevel::kBaseline>;

// A static instance registers cases, which throw to fail.
struct Cases {
  using Table = std::map<std::string, std::function<void()>>;

  explicit Cases(const Table& cases) { All().insert(cases.begin(), cases.end()); }
  static Table& All();
  static void Run(const std::string& name);
};

// Seeded afresh for each case.
std::mt19937& Generator();

template <typename T>
std::vector<T> Uniform(int64_t count, double low = 0, double high = 1) {
  std::uniform_real_distribution<double> distribution(low, high);
  std::vector<T> values(count);
  for (T& value : values) value = FromDouble<T>(distribution(Generator()));
  return values;
}

// One array, on both devices. Indexing it with a device gives that device's copy.
template <typename T>
struct Mirror {
  T* operator[](const Cpu&) const { return host; }
  T* operator[](const Gpu&) const { return device; }

  T *host, *device;
};

class Trial {
 public:
  template <typename T>
  Mirror<const T> Input(const std::vector<T>& values) {
    return Input(values, values);
  }

  // For what only the GPU accepts, beside the CPU's equivalent.
  template <typename T>
  Mirror<const T> Input(const std::vector<T>& for_cpu, const std::vector<T>& for_gpu) {
    const auto both = Upload(for_cpu.data(), for_gpu.data(), for_cpu.size() * sizeof(T));
    return {static_cast<T*>(both.host), static_cast<T*>(both.device)};
  }

  // With `terms` 0, the devices must agree exactly. Otherwise the values are sums of that many
  // terms in (-1, 1), which the devices add in different orders, in the type A.
  template <typename T, typename A = Accumulator<T>>
  Mirror<T> Output(const char* name, int64_t count, double terms = 0) {
    const auto read = [](const void* values, int64_t i) {
      return ToDouble(static_cast<const T*>(values)[i]);
    };
    const auto both = AddOutput(
        {name, count, sizeof(T), read, terms > 0 ? Epsilon<T>() : 0, 4 * terms * Epsilon<A>(), {}});
    return {static_cast<T*>(both.host), static_cast<T*>(both.device)};
  }

  // Calls run(device) on the CPU, and twice on the GPU, whose runs must give the same bits.
  template <typename Run>
  void Compare(Run run) {
    CompareRuns(run, run);
  }

  // For input without a right answer: the GPU must only stay within its buffers.
  void RunOnGpu(const std::function<Status(const Gpu&)>& run, int attempt = 0);

 private:
  struct Result {
    const char* name;
    int64_t count, width;
    double (*read)(const void*, int64_t);
    double relative_tolerance, absolute_tolerance;
    Mirror<void> both;
  };

  Mirror<void> Allocate(size_t bytes);
  Mirror<void> Upload(const void* for_cpu, const void* for_gpu, size_t bytes);
  Mirror<void> AddOutput(Result result);
  void CompareRuns(const std::function<Status(const ReferenceCpu&)>& on_cpu,
                   const std::function<Status(const Gpu&)>& on_gpu);
  std::vector<std::vector<char>> Download() const;

  std::vector<Memory> memory_;
  std::vector<Result> results_;
};

// Runs the functor of the device given.
template <template <typename, typename> class Functor, typename T, typename Device, typename Args>
Status Call(const Device& device, const Args& args) {
  return Functor<Device, T>()(device, args);
}

}  // namespace flexops

#endif  // TESTS_GPU_HARNESS_H_
