// Cases that count work, which only the emulator can do without a clock.
#include "tests/gpu/emulator/counting.h"
#include "tests/gpu/geometry_trial.h"
#include "tests/gpu/radius_trial.h"

namespace flexops {
namespace {

constexpr int kPoints = 16000;

using emulator::Counted;
using emulator::counters;
using emulator::ExpectCount;

// The votes that a tree search takes: a few for each node that a warp visits.
int64_t Votes(const std::vector<float>& points, const std::vector<float>& queries = {}) {
  KnnProblem<float> problem{points, 3, 16};
  problem.methods = {KnnMethod::kTree};
  if (!queries.empty()) problem.queries = queries;
  return Counted(counters.exchanges, [&] { CheckKnn(problem); });
}

void ExpectVotes(int64_t votes, int64_t limit, const char* what) {
  ExpectCount(what, votes, 1, limit);
}

void SearchIsNotQuadratic() {
  const auto uniform = Uniform<float>(3 * kPoints);
  const int64_t usual = Votes(uniform);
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

// The serial kernel passes a barrier for each sample, and a round passes one for each level.
// A trial runs twice.
void FarthestPointsAreNotSerial() {
  constexpr int kSamples = 1024;
  const auto sample = [] { CheckFarthest(Uniform<float>(4 * 2100), 4, {1, 2100}, {1, kSamples}); };
  ExpectCount("barriers", Counted(counters.barriers, sample) / 2, 1, kSamples / 4);
}

void OnlyRadiusSearchWaits() {
  const auto voxels = [] {
    CheckVoxelize(Uniform<float>(300), 3, Shares({0, 40, 100}), 0.3f);
    CheckVoxelMeans<float>(100, 30, 3);
  };
  ExpectCount("waits for voxels", Counted(counters.waits, voxels), 0, 0);
  // The trial searches once for the size, and then twice.
  const auto search = [] { CheckRadius<float>({Uniform<float>(300), 3, 0}, {0.3f}); };
  ExpectCount("waits for three searches", Counted(counters.waits, search), 3, 3);
}

void EmptyInputsLaunchNothing() {
  ExpectCount("launches", Counted(counters.launches, [] { Cases::Run("empty_results"); }), 0, 0);
}

const Cases cases({
    {"search_is_not_quadratic", SearchIsNotQuadratic},
    {"farthest_points_are_not_serial", FarthestPointsAreNotSerial},
    {"only_radius_search_waits", OnlyRadiusSearchWaits},
    {"empty_inputs_launch_nothing", EmptyInputsLaunchNothing},
});

}  // namespace
}  // namespace flexops
