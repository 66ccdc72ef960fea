// Radius searches, which must equal the CPU's exactly.
#include "tests/gpu/radius_trial.h"

namespace flexops {
namespace {

template <typename T>
void Check(std::vector<T> points, int64_t dims, T radius) {
  CheckRadius<T>({std::move(points), dims, 0}, {radius});
}

template <typename T>
void Shapes() {
  for (int size : {0, 1, 31, 33, 500}) Check<T>(Uniform<T>(3 * size), 3, 0.25);
  for (int dims : {1, 2, 5, 33}) Check<T>(Uniform<T>(dims * 100), dims, 0.06 * dims);
  CheckRadius<T>({{}, 3, 0, 1, Uniform<T>(3 * 40)}, {1});
  CheckRadius<T>({Uniform<T>(3 * 40), 3, 0, 1, std::vector<T>()}, {1});
}

// Either side of a run, and with odd and even numbers of passes.
template <typename T>
void LongRows() {
  for (int size : {128, 129, 256, 257, 1100}) {
    CheckRadius<T>({Lattice<T>(3 * size, 8), 3, 0, 1, Uniform<T>(3 * 4)}, {99, 0, 3, 99});
  }
}

template <typename T>
void PackedWithOwnRadii() {
  KnnProblem<T> problem{Uniform<T>(3 * 212), 3, 0};
  problem.splits = {0, 5, 5, 12, 76, 76, 212, 212};
  CheckRadius(problem, Uniform<T>(212, 0, 0.6));
  problem.queries = Uniform<T>(3 * 130, -1, 2);
  problem.query_splits = {0, 0, 9, 20, 90, 91, 125, 130};
  CheckRadius(problem, Uniform<T>(130, 0, 0.6));
}

template <typename T>
void TiesAndBoundaries() {
  for (T radius : {T{0}, T{1}, std::sqrt(T{2}), std::nextafter(std::sqrt(T{2}), T{0})}) {
    Check(Lattice<T>(3 * 300, 6), 3, radius);
  }
  Check<T>(std::vector<T>(3 * 140, 2.5), 3, 0);
}

template <typename T>
void ExtremeValues() {
  using Limits = std::numeric_limits<T>;
  const T kinds[] = {NAN, kInfinity<T>, -kInfinity<T>};
  for (T scale : {T{1}, Limits::max(), std::sqrt(Limits::min()) / 8, 100 * Limits::denorm_min()}) {
    auto points = Uniform<T>(3 * 70, -1, 1);
    for (T& value : points) value *= scale;
    for (size_t i = 0; i < points.size(); i += 11) points[i] = kinds[i % 3];
    for (T radius : {scale / 2, kInfinity<T>}) Check(points, 3, radius);
  }
}

void ExpectRefusal(const std::vector<float>& radii, const std::string& got) {
  std::string message = "a bad radius was accepted";
  try {
    RadiusTrial<float>({{0, 1, 2}, 1, 0}, radii).EdgesAskedFor();
  } catch (const std::runtime_error& error) {
    message = error.what();
  }
  if (message != "radius must be 0 or more, got " + got) throw std::runtime_error(message);
}

void BadRadii() {
  ExpectRefusal({-2}, "-2");
  ExpectRefusal({1, NAN, -1}, "nan for query 1");
}

const Cases cases({
    {"radius_shapes", Both(Shapes<float>, Shapes<double>)},
    {"radius_long_rows", Both(LongRows<float>, LongRows<double>)},
    {"radius_packed", Both(PackedWithOwnRadii<float>, PackedWithOwnRadii<double>)},
    {"radius_ties", Both(TiesAndBoundaries<float>, TiesAndBoundaries<double>)},
    {"radius_extreme_values", Both(ExtremeValues<float>, ExtremeValues<double>)},
    {"radius_bad_radii", BadRadii},
    {"radius_refusal", [] { CheckRefusal(60'000, 40, 20'000); }},
});

}  // namespace
}  // namespace flexops
