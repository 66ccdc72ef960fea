// A search is exact in any order, so only these cases see a fault in the Morton sort.
#include <algorithm>

#include "cc/kernels/spatial/forest.cuh"
#include "tests/gpu/emulator/counting.h"
#include "tests/gpu/geometry_trial.h"
#include "tests/gpu/knn_trial.h"

namespace flexops {
namespace {

// Compares the sort with the standard library's, and returns how many keys it left to the merges.
template <typename T>
int64_t CheckOrder(const std::vector<T>& values, int64_t dims, const Shares& shares) {
  const Clouds<T> clouds = shares.Of(values.data());
  std::vector<PointKey> expected;
  for (int64_t cloud = 0; cloud < clouds.count; ++cloud) {
    for (int32_t i = 0; i < clouds.Size(cloud); ++i) {
      const bool real = IsReal(&values[(clouds.Begin(cloud) + i) * dims], dims);
      expected.push_back({uint32_t(2 * cloud + !real), int32_t(clouds.FirstIndex(cloud) + i)});
    }
  }
  std::sort(expected.begin(), expected.end(), MortonOrder<T>{values.data(), dims, clouds.size});

  const auto sort = [&](const Gpu& gpu) -> Status {
    Forest<T> forest;
    FLEXOPS_RETURN_IF_ERROR(SortClouds(gpu, clouds, dims, forest));
    for (size_t i = 0; i < expected.size(); ++i) {
      if (forest.keys[i].group != expected[i].group || forest.keys[i].index != expected[i].index) {
        return InvalidArgument("the wrong point is at ", i, " in ", dims, " dimensions");
      }
    }
    return {};
  };
  return emulator::Counted(emulator::counters.tied_keys, [&] { Trial().RunOnGpu(sort); });
}

template <typename T>
int64_t CheckOrder(const std::vector<T>& values, int64_t dims = 3) {
  return CheckOrder(values, dims, {1, static_cast<int64_t>(values.size()) / dims});
}

template <typename T>
void AnyValues() {
  using Limits = std::numeric_limits<T>;
  // Either side of where a key loses its digits, its level and some of its signs.
  for (int dims : {1, 2, 3, 7, 50, 51, 52, 54, 55, 64, 65}) {
    CheckOrder(Uniform<T>(dims * 90, -1, 1), dims);
    CheckOrder(Uniform<T>(dims * 90, -3, -2), dims);
    CheckOrder(Lattice<T>(dims * 90, 4), dims);
  }
  for (T scale : {Limits::max(), Limits::min(), 100 * Limits::denorm_min()}) {
    auto values = Uniform<T>(3 * 200, -1, 1);
    for (T& value : values) value *= scale;
    CheckOrder(values);
  }
  auto values = Uniform<T>(3 * 600, -1, 1);
  for (T& value : values) {
    value = std::ldexp(
        value, int(Generator()() % (2 * Limits::max_exponent + 30)) - Limits::max_exponent - 30);
  }
  CheckOrder(values, 3, {4, 150});
  for (size_t i = 0; i < values.size(); i += 7) values[i] = i % 2 ? NAN : -INFINITY;
  CheckOrder(values, 3, Shares({0, 1, 1, 3, 6, 300, 600}));
  CheckOrder(std::vector<T>{NAN, NAN, 2, NAN, 1}, 1);  // no pivot is found
}

// A tight cluster far from the pivot has one key. These lie either side of each merge's length.
template <typename T>
void LongTies() {
  for (int length : {2, 4, 5, 16, 17, 64, 65, 256, 257, 1100}) {
    auto values = Uniform<T>(3 * (2 * length + 1));
    for (int i = 0; i < length; ++i) values[3 * i] = 1e30;
    emulator::ExpectCount("tied keys", CheckOrder(values), length - 1, length - 1);
    CheckOrder(values, 3, Shares({0, 0, 2 * length + 1}));
  }
}

void KeysTellPointsApart() {
  constexpr int kPoints = 8000;
  const auto expect_few_ties = [](const char* what, const auto& values, int64_t unreal = 0) {
    emulator::ExpectCount(what, CheckOrder(values) - unreal, 0, kPoints / 200);
  };
  auto points = Uniform<float>(3 * kPoints, -1, 1);
  expect_few_ties("around the origin", points);
  for (int i = 0; i < 20; ++i) points[i * 100] = i % 2 ? 1e7f * i : -1e30f;
  expect_few_ties("with outliers", points);

  auto ground = Uniform<double>(3 * kPoints, 0, 50);
  for (int i = 0; i < kPoints; ++i) {
    ground[3 * i] += 512'300, ground[3 * i + 1] += 6'277'500;
    ground[3 * i + 2] = ground[3 * i + 2] / 500 - 0.05;
  }
  std::fill_n(ground.begin(), 3, 0);
  expect_few_ties("flat ground in map coordinates", ground);
  ground.resize(3 * 3 * kPoints, NAN);
  expect_few_ties("mostly padding", ground, 2 * kPoints - 1);
}

const Cases cases({
    {"morton_any_values", Both(AnyValues<float>, AnyValues<double>)},
    {"morton_long_ties", Both(LongTies<float>, LongTies<double>)},
    {"morton_keys_tell_points_apart", KeysTellPointsApart},
});

}  // namespace
}  // namespace flexops
