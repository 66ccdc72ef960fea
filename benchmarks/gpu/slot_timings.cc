// Offsets, kernel point convolution and sparse convolution, with 64 channels.
#include "benchmarks/gpu/bench.h"
#include "cc/kernels/flex_conv/kernel_points.h"
#include "cc/kernels/flex_conv/sparse_conv.h"
#include "cc/kernels/offsets/offsets.h"

namespace flexops {
namespace {

// Lists in which every `period`-th slot names one of the next points.
Lists NearbyLists(Bench& bench, int64_t size, int64_t width, int period) {
  std::vector<int32_t> indices(size * width, -1);
  for (size_t i = 0; i < indices.size(); i += period) indices[i] = (i / width + i % width) % size;
  return {"neighbors", 1, size, size, bench.Upload(indices), size * width, false, width, nullptr};
}

void TimeAll(Bench& bench, int64_t size) {
  constexpr int64_t kChannels = 64, kPoints = 15, kCells = 27;
  const Lists lists = NearbyLists(bench, size, 16, 1), table = NearbyLists(bench, size, kCells, 2);
  const float* const points = bench.Upload(OrderedPoints(size));
  const float* const features = bench.Repeated(Uniform<float>(4099, -1, 1), size * kChannels);
  const float* const weights = bench.Upload(Uniform<float>(kCells * kChannels * kChannels, -1, 1));
  float* const output = bench.Array<float>(size * kChannels);
  int32_t* const integers = bench.Array<int32_t>(lists.size);
  const Terms<float> terms = {lists, 3, kChannels, features, {points, false}, {points, false}};
  const PointKernel<float> kernel = {
      kPoints,
      kChannels,
      {bench.Upload(Uniform<float>(3 * kPoints, -0.02, 0.02)), false},
      0.015,
      weights};

  bench.Time("Relative positions", [&](const Gpu& gpu) {
    Require(EdgeOffsets<Gpu, float>()(gpu, {lists, 3, points, points, output, integers}));
  });
  bench.Time("Kernel point convolution", [&](const Gpu& gpu) {
    Require(KernelPointConv<Gpu, float>()(
        gpu, {terms, kernel, false, output, integers, nullptr, nullptr}));
  });
  bench.Time("The gradient of the kernel points", [&](const Gpu& gpu) {
    Require(KernelPointGrad<Gpu, float>()(gpu, {terms, kernel, features, {output, false}}));
  });
  bench.Time("Sparse convolution", [&](const Gpu& gpu) {
    Require(SparseConv<Gpu, float>()(
        gpu, {table, kCells, kChannels, kChannels, features, weights, output, nullptr, nullptr}));
  });
}

const Timings kRows("slots", TimeAll);

}  // namespace
}  // namespace flexops
