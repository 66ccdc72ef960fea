// The steps of attention.
#include "tests/gpu/attention_trial.h"

namespace flexops {
namespace {

template <typename T>
void CheckSteps(Trial& trial, const Graph& graph, int64_t groups, int64_t width) {
  CheckGrouped<T>(trial, graph, groups, width);
  CheckWithinLists<Accumulator<T>>(trial, graph, width, groups);
}

template <typename T>
void CheckDense(GraphSizes sizes, int64_t groups, int64_t width) {
  Trial trial;
  CheckSteps<T>(trial, RandomGraph(trial, sizes), groups, width);
}

void Widths() {
  CheckDense<float>({2, 11, 9, 5}, 4, 16);
  CheckDense<float>({1, 11, 9, 5}, 37, 1);
  CheckDense<float>({1, 11, 9, 5}, 13, 3);
  CheckDense<double>({2, 11, 9, 3}, 3, 6);
  CheckDense<Float16>({1, 11, 9, 5}, 2, 8);
  CheckDense<BFloat16>({1, 11, 9, 5}, 5, 3);
}

void Empty() {
  for (GraphSizes sizes : {GraphSizes{0, 3, 3, 2}, {2, 0, 3, 2}, {2, 3, 0, 2}, {2, 3, 3, 0}}) {
    CheckDense<float>(sizes, 2, 3);
  }
  CheckDense<float>({1, 3, 3, 2}, 0, 3);
  CheckDense<float>({1, 3, 3, 2}, 2, 0);
}

// Empty lists, one that spans whole segments, and edges that lie in no list.
void Ragged() {
  Trial trial;
  const int64_t size = 1210;
  const Graph graph = {{"neighbors", 1, 5, 2, nullptr, size, true, 0, nullptr},
                       trial.Input(RandomIndices({1, 1, 2, size})),
                       trial.Input(std::vector<int64_t>{2, 2, 7, 1200, 1200, 1207})};
  CheckSteps<float>(trial, graph, 2, 3);
}

void ExtremeLogits() {
  Trial trial;
  CheckWithinLists<float>(trial, RandomGraph(trial, {1, 60, 9, 3}), 1, 3, /*extremes=*/true);
  CheckWithinLists<double>(trial, RandomGraph(trial, {1, 40, 9, 6}), 1, 2, /*extremes=*/true);
}

// The GPU takes a bad index for -1.
void BadIndices() {
  const GraphSizes sizes = {2, 11, 9, 5};
  const std::vector<int32_t> good = RandomIndices(sizes);
  std::vector<int32_t> bad = good;
  const int32_t kinds[] = {9, -2, INT32_MAX, INT32_MIN};
  for (size_t i = 0; i < bad.size(); ++i) bad[i] = bad[i] < 0 ? kinds[i % 4] : bad[i];
  Trial trial;
  CheckSteps<float>(trial, Dense(sizes, trial.Input(good, bad)), 2, 3);
}

const Cases cases({
    {"attention_widths", Widths},
    {"attention_empty", Empty},
    {"attention_ragged", Ragged},
    {"attention_extreme_logits", ExtremeLogits},
    {"attention_bad_indices", BadIndices},
});

}  // namespace
}  // namespace flexops
