// Radius search, and convolution over its ragged lists.
#include "benchmarks/gpu/bench.h"
#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/kernels/knn/knn.h"
#include "cc/kernels/radius/radius.h"

namespace flexops {
namespace {

constexpr int64_t kNeighbors = 30, kChannels = 64;

void TimeAll(Bench& bench, int64_t size) {
  const float* const points = bench.Upload(OrderedPoints(size));
  const Clouds<float> cloud = {points, 1, size, nullptr};
  // A ball that holds kNeighbors of the points in a unit cube.
  const float radius = std::cbrt(kNeighbors / (4.0 / 3 * M_PI * size));
  const float* const radii = bench.Upload(std::vector<float>{radius});
  int64_t* const splits = bench.Array<int64_t>(size + 1);
  Edges<float> edges = {};
  int64_t count = 0;
  const auto allocate = [&](int64_t counted) {
    if (counted != count) edges = {bench.Array<int32_t>(counted), bench.Array<float>(counted)};
    count = counted;
    return edges;
  };
  bench.Time("Radius search, about 30 neighbours", [&](const Gpu& gpu) {
    Require(RadiusSearch<Gpu, float>()(
        gpu, {cloud, cloud, true, 3, radii, false, splits, allocate, INT64_MAX}));
  });

  const float* const features = bench.Repeated(Uniform<float>(4099, -1, 1), size * kChannels);
  const float* const bias = bench.Upload(Uniform<float>(4 * kChannels * kChannels, -1, 1));
  float* const output = bench.Array<float>(size * kChannels);
  int32_t* const counts = bench.Array<int32_t>(size);
  const auto time = [&](const char* name, const Lists& lists) {
    const Terms<float> terms = {lists, 3, kChannels, features, {points, false}, {points, false}};
    bench.Time(name, [&](const Gpu& gpu) {
      Require(FlexConv<Gpu, float>()(gpu, {terms, kChannels, bias + kChannels * kChannels, bias,
                                           false, false, output, counts}));
    });
  };
  time("Convolution forward over its ragged lists",
       {"neighbors", 1, size, size, edges.indices, count, true, 0, splits});
  const int64_t k = (count + size / 2) / size;
  int32_t* const nearest = bench.Array<int32_t>(size * k);
  float* const distances = bench.Array<float>(size * k);
  bench.Time("kNN with as many edges", [&](const Gpu& gpu) {
    Require(Knn<Gpu, float>()(
        gpu, {cloud, cloud, true, 3, k, kInfinity<float>, KnnMethod::kAuto, nearest, distances}));
  });
  time("Convolution forward over those dense lists",
       {"neighbors", 1, size, size, nearest, size * k, false, k, nullptr});
}

const Timings kRows("radius", TimeAll);

}  // namespace
}  // namespace flexops
