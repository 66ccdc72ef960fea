// The steps of a residual block of 32 channels, as a graph that was traced on a CPU has them.
#include "benchmarks/gpu/bench.h"
#include "cc/kernels/fused/fused.h"

namespace flexops {
namespace {

void TimeAll(Bench& bench, int64_t size) {
  constexpr int64_t kNeighbors = 16, kChannels = 32, kMatrix = kChannels * kChannels;
  std::vector<int32_t> indices(size * kNeighbors);
  for (size_t i = 0; i < indices.size(); ++i) indices[i] = (i / kNeighbors + i % kNeighbors) % size;
  const Lists lists = {"neighbors",       1,     size,       size,   bench.Upload(indices),
                       size * kNeighbors, false, kNeighbors, nullptr};
  const Positions points = {bench.Upload(OrderedPoints(size)), false};
  const float* const features = bench.Repeated(Uniform<float>(4099, -1, 1), size * kChannels);
  const float* const weights = bench.Upload(Uniform<float>(3 * kMatrix, -1, 1));
  float* const output = bench.Array<float>(size * kChannels);
  float* const grads = bench.Array<float>(4 * kMatrix);
  int32_t* const counts = bench.Array<int32_t>(size);
  const Terms<float> terms = {lists, 3, kChannels, features, points, points};
  const DenseLayer<float> layer = {
      size, kChannels, {{kChannels, features, weights}}, Activation::kRelu6};
  const FusedDenseArgs<float> dense = {layer,   weights, {},       true,  kChannels,
                                       weights, weights, features, output};

  bench.Time("Two fused dense layers",
             [&](const Gpu& gpu) { Require(FusedDense<Gpu, float>()(gpu, dense)); });
  bench.Time("A fused residual block", [&](const Gpu& gpu) {
    Require(FusedFlexConv<Gpu, float>()(gpu, {dense, terms, weights, weights, true, counts}));
  });
  bench.Time("A fused dense layer's gradients", [&](const Gpu& gpu) {
    Require(FusedDenseGrad<Gpu, float>()(
        gpu, {layer, features, features, nullptr, nullptr, {output}, {grads}, grads + kMatrix}));
  });
  bench.Time("Convolution of 32 channels with its weight gradient", [&](const Gpu& gpu) {
    Require(FlexConvWithWeightGrad<Gpu, float>()(
        gpu, {{terms, kChannels, features, grads + kMatrix, grads}, weights, weights, output}));
  });
}

const Timings kRows("fused", TimeAll);

}  // namespace
}  // namespace flexops
