// Offsets, kernel point convolution and sparse convolution.
#include "tests/gpu/slot_trial.h"

namespace flexops {
namespace {

void Types() {
  CheckSlots<float, float>({2, 25, 18, 6}, {3, 8, 12}, 5, /*holes=*/true);
  CheckSlots<double, double>({1, 25, 18, 3}, {2, 7, 5}, 4, /*holes=*/true);
  CheckSlots<Float16, double>({1, 25, 18, 5}, {5, 3, 35}, 3);
  CheckSlots<BFloat16, float>({2, 9, 18, 9}, {1, 5, 2}, 1);
}

// On the emulator, these rows make several bands.
void ManyRows() { CheckSlots<float, float>({1, 150, 140, 15}, {3, 17, 3}, 15); }

// Longer than a segment, which a first pass reduces.
void LongLists() { CheckSlots<float, float>({2, 2, 2, 530}, {3, 2, 3}, 5); }

void Empty() {
  CheckSlots<float, float>({2, 0, 5, 3}, {3, 4, 4}, 2);
  CheckSlots<float, float>({2, 5, 0, 3}, {3, 4, 4}, 2);
  CheckSlots<float, float>({1, 5, 5, 0}, {3, 4, 4}, 0);
  CheckSlots<float, float>({1, 5, 5, 2}, {3, 0, 4}, 2);
  CheckSlots<float, float>({1, 5, 5, 2}, {3, 4, 0}, 2);
}

// The CPU refuses these, so it gets -1 in their place.
void BadIndicesAreSkipped() {
  const GraphSizes sizes = {2, 20, 15, 4};
  const std::vector<int32_t> good = RandomIndices(sizes);
  std::vector<int32_t> bad = good;
  for (size_t i = 0; i < bad.size(); ++i) {
    if (bad[i] < 0) bad[i] = i % 2 ? sizes.sources : INT32_MIN;
  }
  Trial trial;
  const Graph graph = Dense(sizes, trial.Input(good, bad));
  CheckOffsets<float>(trial, graph, 3);
  CheckKernelPoints<float, float>(trial, graph, {3, 4, 5}, 3, false);
  CheckSparse<float>(trial, graph, 4, 5);
}

const Cases cases({{"slot_types", Types},
                   {"slot_many_rows", ManyRows},
                   {"slot_long_lists", LongLists},
                   {"slot_empty", Empty},
                   {"slot_bad_indices", BadIndicesAreSkipped}});

}  // namespace
}  // namespace flexops
