// Cases that count work, which only the emulator can do without a clock.
#include "tests/gpu/emulator/emulator.h"
#include "tests/gpu/knn_trial.h"

namespace flexops {
namespace {

constexpr int kPoints = 16000;

// The votes that a tree search takes: a few for each node that a warp visits.
double Votes(const std::vector<float>& points, const std::vector<float>& queries = {}) {
  KnnProblem<float> problem{points, 3, 16};
  problem.methods = {KnnMethod::kTree};
  if (!queries.empty()) problem.queries = queries;
  const int64_t before = emulator::counters.exchanges;
  CheckKnn(problem);
  return emulator::counters.exchanges - before;
}

void ExpectVotes(double votes, double limit, const char* what) {
  std::printf("  %s: %.0f votes, at most %.0f\n", what, votes, limit);
  if (!(votes > 0 && votes <= limit))
    throw std::runtime_error(std::string("too much work: ") + what);
}

void SearchIsNotQuadratic() {
  const auto uniform = Uniform<float>(3 * kPoints);
  const double usual = Votes(uniform);
  ExpectVotes(usual, 7 * Votes(Uniform<float>(3 * kPoints / 4)), "four times the points");
  ExpectVotes(Votes(std::vector<float>(3 * kPoints, 1)), 3 * usual, "equal points");
  auto outliers = uniform;
  for (int i = 0; i < 20; ++i) outliers[i * 100] = i % 2 ? 1e7f * i : -1e30f;
  ExpectVotes(Votes(outliers), 2 * usual, "far outliers");
  auto holes = uniform;
  for (int i = 0; i < kPoints; i += 2) holes[3 * i] = NAN;
  ExpectVotes(Votes(holes), usual, "half the points NaN");
  ExpectVotes(Votes(uniform, Uniform<float>(3 * kPoints)), 2 * usual, "separate queries");
}

void EmptyInputsLaunchNothing() {
  const int64_t before = emulator::counters.launches;
  Cases::Run("empty_results");
  if (emulator::counters.launches != before) throw std::runtime_error("a kernel was launched");
}

const Cases cases({
    {"search_is_not_quadratic", SearchIsNotQuadratic},
    {"empty_inputs_launch_nothing", EmptyInputsLaunchNothing},
});

}  // namespace
}  // namespace flexops
