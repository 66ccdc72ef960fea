// Sorts the batch by score and then, stably, by cloud, and takes the first points of each cloud.
#include "cc/kernels/common/sort.cuh"
#include "cc/kernels/sample/samples.cuh"
#include "cc/kernels/spatial/morton.cuh"
#include "cc/kernels/spatial/runs.cuh"

namespace flexops {
namespace {

// Keys rise as scores fall, and a NaN's is the last.
struct LabelScore {
  FLEXOPS_DEVICE void operator()(int64_t point) const {
    const double score = scores[point];
    const uint64_t bits = score == 0 ? 0 : BitsOf(score);
    keys[point] = score != score ? UINT64_MAX : score < 0 ? bits : INT64_MAX - bits;
    points[point] = point;
  }

  const double* scores;
  uint64_t* keys;
  int32_t* points;
};

struct LabelCloud {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    keys[i] =
        PartitionPoint(clouds.count, [&](int64_t c) { return clouds.Begin(c + 1) <= points[i]; });
  }

  Clouds<double> clouds;
  const int32_t* points;
  uint64_t* keys;
};

struct TakeSample {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t cloud =
        PartitionPoint(clouds.count, [&](int64_t c) { return samples.Begin(c + 1) <= i; });
    const int64_t rank = i - samples.Begin(cloud), begin = clouds.Begin(cloud);
    int32_t index = -1;
    if (rank < clouds.Size(cloud)) {
      const int32_t point = points[begin + rank];
      const double score = clouds.coordinates[point];
      if (score == score) index = clouds.FirstIndex(cloud) + point - begin;
    }
    samples.indices[i] = index;
  }

  Clouds<double> clouds;
  const int32_t* points;  // sorted
  Samples samples;
};

Status SampleHighest(const Gpu& gpu, const HighestScoresArgs<double>& args) {
  const Clouds<double>& scores = args.scores;
  const int64_t count = args.samples.Begin(scores.count), total = scores.total();
  if (count == 0) return {};
  if (total > INT32_MAX) {
    return InvalidArgument("a GPU samples from fewer than 2^31 points at once, got ", total);
  }
  Samples samples;
  Runs<double, 1> runs;
  FLEXOPS_RETURN_IF_ERROR(UploadSamples(gpu, args.samples, scores.count, samples));
  FLEXOPS_RETURN_IF_ERROR(CutIntoRuns(gpu, scores, runs));
  uint64_t* const keys = gpu.Allocate<uint64_t>(2, total);  // before and after a sort
  int32_t *points = gpu.Allocate<int32_t>(total), *sorted = gpu.Allocate<int32_t>(total);
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, total, LabelScore{scores.coordinates, keys, points}));
  FLEXOPS_RETURN_IF_ERROR(SortPairs(gpu, total, UINT64_MAX, keys, points, keys + total, sorted));
  if (scores.count > 1) {
    std::swap(points, sorted);
    FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, total, LabelCloud{runs.clouds, points, keys}));
    FLEXOPS_RETURN_IF_ERROR(
        SortPairs(gpu, total, scores.count - 1, keys, points, keys + total, sorted));
  }
  return ForEach(gpu, count, TakeSample{runs.clouds, sorted, samples});
}

}  // namespace

FLEXOPS_DEFINE_FUNCTOR(HighestScores, Gpu, double, SampleHighest)

}  // namespace flexops
