// The steps of attention.
#include "benchmarks/gpu/bench.h"
#include "cc/kernels/attention/attention.h"
#include "cc/kernels/common/invert.h"
#include "cc/kernels/knn/knn.h"

namespace flexops {
namespace {

constexpr int64_t kNeighbors = 16, kGroups = 4, kWidth = 16, kUnits = 8;

void TimeAll(Bench& bench, int64_t size) {
  const int64_t edges = size * kNeighbors;
  const Clouds<float> cloud = {bench.Upload(OrderedPoints(size)), 1, size, nullptr};
  int32_t* const indices = bench.Array<int32_t>(edges);
  int32_t* const slots = bench.Array<int32_t>(edges);
  int64_t* const splits = bench.Array<int64_t>(size + 1);
  const float* const values = bench.Upload(Uniform<float>(size * kGroups * kWidth));
  const float* const hidden = bench.Upload(Uniform<float>(edges * kUnits));
  float* const rows = bench.Array<float>(size * kGroups * kWidth);
  float* const logits = bench.Array<float>(edges * kGroups);
  float* const weights = bench.Array<float>(edges * kGroups);
  const Lists lists = {"neighbors", 1, size, size, indices, edges, false, kNeighbors, nullptr};
  const Lists inverse = {"inverse", 1, size, edges, slots, edges, true, 0, splits};

  bench.Time("The search and the inverse that attention needs", [&](const Gpu& gpu) {
    Require(Knn<Gpu, float>()(gpu, {cloud, cloud, true, 3, kNeighbors, kInfinity<float>,
                                    KnnMethod::kAuto, indices, logits}));
    const Lists each = {"slots", 1, edges, size, indices, edges, false, 1, nullptr};
    Require(InvertLists<Gpu, int32_t>()(gpu, {each, slots, splits}));
  });
  bench.Time("Dots of 4 heads", [&](const Gpu& gpu) {
    Require(GroupedDots<Gpu, float>()(gpu, {lists, kGroups, kWidth, values, values, logits}));
  });
  bench.Time("Their softmax", [&](const Gpu& gpu) {
    Require(ListSoftmax<Gpu, float>()(gpu, {lists, kGroups, logits, weights}));
  });
  bench.Time("The softmax's gradient", [&](const Gpu& gpu) {
    Require(ListSoftmaxGrad<Gpu, float>()(gpu, {lists, kGroups, weights, hidden, logits}));
  });
  bench.Time("Weighted sums of 4 heads", [&](const Gpu& gpu) {
    Require(GroupedSum<Gpu, float>()(gpu, {lists, kGroups, kWidth, values, weights, rows}));
  });
  bench.Time("Their transpose", [&](const Gpu& gpu) {
    Require(GroupedSumTranspose<Gpu, float>()(
        gpu, {lists, inverse, kGroups, kWidth, values, weights, rows}));
  });
  bench.Time("Each list's 8 by 4 outer products", [&](const Gpu& gpu) {
    Require(ListOuter<Gpu, float>()(gpu, {lists, kUnits, kGroups, hidden, weights, rows}));
  });
  bench.Time("Each edge times its list's 8 by 4 matrix", [&](const Gpu& gpu) {
    Require(ListProduct<Gpu, float>()(gpu, {lists, kUnits, kGroups, hidden, values, logits}));
  });
}

const Timings kRows("attention", TimeAll);

}  // namespace
}  // namespace flexops
