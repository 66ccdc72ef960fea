// Times work on a GPU, and keeps its arrays.
#ifndef BENCHMARKS_GPU_BENCH_H_
#define BENCHMARKS_GPU_BENCH_H_

#include <chrono>
#include <cstdio>
#include <fstream>

#include "tests/gpu/harness.h"

namespace flexops {

// Hands out the same arrays to the same calls, as TensorFlow's allocator would: no cudaMalloc
// after the first run.
class ReusedWorkspace final : public Workspace {
 public:
  void Rewind() { next_ = 0; }

 private:
  void* AllocateBytes(int64_t bytes) override {
    if (next_ == memory_.size()) memory_.push_back(DeviceMemory(bytes));
    return memory_[next_++].get();
  }

  std::vector<Memory> memory_;
  size_t next_ = 0;
};

class Bench {
 public:
  explicit Bench(std::string folder) : folder_(std::move(folder)), times_(folder_ + "/times.tsv") {
    if (!times_) throw std::runtime_error("cannot write to " + folder_);
    std::printf("| Work | ms |\n|---|--:|\n");
  }

  template <typename T>
  T* Array(int64_t count) {
    return static_cast<T*>(memory_.emplace_back(DeviceMemory(count * sizeof(T))).get());
  }

  template <typename T>
  T* Upload(const std::vector<T>& values) {
    T* const array = Array<T>(values.size());
    Require(cudaMemcpy(array, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    return array;
  }

  // `count` values that repeat a pattern, which is quicker than drawing them all.
  template <typename T>
  T* Repeated(const std::vector<T>& pattern, int64_t count) {
    T* const array = Array<T>(count);
    int64_t filled = std::min<int64_t>(pattern.size(), count);
    Require(cudaMemcpy(array, pattern.data(), filled * sizeof(T), cudaMemcpyHostToDevice));
    for (; filled < count; filled *= 2) {
      Require(cudaMemcpy(array + filled, array, std::min(filled, count - filled) * sizeof(T),
                         cudaMemcpyDeviceToDevice));
    }
    return array;
  }

  // For the inputs that the peers need too.
  float* Upload(const char* name, const std::vector<float>& values) {
    float* const array = Upload(values);
    Save(name, array, values.size());
    return array;
  }

  template <typename T>
  void Save(const std::string& name, const T* array, int64_t count) const {
    std::vector<char> bytes(count * sizeof(T));
    Require(cudaMemcpy(bytes.data(), array, bytes.size(), cudaMemcpyDeviceToHost));
    std::ofstream(folder_ + "/" + name + ".bin", std::ios::binary)
        .write(bytes.data(), bytes.size());
  }

  // The median, by the host's clock, so it includes the launches. The first run is not counted.
  void Time(const std::string& name, const std::function<void(const Gpu&)>& run) {
    constexpr size_t kMaxRuns = 25;
    constexpr double kMaxMilliseconds = 100;
    ReusedWorkspace workspace;
    std::vector<double> runs;
    for (double total = 0;
         runs.size() < 2 || (runs.size() <= kMaxRuns && total < kMaxMilliseconds);) {
      workspace.Rewind();
      const auto start = std::chrono::steady_clock::now();
      run(Gpu{workspace, TestStream()});
      Require(cudaDeviceSynchronize());
      runs.push_back(
          std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
              .count());
      total += runs.size() > 1 ? runs.back() : 0;
    }
    std::sort(runs.begin() + 1, runs.end());
    const double median = runs[(runs.size() + 1) / 2];
    std::printf("| %s | %.3f |\n", name.c_str(), median);
    times_ << name << '\t' << median << std::endl;
  }

 private:
  std::string folder_;
  std::ofstream times_;
  std::vector<Memory> memory_;
};

// Uniform points, cell by cell: neighbours are near in memory, as they are in a scan.
inline std::vector<float> OrderedPoints(int64_t size) {
  constexpr int kCells = 32;  // along an axis
  std::vector<float> points = Uniform<float>(3 * size, 0, 1.0 / kCells);
  for (int64_t i = 0; i < size; ++i) {
    int64_t cell = i * kCells * kCells * kCells / size;
    for (int axis = 0; axis < 3; ++axis, cell /= kCells) {
      points[3 * i + axis] += static_cast<float>(cell % kCells) / kCells;
    }
  }
  return points;
}

// A static instance registers a family's rows. `size` is the large cloud's number of points, 1M
// on a GPU; other work scales with it, so that the emulator can run a small one.
struct Timings {
  using Rows = std::function<void(Bench&, int64_t size)>;

  Timings(const std::string& family, Rows rows) { All().emplace(family, std::move(rows)); }
  static std::map<std::string, Rows>& All() {
    static std::map<std::string, Rows> families;
    return families;
  }
};

}  // namespace flexops

#endif  // BENCHMARKS_GPU_BENCH_H_
