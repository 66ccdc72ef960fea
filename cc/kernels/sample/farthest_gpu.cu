// Chooses among three ways to the same farthest points.
#include "cc/kernels/sample/farthest_rounds.cuh"
#include "cc/kernels/sample/farthest_serial.cuh"
#include "cc/kernels/sample/farthest_small.cuh"
#include "cc/kernels/sample/samples.cuh"

namespace flexops {
namespace {

// The host cannot ask when the rounds are done, so it launches about twice as many as even clouds
// need. The serial kernel takes whatever they leave.
template <typename T>
int RoundsFor(const FarthestPointsArgs<T>& args) {
  constexpr int kFewestSamples = 1024, kRoundsPerDoubling = 10;
  int64_t most = 0;
  for (int64_t cloud = 0; cloud < args.points.count; ++cloud) {
    most = Max(most, Min(args.samples.Size(cloud), args.points.Size(cloud)));
  }
  if (most < kFewestSamples || args.points.total() > INT32_MAX) return 0;
  return kRoundsPerDoubling * (std::log2(most) - 3);
}

template <typename T>
struct ScoreSample {
  FLEXOPS_DEVICE void operator()(int64_t position) const {
    const Clouds<T>& clouds = distances.forest.leaves.clouds;
    const PointKey key = distances.forest.keys[position];
    const double taken_at = distances.taken_at[position];
    scores[clouds.Begin(key.cloud()) - clouds.FirstIndex(key.cloud()) + key.index] =
        taken_at >= 0 ? taken_at : std::numeric_limits<double>::quiet_NaN();
  }

  Distances<T> distances;
  double* scores;
};

template <typename T>
Status SampleFarthest(const Gpu& gpu, const FarthestPointsArgs<T>& args) {
  const Clouds<T>& points = args.points;
  if (args.samples.Begin(points.count) == 0) return {};
  Samples samples;
  FLEXOPS_RETURN_IF_ERROR(UploadSamples(gpu, args.samples, points.count, samples));
  if (IsSmall(args)) return SampleSmallClouds(gpu, args, samples);

  const int64_t largest = points.LargestSize();
  Distances<T> distances = {};
  FLEXOPS_RETURN_IF_ERROR(StartDistances(gpu, points, args.dims, distances));
  const int rounds = RoundsFor(args);
  if (rounds == 0) return SampleSerially(gpu, distances, largest, samples, nullptr);

  const int32_t* settled;
  FLEXOPS_RETURN_IF_ERROR(SampleInRounds(gpu, distances, largest, samples, rounds, &settled));
  FLEXOPS_RETURN_IF_ERROR(SampleSerially(gpu, distances, largest, samples, settled));
  double* const scores = gpu.Allocate<double>(points.total());
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, points.total(), ScoreSample<T>{distances, scores}));
  return HighestScores<Gpu, double>()(
      gpu, {{scores, points.count, points.size, points.splits}, args.samples});
}

}  // namespace

FLEXOPS_DEFINE_POSITION_FUNCTORS(FarthestPoints, Gpu, SampleFarthest)

}  // namespace flexops
