// Running sums, one-hot codes and permutations.
#include "tests/gpu/tensor_trial.h"

namespace flexops {
namespace {

// Either side of a step and a chunk, for each width of a warp.
void CumsumSizes() {
  for (int length : {1, 31, 33, 1024, 1025}) CheckCumsum<float>({1, length, 1});
  for (int columns : {2, 3, 7, 16, 17, 33}) CheckCumsum<float>({2, 300 / columns + 33, columns});
  CheckCumsum<float>({700, 3, 1});
  CheckCumsum<float>({80, 16, 1});
  CheckCumsum<float>({3, 1100, 1});
}

// Three levels of totals, each with segments that start within it.
void CumsumLevels() {
  CheckCumsum<uint32_t>({1, 1100, 17});
  CheckCumsum<uint32_t>({2, 2200, 17, {0, 3, 1024, 1024, 1030, 2200}, {1, 2}});
  CheckCumsum<uint32_t>({1, 4200, 9, {0, 50, 4199, 4200}, {0, 3}});
}

void CumsumSegments() {
  for (int columns : {1, 5}) {
    CheckCumsum<float>({2, 1100, columns, {0, 0, 1, 33, 33, 64, 1024, 1099, 1100, 1100}});
  }
  std::vector<int64_t> splits = {0};  // more than one launch carries
  while (splits.size() < 1000) splits.push_back(splits.back() + Generator()() % 4);
  CheckCumsum<float>({1, splits.back(), 1, splits});
}

template <typename T>
void CumsumType() {
  CheckCumsum<T>({1, 1100, 1, {}, {0, 3}});
  CheckCumsum<T>({2, 40, 20, {0, 7, 40}, {1, 2}});
}

void CumsumTypes() {
  CumsumType<double>();
  CumsumType<Float16>();
  CumsumType<BFloat16>();
  CumsumType<uint64_t>();
  CheckCumsum({1, 5000, 1, {}, {0}}, std::vector<Float16>(5000, FromDouble<Float16>(1)));
  CheckCumsum({1, 2000, 1, {}, {0}}, Uniform<double>(2000, -1, 1), 2000);
}

// An infinity or NaN reaches neither its own exclusive sum nor another segment.
void CumsumNotFinite() {
  for (int columns : {1, 32}) {
    const int64_t length = columns == 1 ? 2100 : 70;
    auto values = ExactTerms<float>(length * columns);
    values[columns] = INFINITY;
    values[values.size() - 2 * columns] = NAN;
    CheckCumsum({1, length, columns, {0, 3, length - 3, length}}, values);
  }
}

void OneHotShapes() {
  for (int depth : {1, 2, 3, 4, 5, 21}) {
    CheckOneHot<uint32_t, int32_t>(67, depth, 1);
    CheckOneHot<uint32_t, int64_t>(1, depth, 67);
    CheckOneHot<uint32_t, int32_t>(5, depth, 3);
  }
  CheckOneHot<uint32_t, int64_t>(3, 1500, 1);
  CheckOneHot<uint8_t, int64_t>(9, 7, 5);
  CheckOneHot<uint16_t, int32_t>(9, 7, 5);
  CheckOneHot<uint64_t, int32_t>(9, 7, 5);
}

void PermuteOrders() {
  Permutation permutation = {{}, {0, 1, 2, 3}};
  do {
    for (const auto& sizes : {std::array<int64_t, 4>{2, 3, 4, 5}, {5, 1, 2, 35}}) {
      permutation.sizes = sizes;
      CheckPermute<uint32_t>(permutation);
    }
  } while (std::next_permutation(permutation.order.begin(), permutation.order.end()));
}

// Each shape of tile, with a remainder on both sides.
void PermuteTiles() {
  for (int side : {2, 3, 5, 9, 17, 33}) {
    CheckPermute<uint32_t>({{1, 2, side, 1100 / side + 37}, {0, 1, 3, 2}});
    CheckPermute<uint32_t>({{1, 2, 1100 / side + 37, side}, {0, 1, 3, 2}});
  }
  for (const auto& order : {std::array<int, 4>{3, 0, 1, 2}, {2, 1, 0, 3}}) {
    CheckPermute<uint8_t>({{3, 3, 5, 38}, order});
    CheckPermute<uint16_t>({{3, 3, 5, 38}, order});
    CheckPermute<uint64_t>({{3, 3, 5, 38}, order});
  }
  CheckPermute<uint32_t>({{1, 1, 1, 1}, {3, 2, 1, 0}});
}

void EmptyTensors() {
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t a = axis == 0 ? 0 : 2, b = axis == 1 ? 0 : 2, c = axis == 2 ? 0 : 2;
    CheckCumsum<float>({a, b, c, {0, b}});
    CheckOneHot<uint32_t, int32_t>(a, b, c);
    CheckPermute<uint32_t>({{a, b, c, 3}, {3, 2, 1, 0}});
  }
}

const Cases cases({
    {"cumsum_sizes", CumsumSizes},
    {"cumsum_levels", CumsumLevels},
    {"cumsum_segments", CumsumSegments},
    {"cumsum_types", CumsumTypes},
    {"cumsum_not_finite", CumsumNotFinite},
    {"one_hot_shapes", OneHotShapes},
    {"permute_orders", PermuteOrders},
    {"permute_tiles", PermuteTiles},
    {"empty_tensors", EmptyTensors},
});

}  // namespace
}  // namespace flexops
