// Farthest points of small clouds in up to three dimensions: a block keeps a cloud in its
// registers, and measures every point against every sample.
#ifndef CC_KERNELS_SAMPLE_FARTHEST_SMALL_CUH_
#define CC_KERNELS_SAMPLE_FARTHEST_SMALL_CUH_

#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/sample/farthest.cuh"
#include "cc/kernels/sample/sample.h"
#include "cc/kernels/spatial/runs.cuh"

namespace flexops {

constexpr int kSmallWarps = 8, kSmallThreads = kSmallWarps * kWarp;
template <typename T>
constexpr int kMostPointsInThread = 128 / sizeof(T);

template <typename T>
bool IsSmall(const FarthestPointsArgs<T>& args) {
  return args.dims <= 3 && args.points.LargestSize() <= kSmallThreads * kMostPointsInThread<T>;
}

template <typename T, int kPoints>
__global__ void __launch_bounds__(kSmallThreads, 1)
    FarthestSmallKernel(Clouds<T> clouds, int dims, Samples samples) {
  BlockVote<T, kSmallWarps> vote;
  for (int64_t cloud = blockIdx.x; cloud < clouds.count; cloud += gridDim.x) {
    const T* const coordinates = clouds.coordinates + clouds.Begin(cloud) * dims;
    const int size = clouds.Size(cloud);
    const int32_t first_index = clouds.FirstIndex(cloud);
    const int64_t count = samples.Size(cloud);
    int32_t* const indices = samples.indices + samples.Begin(cloud);

    Quad<T> points[kPoints];
    T distances[kPoints];
    Farthest<T> own;
#pragma unroll
    for (int i = 0; i < kPoints; ++i) {
      const int index = i * kSmallThreads + threadIdx.x;
      const bool real = index < size && IsReal(coordinates + index * dims, dims);
      points[i] = LoadStored(coordinates + index * dims, real ? dims : 0, false);
      distances[i] = real ? kInfinity<T> : -1;
      own.Include({distances[i], index});
    }

    int taken = 0;
    for (; taken < count; ++taken) {
      const Farthest<T> best = vote(OfWarp(own));
      if (best.distance < 0) break;
      if (threadIdx.x == 0) indices[taken] = first_index + best.index;
      const Quad<T> sample = LoadStored(coordinates + best.index * dims, dims, false);
      if (best.index == own.index) {
#pragma unroll
        for (int i = 0; i < kPoints; ++i) {
          distances[i] = best.index / kSmallThreads == i ? -1 : distances[i];
        }
      }
      T farthest = -1;
      int which = 0;
#pragma unroll
      for (int i = 0; i < kPoints; ++i) {
        T squared = 0;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
          squared = AddSquare(squared, points[i][axis] - sample[axis]);
        }
        distances[i] = std::fmin(distances[i], squared);
        if (distances[i] > farthest) which = i;
        farthest = std::fmax(farthest, distances[i]);
      }
      own = {farthest, static_cast<int32_t>(which * kSmallThreads + threadIdx.x)};
    }
    for (int64_t i = taken + threadIdx.x; i < count; i += kSmallThreads) indices[i] = -1;
  }
}

// `samples` has its splits on the device.
template <typename T, int kPoints = 2>
Status SampleSmallClouds(const Gpu& gpu, const FarthestPointsArgs<T>& args, Samples samples) {
  if constexpr (kPoints < kMostPointsInThread<T>) {
    if (args.points.LargestSize() > kPoints * kSmallThreads) {
      return SampleSmallClouds<T, 2 * kPoints>(gpu, args, samples);
    }
  }
  Runs<T, 1> points;
  FLEXOPS_RETURN_IF_ERROR(CutIntoRuns(gpu, args.points, points));
  return Launch(
      gpu, FarthestSmallKernel<T, kPoints>,
      {args.points.count, kSmallThreads, sizeof(typename BlockVote<T, kSmallWarps>::Memory)},
      points.clouds, args.dims, samples);
}

}  // namespace flexops

#endif  // CC_KERNELS_SAMPLE_FARTHEST_SMALL_CUH_
