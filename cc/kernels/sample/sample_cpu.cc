#include "cc/kernels/common/simd.h"
#include "cc/kernels/sample/farthest_simd.h"
#include "cc/kernels/sample/sample.h"

FLEXOPS_SIMD_BEGIN
namespace {

// Calls choose(cloud, indices, count, worker), which returns how many it chose, and pads the rest.
template <typename Choose>
void SampleEachCloud(const Cpu& cpu, int64_t clouds, const Samples& samples, Choose&& choose) {
  cpu.ParallelFor(clouds, [&](int64_t cloud, int worker) {
    int32_t* const indices = samples.indices + samples.Begin(cloud);
    const int64_t count = samples.Size(cloud);
    std::fill(indices + choose(cloud, indices, count, worker), indices + count, -1);
  });
}

template <typename T, int kDims>
void SampleTrees(const Cpu& cpu, const FarthestPointsArgs<T>& args) {
  using Sampler = FarthestSampler<T, kDims>;
  Forest<T, kDims> forest(cpu, args.points, args.dims);
  forest.BuildTrees(cpu);
  const int64_t clouds = args.points.count;
  const int64_t largest = args.points.LargestSize();
  const auto trees =
      cpu.AllocatePerWorker<char>(clouds, Sampler::Tree::Bytes(largest, forest.layout().dims()));
  const auto taken = cpu.AllocatePerWorker<typename Sampler::Point>(clouds, 2 * largest);
  SampleEachCloud(cpu, clouds, args.samples,
                  [&](int64_t cloud, int32_t* indices, int64_t count, int worker) {
                    const int64_t size = forest.Root(cloud).count;
                    count = std::min(count, size);
                    if (count == 0) return count;
                    typename Sampler::Tree tree(cpu, forest, cloud, trees[worker]);
                    const double share = 1.0 * args.points.Size(cloud) / args.points.total();
                    Sampler(cpu, std::lround(share * cpu.workers()), tree, size, taken[worker])
                        .Sample(count, indices);
                    return count;
                  });
}

template <typename T>
Status SampleFarthest(const Cpu& cpu, const FarthestPointsArgs<T>& args) {
  const int64_t total = args.samples.Begin(args.points.count);
  if (total == 0 || args.points.total() == 0) {
    std::fill_n(args.samples.indices, total, -1);
    return {};
  }
  const ScopedFlushSubnormals exact(false);
  args.dims <= 3 ? SampleTrees<T, 3>(cpu, args) : SampleTrees<T, 0>(cpu, args);
  return {};
}

struct Ranked {
  bool operator<(const Ranked& other) const {
    return score > other.score || (score == other.score && index < other.index);
  }

  double score;
  int32_t index;
};

Status SampleHighest(const Cpu& cpu, const HighestScoresArgs<double>& args) {
  const Clouds<double>& scores = args.scores;
  if (args.samples.Begin(scores.count) == 0) return {};
  const ScopedFlushSubnormals exact(false);
  const auto scratch = cpu.AllocatePerWorker<Ranked>(scores.count, scores.LargestSize());
  SampleEachCloud(cpu, scores.count, args.samples,
                  [&](int64_t cloud, int32_t* indices, int64_t count, int worker) {
                    Ranked *const begin = scratch[worker], *end = begin;
                    for (int64_t i = 0; i < scores.Size(cloud); ++i) {
                      *end = {scores.coordinates[scores.Begin(cloud) + i],
                              static_cast<int32_t>(scores.FirstIndex(cloud) + i)};
                      end += !std::isnan(end->score);
                    }
                    count = std::min<int64_t>(count, end - begin);
                    std::nth_element(begin, begin + count, end);
                    std::sort(begin, begin + count);
                    for (int64_t i = 0; i < count; ++i) indices[i] = begin[i].index;
                    return count;
                  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(FarthestPoints, ThisCpu, HWY_NAMESPACE::SampleFarthest)
FLEXOPS_DEFINE_FUNCTOR(HighestScores, ThisCpu, double, HWY_NAMESPACE::SampleHighest)
}  // namespace flexops
