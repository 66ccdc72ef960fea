// Running sums, one-hot codes and filter layouts.
#include "benchmarks/gpu/bench.h"
#include "cc/kernels/cumsum/cumsum.h"
#include "cc/kernels/one_hot/one_hot.h"
#include "cc/kernels/permute/permute.h"

namespace flexops {
namespace {

// A side that is `full` when the large cloud has 1M points.
int64_t Side(int64_t full, int64_t size) { return std::ceil(full * std::sqrt(size / 1e6)); }

template <typename T>
const T* OnDevice(Bench& bench, const std::vector<T>& values) {
  T* const array = bench.Array<T>(values.size());
  Require(cudaMemcpy(array, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return array;
}

void TimeCopy(Bench& bench, const std::string& name, const void* from, void* to, int64_t bytes) {
  bench.Time(name + "'s floor: a copy of its bytes",
             [&](const Gpu&) { Require(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice)); });
}

void TimeCumsum(Bench& bench, int64_t side) {
  const float* const values = OnDevice(bench, Uniform<float>(side * side));
  float* const sums = bench.Array<float>(side * side);
  const auto time = [&](const char* name, Segments segments, int64_t columns) {
    bench.Time(name, [&](const Gpu& gpu) {
      Require(Cumsum<Gpu, float>()(gpu, {segments, columns, false, false, values, sums}));
    });
  };
  time("Cumsum of 2^24 values", {1, side * side}, 1);
  time("Cumsum of 4,096×4,096, axis 0", {1, side}, side);
  time("Cumsum of 4,096×4,096, axis 1", {side, side}, 1);
  TimeCopy(bench, "Cumsum", values, sums, side * side * sizeof(float));
}

void TimeOneHot(Bench& bench, int64_t size) {
  constexpr int64_t kDepth = 20;
  const Labels labels = {OnDevice(bench, Uniform<int32_t>(size, 0, kDepth)), false};
  uint32_t* const output = bench.Array<uint32_t>(size * kDepth);
  bench.Time("One-hot, 1M labels, depth 20", [&](const Gpu& gpu) {
    Require(OneHot<Gpu, uint32_t>()(gpu, {size, kDepth, 1, labels, 1, 0, output}));
  });
  bench.Time("One-hot's floor: a fill of its output",
             [&](const Gpu&) { Require(cudaMemset(output, 0, size * kDepth * sizeof(uint32_t))); });
}

void TimePermute(Bench& bench, int64_t channels) {
  const int64_t count = 9 * channels * channels;
  const uint32_t* const input = OnDevice(bench, Uniform<uint32_t>(count, 0, 1e9));
  uint32_t* const output = bench.Array<uint32_t>(count);
  const auto time = [&](const char* name, Permutation permutation) {
    bench.Time(name, [&](const Gpu& gpu) {
      Require(Permute<Gpu, uint32_t>()(gpu, {permutation, input, output}));
    });
  };
  time("Filter encode, 3×3×512×512 HWIO", {{3, 3, channels, channels}, {3, 0, 1, 2}});
  time("Filter encode, 512×512×3×3 OIHW", {{channels, channels, 3, 3}, {0, 2, 3, 1}});
  TimeCopy(bench, "Filter encode", input, output, count * sizeof(uint32_t));
}

const Timings kRows("tensor", [](Bench& bench, int64_t size) {
  TimeCumsum(bench, Side(4096, size));
  TimeOneHot(bench, size);
  TimePermute(bench, Side(512, size));
});

}  // namespace
}  // namespace flexops
