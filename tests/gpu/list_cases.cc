// Convolution, pooling, grouping, their gradients and the inverse lists.
#include "tests/gpu/knn_trial.h"
#include "tests/gpu/list_trial.h"

namespace flexops {
namespace {

template <typename T>
void Types() {
  CheckRandom<T, float>({2, 45, 38, 6}, {3, 8, 12});
  CheckRandom<T, double>({2, 45, 38, 6}, {3, 7, 5}, /*holes=*/true);
  CheckRandom<T, float>({1, 20, 25, 6}, {5, 6, 4}, /*holes=*/true);
}

// Either side of a quad, a step and a tile.
void Channels() {
  for (ConvSizes sizes : {ConvSizes{3, 1, 1}, {3, 3, 32}, {3, 16, 64}, {3, 17, 65}, {3, 50, 70}}) {
    CheckRandom<float, float>({1, 129, 64, 4}, sizes);
  }
  CheckRandom<double, float>({1, 33, 32, 4}, {3, 9, 33});
  CheckRandom<Float16, float>({1, 129, 64, 4}, {3, 36, 70}, /*holes=*/true);
}

void Dimensions() {
  for (int dims : {1, 2, 4, 7, 8}) CheckRandom<float, float>({2, 20, 30, 5}, {dims, 5, 6}, true);
}

// Either side of a segment, which a first pass reduces.
void LongLists() {
  for (int width : {511, 512, 513, 1300}) CheckRandom<float, float>({2, 6, 3, width}, {3, 5, 3});
  CheckRandom<double, double>({2, 6, 20, 1100}, {4, 9, 2}, /*holes=*/true);
}

void EveryPointSharesOneNeighbor() {
  const GraphSizes sizes = {2, 1200, 9, 2};
  std::vector<int32_t> indices = RandomIndices(sizes);
  for (size_t i = 0; i < indices.size(); i += 2) indices[i] = 4;
  Trial trial;
  CheckAll<float, float>(trial, Dense(sizes, trial.Input(indices)), {3, 4, 4});
}

// On the emulator, these rows make several bands, and the second call several parts in each.
void ManyRows() {
  Trial trial;
  CheckConvolution<double, float>(trial, RandomGraph(trial, {1, 100, 50, 2}), {31, 64, 1});
  CheckConvolution<float, float>(trial, RandomGraph(trial, {3, 1501, 50, 2}), {3, 4, 5});
}

void GroupWidths() {
  for (int channels : {1, 3, 4, 9}) {
    Trial trial;
    const Graph graph = RandomGraph(trial, {3, 50, 20, 3});
    CheckGroup<uint8_t>(trial, graph, channels);
    CheckGroup<uint16_t>(trial, graph, channels);
    CheckGroup<uint64_t>(trial, graph, channels);
  }
}

// The CPU refuses these, so it gets -1 in their place.
void BadIndicesAreSkipped() {
  const GraphSizes sizes = {2, 40, 30, 6};
  const std::vector<int32_t> indices = RandomIndices(sizes);
  std::vector<int32_t> bad = indices;
  const int32_t kinds[] = {-2, 30, 60, INT32_MAX, INT32_MIN};
  for (size_t i = 0; i < bad.size(); ++i) bad[i] = bad[i] < 0 ? kinds[i % 5] : bad[i];
  Trial trial;
  CheckAll<float, float>(trial, Dense(sizes, trial.Input(indices, bad)), {3, 5, 4});
}

void BadSplitsStayInBounds() {
  const int64_t kinds[] = {0, 700, -1, 3, INT64_MAX, 1500, INT64_MIN, 1501, 512};
  for (int attempt = 0; attempt < 20; ++attempt) {
    Trial trial;
    std::vector<int64_t> splits(2 * 6);
    for (int64_t& split : splits) split = kinds[Generator()() % std::size(kinds)];
    const Graph graph = {{"neighbors", 2, 5, 4, nullptr, 1500, true, 0, nullptr},
                         trial.Input(RandomIndices({1, 1, 4, 1500})),
                         trial.Input(splits)};
    const auto features = trial.Input(Rows<float>(graph, 2 * 4, 3));
    const auto sums = trial.Output<float>("sums", 2 * 5 * 3);
    const auto counts = trial.Output<int32_t>("counts", 2 * 5);
    const auto inverse = trial.Output<int32_t>("inverse", 1500);
    const auto inverse_splits = trial.Output<int64_t>("inverse splits", 2 * 5);
    trial.RunOnGpu([&](const Gpu& gpu) {
      FLEXOPS_RETURN_IF_ERROR(
          InvertLists<Gpu, int32_t>()(gpu, {graph[gpu], inverse[gpu], inverse_splits[gpu]}));
      return FlexPool<Gpu, float>()(
          gpu, {graph[gpu], 3, Reduction::kSum, features[gpu], sums[gpu], counts[gpu]});
    });
  }
}

void TooManyWeightsAreRefused() {
  Trial trial;
  trial.RunOnGpu([](const Gpu& gpu) {
    const Lists lists = {"neighbors", 1, 1, 1, nullptr, 0, false, 0, nullptr};
    const Terms<float> terms = {lists, 3, 1 << 15, nullptr, {}, {}};
    const Status status = FlexConvWeightGrad<Gpu, float>()(gpu, {terms, 1 << 14, {}, {}, {}});
    if (status.message.find("fewer than 2^31 weights") == std::string::npos) {
      throw std::runtime_error("no refusal: " + status.message);
    }
    return Status();
  });
}

// Results that are not empty, from inputs that are.
void EmptyInputs() {
  for (GraphSizes sizes : {GraphSizes{0, 4, 4, 2}, {2, 0, 5, 3}, {2, 5, 0, 3}, {2, 5, 5, 0}}) {
    CheckRandom<float, float>(sizes, {3, 4, 4});
  }
  CheckRandom<float, float>({2, 9, 9, 3}, {3, 0, 4});
  CheckRandom<float, float>({2, 9, 9, 3}, {3, 4, 0});
}

void EmptyResults() {
  CheckKnn<float>({{}, 3, 4});
  CheckKnn<float>({Uniform<float>(30), 3, 4, 1, std::vector<float>()});
  CheckRandom<float, float>({0, 5, 5, 3}, {3, 0, 4});
}

const Cases cases({
    {"lists_float32", Types<float>},
    {"lists_float64", Types<double>},
    {"lists_float16", Types<Float16>},
    {"lists_bfloat16", Types<BFloat16>},
    {"lists_channels", Channels},
    {"lists_dimensions", Dimensions},
    {"lists_long", LongLists},
    {"lists_shared_neighbor", EveryPointSharesOneNeighbor},
    {"lists_many_rows", ManyRows},
    {"lists_bad_indices", BadIndicesAreSkipped},
    {"lists_bad_splits", BadSplitsStayInBounds},
    {"lists_too_many_weights", TooManyWeightsAreRefused},
    {"group_widths", GroupWidths},
    {"empty_inputs", EmptyInputs},
    {"empty_results", EmptyResults},
});

}  // namespace
}  // namespace flexops
