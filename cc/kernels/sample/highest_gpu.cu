// Merge-sorts each cloud by score, and takes the first points of each.
#include "cc/kernels/common/sort.cuh"
#include "cc/kernels/knn/runs.cuh"
#include "cc/kernels/sample/samples.cuh"

namespace flexops {
namespace {

// On one axis, Morton order is the numbers' own, infinities included.
struct LabelScore {
  FLEXOPS_DEVICE void operator()(int64_t slot) const {
    const auto point = points.At(slot);
    if (point.count == 0) return;
    const double score = points.clouds.coordinates[point.begin];
    negated[point.begin] = -score;
    keys[point.begin] = {
        static_cast<uint32_t>(2 * point.cloud + (score != score)),
        static_cast<int32_t>(points.clouds.FirstIndex(point.cloud) + point.number)};
  }

  Runs<double, 1> points;
  double* negated;
  PointKey* keys;
};

struct TakeSample {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t cloud =
        PartitionPoint(clouds.count, [&](int64_t c) { return samples.Begin(c + 1) <= i; });
    const int64_t rank = i - samples.Begin(cloud);
    const PointKey* const key = keys + clouds.Begin(cloud) + Min(rank, clouds.Size(cloud));
    samples.indices[i] = rank < clouds.Size(cloud) && key->real() ? key->index : -1;
  }

  Clouds<double> clouds;
  const PointKey* keys;
  Samples samples;
};

Status SampleHighest(const Gpu& gpu, const HighestScoresArgs<double>& args) {
  const Clouds<double>& scores = args.scores;
  const int64_t count = args.samples.Begin(scores.count);
  if (count == 0) return {};
  Samples samples;
  Runs<double, 1> points;
  FLEXOPS_RETURN_IF_ERROR(UploadSamples(gpu, args.samples, scores.count, samples));
  FLEXOPS_RETURN_IF_ERROR(CutIntoRuns(gpu, scores, points));
  double* const negated = gpu.Allocate<double>(scores.total());
  PointKey* const keys = gpu.Allocate<PointKey>(scores.total());
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, points.slots, LabelScore{points, negated, keys}));
  const MortonOrder<double> order = {negated, 1, scores.splits ? 0 : scores.size};
  FLEXOPS_RETURN_IF_ERROR(SortPoints(gpu, scores.total(), order, keys));
  return ForEach(gpu, count, TakeSample{points.clouds, keys, samples});
}

}  // namespace

FLEXOPS_DEFINE_FUNCTOR(HighestScores, Gpu, double, SampleHighest)

}  // namespace flexops
