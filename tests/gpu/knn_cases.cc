// Searches, which must equal the CPU's exactly.
#include "tests/gpu/knn_trial.h"

namespace flexops {
namespace {

template <typename T>
void Check(std::vector<T> points, int64_t dims, int64_t k) {
  CheckKnn<T>({std::move(points), dims, k});
}

// Either side of a leaf, a block and a level of the tree.
template <typename T>
void Sizes() {
  for (int size : {1, 2, 31, 32, 33, 64, 65, 97, 128, 129, 161, 700}) {
    Check(Uniform<T>(3 * size, -1, 1), 3, 8);
  }
}

// Either side of each length of list.
template <typename T>
void Ks() {
  for (int k : {1, 4, 5, 16, 17, 32, 33, 129, 400}) Check(Uniform<T>(3 * 300), 3, k);
}

template <typename T>
void Dimensions() {
  for (int dims : {1, 2, 4, 5, 32, 33, 70}) Check(Uniform<T>(dims * 150, -1, 1), dims, 20);
}

template <typename T>
void Queries() {
  for (int count : {1, 33, 500}) {
    for (int dims : {3, 6}) {
      CheckKnn<T>({Uniform<T>(3 * dims * 200), dims, 5, 3, Uniform<T>(3 * dims * count, -1, 2)});
    }
  }
  CheckKnn<T>({{}, 3, 5, 2, Uniform<T>(2 * 3 * 40)});
}

template <typename T>
void ShortClouds() {
  for (int k : {8, 40}) {
    KnnProblem<T> problem{Uniform<T>(3 * 212), 3, k};
    problem.splits = {0, 5, 5, 12, 76, 76, 212, 212};
    CheckKnn(problem);
    problem.queries = Uniform<T>(3 * 130);
    problem.query_splits = {0, 0, 9, 20, 90, 91, 125, 130};
    CheckKnn(problem);
  }
}

// More splits than one launch carries.
template <typename T>
void ManyClouds() {
  KnnProblem<T> problem{{}, 2, 2};
  problem.splits = {0};
  for (int i = 0; i < 500; ++i) problem.splits.push_back(problem.splits.back() + i % 5);
  problem.points = Uniform<T>(2 * problem.splits.back());
  CheckKnn(problem);
}

template <typename T>
void TiesAndDuplicates() {
  for (int k : {1, 4, 20, 50}) {
    Check(Lattice<T>(3 * 400, 6), 3, k);
    Check(std::vector<T>(3 * 200, 2.5), 3, k);
  }
}

template <typename T>
void Radius() {
  for (T radius : {T{0}, T{1}, std::sqrt(T{2}), std::nextafter(std::sqrt(T{2}), T{0})}) {
    for (int k : {16, 40}) {
      KnnProblem<T> problem{Lattice<T>(3 * 300, 6), 3, k};
      problem.radius = radius;
      CheckKnn(problem);
    }
  }
}

template <typename T>
void NotFinite() {
  const T kinds[] = {NAN, kInfinity<T>, -kInfinity<T>};
  for (int step : {1, 4, 50}) {
    auto points = Uniform<T>(3 * 260), queries = Uniform<T>(3 * 100);
    for (size_t i = 0; i < points.size(); i += step) points[i] = kinds[i % 7 % 3];
    for (size_t i = 0; i < queries.size(); i += 5) queries[i] = kinds[i % 7 % 3];
    for (int k : {16, 140}) {
      CheckKnn<T>({points, 3, k, 2});
      CheckKnn<T>({points, 3, k, 2, queries});
    }
  }
}

// Map coordinates, and squares that overflow or underflow.
template <typename T>
void ExtremeValues() {
  using Limits = std::numeric_limits<T>;
  Check(Uniform<T>(3 * 300, 6277500, 6277550), 3, 8);
  for (T scale : {Limits::max(), 4 * std::sqrt(Limits::max()), std::sqrt(Limits::min()) / 8,
                  Limits::min(), 100 * Limits::denorm_min()}) {
    auto points = Uniform<T>(3 * 150, -1, 1);
    for (T& value : points) value *= scale;
    Check(points, 3, 8);
  }
  auto points = Uniform<T>(3 * 300, -1, 1);
  for (T& value : points) value = std::ldexp(value, int(Generator()() % 270) - 150);
  Check(points, 3, 8);
}

// Where other GPU searches stop, and either side of the automatic choice.
void LargeClouds() {
  for (int size : {4095, 8193}) {
    KnnProblem<float> problem{Uniform<float>(3 * size), 3, 16};
    problem.methods = {KnnMethod::kAuto};
    if (size < 4096) problem.queries = Uniform<float>(3 * 100);
    CheckKnn(problem);
  }
  CheckKnn<float>({Uniform<float>(3 * 2500), 3, 2049, 1, Uniform<float>(3 * 40)});
}

const Cases cases({
    {"knn_sizes", Both(Sizes<float>, Sizes<double>)},
    {"knn_ks", Both(Ks<float>, Ks<double>)},
    {"knn_dimensions", Both(Dimensions<float>, Dimensions<double>)},
    {"knn_queries", Both(Queries<float>, Queries<double>)},
    {"knn_short_clouds", Both(ShortClouds<float>, ShortClouds<double>)},
    {"knn_many_clouds", ManyClouds<float>},
    {"knn_ties_and_duplicates", Both(TiesAndDuplicates<float>, TiesAndDuplicates<double>)},
    {"knn_radius", Both(Radius<float>, Radius<double>)},
    {"knn_not_finite", Both(NotFinite<float>, NotFinite<double>)},
    {"knn_extreme_values", Both(ExtremeValues<float>, ExtremeValues<double>)},
    {"knn_large_clouds", LargeClouds},
});

}  // namespace
}  // namespace flexops
