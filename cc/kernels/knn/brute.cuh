// Brute force: each thread has a query, and a block passes the points through shared memory.
#ifndef CC_KERNELS_KNN_BRUTE_CUH_
#define CC_KERNELS_KNN_BRUTE_CUH_

#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/knn/best.cuh"
#include "cc/kernels/spatial/runs.cuh"

namespace flexops {

constexpr int kBruteQueries = 64;  // in a block
constexpr int kBrutePoints = 32;   // in a tile
constexpr int kBruteAxes = 32;     // in a tile

template <typename T>
struct BruteTile {
  Quad<T> points[kBruteAxes][kBrutePoints / 4 + 1];
  T queries[kBruteAxes][kBruteQueries + 1];
  T squared[kBrutePoints][kBruteQueries];  // each thread uses only its own column
};

// Calls store(axis, point, value) for a block of coordinates, in the order of their addresses.
template <typename T, typename Store>
FLEXOPS_DEVICE void Transpose(const T* points, int count, int axes, int64_t dims, Store store) {
  for (int i = threadIdx.x; i < count * axes; i += kBruteQueries) {
    const T value = points[i / axes * dims + i % axes];
    store(i % axes, i / axes, value - value + value);  // ±inf becomes NaN, and so does its d²
  }
}

template <typename T, int kSlots>
__global__ void __launch_bounds__(kBruteQueries)
    BruteKernel(Clouds<T> points, Runs<T, kBruteQueries> queries, int64_t dims,
                Results<T> results) {
  auto& tile = Shared<BruteTile<T>>();
  const int thread = threadIdx.x;
  for (int64_t slot = blockIdx.x; slot < queries.slots; slot += gridDim.x) {
    const auto run = queries.At(slot);
    if (run.count == 0) continue;
    const T* const run_queries = queries.clouds.coordinates + run.begin * dims;
    const T* const cloud = points.coordinates + points.Begin(run.cloud) * dims;
    const int64_t size = points.Size(run.cloud), first_index = points.FirstIndex(run.cloud);
    const bool active = thread < run.count && IsReal(run_queries + thread * dims, dims);
    const ResultRow<T> row(results, thread < run.count, run.begin + thread);
    Best<T, kSlots> best(row, results.squared_radius, size);

    for (int64_t first = 0; first < size; first += kBrutePoints) {
      const int count = Min<int64_t>(size - first, kBrutePoints);
      T squared[kBrutePoints] = {};
      for (int64_t first_axis = 0; first_axis < dims; first_axis += kBruteAxes) {
        const int axes = Min<int64_t>(dims - first_axis, kBruteAxes);
        __syncthreads();
        Transpose(cloud + first * dims + first_axis, count, axes, dims,
                  [&](int axis, int i, T value) { tile.points[axis][i / 4][i % 4] = value; });
        if (first == 0 || dims > kBruteAxes) {
          Transpose(run_queries + first_axis, run.count, axes, dims,
                    [&](int axis, int i, T value) { tile.queries[axis][i] = value; });
        }
        __syncthreads();
        for (int axis = 0; active && axis < axes; ++axis) {
          const T query = tile.queries[axis][thread];
#pragma unroll
          for (int i = 0; i < kBrutePoints; i += 4) {
            const Quad<T> four = tile.points[axis][i / 4];
#pragma unroll
            for (int j = 0; j < 4; ++j) squared[i + j] = AddSquare(squared[i + j], four[j] - query);
          }
        }
      }
      // Each thread then inserts only its own candidates, in step with the others.
      uint32_t close = 0;
#pragma unroll
      for (int i = 0; i < kBrutePoints; ++i) {
        tile.squared[i][thread] = squared[i];
        if (active && i < count && squared[i] <= best.worst().squared) close |= 1u << i;
      }
      for (; close != 0; close &= close - 1) {
        const int i = __ffs(close) - 1;
        best.Offer({tile.squared[i][thread], static_cast<int32_t>(first_index + first + i)});
      }
    }
    best.Finish(row);
    if (active && results.self_query)
      row.PutFirst(first_index + run.number * kBruteQueries + thread);
  }
}

template <typename T>
Status SearchByBruteForce(const Gpu& gpu, const KnnArgs<T>& args, const Results<T>& results) {
  Runs<T, kBruteQueries> queries, points;
  FLEXOPS_RETURN_IF_ERROR(CutIntoRuns(gpu, args.queries, queries));
  points = queries;
  if (!args.self_query) FLEXOPS_RETURN_IF_ERROR(CutIntoRuns(gpu, args.points, points));
  return WithSlots(args.k, [&](auto slots) {
    return Launch(gpu, BruteKernel<T, decltype(slots)::value>,
                  {queries.slots, kBruteQueries, sizeof(BruteTile<T>)}, points.clouds, queries,
                  args.dims, results);
  });
}

}  // namespace flexops

#endif  // CC_KERNELS_KNN_BRUTE_CUH_
