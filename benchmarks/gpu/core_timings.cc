// Search, convolution, pooling and grouping.
#include "benchmarks/gpu/bench.h"
#include "cc/kernels/common/invert.h"
#include "cc/kernels/flex_conv/flex_conv.h"
#include "cc/kernels/flex_pool/flex_pool.h"
#include "cc/kernels/group/group.h"
#include "cc/kernels/knn/knn.h"

namespace flexops {
namespace {

constexpr int64_t kNeighbors = 16, kChannels = 64;

struct Found {
  Lists lists;
  float* distances;
};

Found TimeSearch(Bench& bench, const std::string& name, const float* points, int64_t batch,
                 int64_t size, int64_t dims, int64_t k) {
  const int64_t count = batch * size * k;
  int32_t* const indices = bench.Array<int32_t>(count);
  float* const distances = bench.Array<float>(count);
  const Clouds<float> clouds = {points, batch, size, nullptr};
  bench.Time(name, [&](const Gpu& gpu) {
    Require(Knn<Gpu, float>()(gpu, {clouds, clouds, true, dims, k, kInfinity<float>,
                                    KnnMethod::kAuto, indices, distances}));
  });
  return {{"neighbors", batch, size, size, indices, count, false, k, nullptr}, distances};
}

// Forward, in another type or of another width.
template <typename T>
void TimeConvolution(Bench& bench, const std::string& name, Lists lists, const float* points,
                     int64_t channels) {
  const int64_t values = lists.rows * channels, bias_size = channels * channels;
  const T* const features = bench.Repeated(Uniform<T>(4099, -1, 1), values);
  const T* const bias = bench.Repeated(Uniform<T>(4099, -1, 1), 4 * bias_size);
  T* const output = bench.Array<T>(values);
  int32_t* const counts = bench.Array<int32_t>(lists.rows);
  const Terms<T> terms = {lists, 3, channels, features, {points, false}, {points, false}};
  bench.Time("Convolution forward, " + name, [&](const Gpu& gpu) {
    Require(FlexConv<Gpu, T>()(
        gpu, {terms, channels, bias + bias_size, bias, false, false, output, counts}));
  });
}

void TimeLists(Bench& bench, int64_t size) {
  const float* const points = bench.Upload("points", OrderedPoints(size));
  const Found found =
      TimeSearch(bench, "kNN k=16, large cloud in cell order", points, 1, size, 3, kNeighbors);
  const Lists lists = found.lists;
  bench.Save("neighbors", lists.indices, lists.size);
  const int64_t values = size * kChannels, bias_size = kChannels * kChannels;
  const float* const features = bench.Upload("features", Uniform<float>(values, -1, 1));
  const float* const upstream = bench.Upload("upstream", Uniform<float>(values, -1, 1));
  const float* const bias = bench.Upload("weights", Uniform<float>(4 * bias_size, -1, 1));
  const float* const theta = bias + bias_size;
  float *const output = bench.Array<float>(values), *const grad = bench.Array<float>(values);
  float* const weights_grad = bench.Array<float>(4 * bias_size);
  int32_t *const counts = bench.Array<int32_t>(size), *const winners = bench.Array<int32_t>(values);
  int32_t* const inverse_indices = bench.Array<int32_t>(lists.size);
  int64_t* const inverse_splits = bench.Array<int64_t>(size + 1);
  const Lists inverse = {"inverse",  1,    size, size,          inverse_indices,
                         lists.size, true, 0,    inverse_splits};
  const Terms<float> terms = {lists, 3, kChannels, features, {points, false}, {points, false}};
  Terms<float> back = terms;
  back.lists = inverse;
  back.features = upstream;

  const auto forward = [&](const Gpu& gpu) {
    Require(
        FlexConv<Gpu, float>()(gpu, {terms, kChannels, theta, bias, false, false, output, counts}));
  };
  const auto invert = [&](const Gpu& gpu) {
    Require(InvertLists<Gpu, int32_t>()(gpu, {lists, inverse_indices, inverse_splits}));
  };
  // The features' gradient is this with transposed weights.
  const auto transpose = [&](const Gpu& gpu) {
    Require(FlexConv<Gpu, float>()(gpu, {back, kChannels, theta, bias, true, false, grad, counts}));
  };
  const auto weight_grad = [&](const Gpu& gpu) {
    Require(FlexConvWeightGrad<Gpu, float>()(
        gpu, {terms, kChannels, upstream, weights_grad + bias_size, weights_grad}));
  };
  bench.Time("Convolution forward", forward);
  bench.Time("Inverse lists", invert);
  bench.Time("Convolution transpose, given the inverse", transpose);
  bench.Time("Convolution weight gradient", weight_grad);
  bench.Time("Convolution forward and backward",
             [&](const Gpu& gpu) { forward(gpu), invert(gpu), transpose(gpu), weight_grad(gpu); });
  bench.Save("convolved", output, values);
  bench.Save("weights_grad", weights_grad, 4 * bias_size);
  bench.Time("Convolution offset gradient", [&](const Gpu& gpu) {
    Require(
        FlexConvOffsetGrad<Gpu, float>()(gpu, {terms, kChannels, theta, upstream, {grad, false}}));
  });
  TimeConvolution<float>(bench, "16 channels", lists, points, 16);
  TimeConvolution<float>(bench, "256 channels", lists, points, 256);
  TimeConvolution<BFloat16>(bench, "bfloat16", lists, points, kChannels);
  // The emulator's tensor cores would take most of a test's time over this row.
  if (size >= 1000) TimeConvolution<BFloat16>(bench, "bfloat16, 256 channels", lists, points, 256);

  bench.Time("Max pool", [&](const Gpu& gpu) {
    Require(
        FlexPool<Gpu, float>()(gpu, {lists, kChannels, Reduction::kMax, features, output, counts}));
  });
  bench.Save("pooled", output, values);
  // A copy reads and writes, so half the indices' bytes count as all of them.
  bench.Time("Max pool's floor: a copy of its bytes", [&](const Gpu&) {
    Require(cudaMemcpy(output, features, values * sizeof(float), cudaMemcpyDeviceToDevice));
    Require(cudaMemcpy(winners, lists.indices, lists.size * sizeof(int32_t) / 2,
                       cudaMemcpyDeviceToDevice));
  });
  bench.Time("Max pool gradient, given the inverse", [&](const Gpu& gpu) {
    Require(FlexPoolWinners<Gpu, float>()(gpu, {lists, kChannels, features, winners}));
    Require(FlexPoolMaxGrad<Gpu, float>()(gpu, {inverse, kChannels, upstream, winners, grad}));
  });

  const Lists slots = {"indices",  1,     lists.size, size,   lists.indices,
                       lists.size, false, 1,          nullptr};
  bench.Time("Group the neighbours' positions", [&](const Gpu& gpu) {
    Require(Group<Gpu, uint32_t>()(gpu, {slots, 3, reinterpret_cast<const uint32_t*>(points), 0,
                                         reinterpret_cast<uint32_t*>(output)}));
  });
  bench.Time("kNN gradient", [&](const Gpu& gpu) {
    Lists by_slot = inverse;
    by_slot.sources = lists.size;
    Require(InvertLists<Gpu, int32_t>()(gpu, {slots, inverse_indices, inverse_splits}));
    Require(KnnGrad<Gpu, float>()(
        gpu, {points, points, 3, lists, by_slot, found.distances, upstream, output, grad}));
  });
}

void TimeAll(Bench& bench, int64_t size) {
  TimeSearch(bench, "kNN k=16, large cloud in random order",
             bench.Upload("random", Uniform<float>(3 * size)), 1, size, 3, kNeighbors);
  const int64_t batch = std::min<int64_t>(CeilDiv(size, 1024), 32);
  const Found small = TimeSearch(bench, "kNN k=16, clouds of 1,024",
                                 bench.Upload("batch", Uniform<float>(batch * 1024 * 3)), batch,
                                 1024, 3, kNeighbors);
  bench.Save("batch_distances", small.distances, small.lists.size);
  TimeSearch(bench, "kNN k=20, clouds of 1,024 in 64-D",
             bench.Upload("batch_features", Uniform<float>(batch * 1024 * 64)), batch, 1024, 64,
             20);
  TimeLists(bench, size);
}

const Timings kRows("core", TimeAll);

}  // namespace
}  // namespace flexops
