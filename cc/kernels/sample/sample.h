// Choosing points from each cloud of a batch. No point is chosen twice, and a cloud that runs out
// is padded with -1.
#ifndef CC_KERNELS_SAMPLE_SAMPLE_H_
#define CC_KERNELS_SAMPLE_SAMPLE_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"
#include "cc/kernels/spatial/clouds.h"

namespace flexops {

// Each cloud's share of the output.
struct Samples {
  constexpr int64_t Begin(int64_t cloud) const { return splits ? splits[cloud] : cloud * size; }
  constexpr int64_t Size(int64_t cloud) const { return Begin(cloud + 1) - Begin(cloud); }

  int32_t* indices;
  int64_t size;           // for each cloud, unless there are splits
  const int64_t* splits;  // [clouds + 1], in host memory; or null
};

// Exact farthest-point sampling, with Knn's d². It starts at a cloud's first real point, and ties
// go to the lower index. A point with a NaN or infinite coordinate is never chosen.
template <typename T>
struct FarthestPointsArgs {
  Clouds<T> points;
  int64_t dims;
  Samples samples;
};
FLEXOPS_DECLARE_FUNCTOR(FarthestPoints);

// The points with the highest scores, in that order. Ties go to the lower index, and a NaN is
// never chosen. T is double.
template <typename T>
struct HighestScoresArgs {
  Clouds<T> scores;  // one value for each point
  Samples samples;
};
FLEXOPS_DECLARE_FUNCTOR(HighestScores);

}  // namespace flexops

#endif  // CC_KERNELS_SAMPLE_SAMPLE_H_
