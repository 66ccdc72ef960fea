// A set abstraction of 32 channels, with one layer and with two.
#include "benchmarks/gpu/bench.h"
#include "cc/kernels/edge_mlp/edge_mlp.h"

namespace flexops {
namespace {

void TimeAll(Bench& bench, int64_t size) {
  constexpr int64_t kNeighbors = 16, kChannels = 32;
  std::vector<int32_t> indices(size * kNeighbors);
  for (size_t i = 0; i < indices.size(); ++i) indices[i] = (i / kNeighbors + i % kNeighbors) % size;
  const Lists lists = {"neighbors",       1,     size,       size,   bench.Upload(indices),
                       size * kNeighbors, false, kNeighbors, nullptr};
  const Positions points = {bench.Upload(OrderedPoints(size)), false};
  const uint8_t* const mask = bench.Upload(std::vector<uint8_t>(size, 1));
  const float* const terms = bench.Repeated(Uniform<float>(4099, -1, 1), size * kChannels);
  float* const output = bench.Array<float>(size * kChannels);
  float* const terms_grad = bench.Array<float>(size * kChannels);
  int32_t* const winners = bench.Array<int32_t>(size * kChannels);
  for (int layers : {1, 2}) {
    const Mlp mlp = {3, layers, {kChannels, kChannels}, Rectifier::Of(Rectifier::Kind::kRelu)};
    const float* const weights = bench.Upload(Uniform<float>(mlp.size(), -1, 1));
    float* const weights_grad = bench.Array<float>(mlp.size());
    const EdgeNetwork<float> network = {lists, mlp,  weights, points, points,
                                        mask,  mask, terms,   nullptr};
    bench.Time(layers == 1 ? "One layer on edges, forward and backward"
                           : "Two layers on edges, forward and backward",
               [&](const Gpu& gpu) {
                 Require(EdgeMlp<Gpu, float>()(gpu, {network, output, winners}));
                 Require(EdgeMlpGrad<Gpu, float>()(
                     gpu, {network, output, winners, terms, terms_grad, nullptr, weights_grad}));
               });
  }
}

const Timings kRows("edge_mlp", TimeAll);

}  // namespace
}  // namespace flexops
