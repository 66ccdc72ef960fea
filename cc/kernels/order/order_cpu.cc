// A radix sort from the highest digit down, so that all passes but the first stay in the cache.
#include <numeric>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/order/morton_key.h"
#include "cc/kernels/order/order.h"

FLEXOPS_SIMD_BEGIN
namespace {

struct [[gnu::packed]] Keyed {
  uint64_t key;
  int32_t point;  // within the cloud
};

// One cloud's outputs.
struct Permutation {
  HWY_INLINE void Set(int64_t place, int32_t point) const {
    order[place] = first_index + point;
    ranks[point] = first_index + place;
  }

  int32_t *order, *ranks;
  int64_t first_index;
};

constexpr int64_t kPointsPerTask = 1 << 14;

// Sorts the places [begin, end) of `from` stably into the result. Those of `spare` are free.
void Sort(const Cpu& cpu, Keyed* from, Keyed* spare, int32_t begin, int32_t end,
          const Permutation& result) {
  constexpr int kFew = 16, kMaxDigitBits = 11;
  if (end - begin <= kFew) {
    // Counting the smaller keys takes no branch that could be mispredicted.
    uint64_t keys[kFew];
    const int count = end - begin;
    for (int i = 0; i < count; ++i) keys[i] = from[begin + i].key * kFew + i;
    for (int i = 0; i < count; ++i) {
      int smaller = 0;
      for (int j = 0; j < count; ++j) smaller += keys[j] < keys[i];
      result.Set(begin + smaller, from[begin + i].point);
    }
    return;
  }
  uint64_t differing = 0;
  for (int32_t i = begin; i < end; ++i) differing |= from[i].key ^ from[begin].key;
  if (differing == 0) {
    for (int32_t i = begin; i < end; ++i) result.Set(i, from[i].point);
    return;
  }
  const int bits = std::min<int>(hwy::FloorLog2(end - begin), kMaxDigitBits), digits = 1 << bits;
  const int shift = std::max(64 - __builtin_clzll(differing) - bits, 0);
  const auto digit = [=](int32_t i) { return from[i].key >> shift & (digits - 1); };
  // A digit's cursor ends where the next digit starts.
  int32_t starts[(1 << kMaxDigitBits) + 2];
  std::fill_n(starts, digits + 2, 0);
  starts[0] = begin;
  for (int32_t i = begin; i < end; ++i) ++starts[digit(i) + 2];
  std::partial_sum(starts, starts + digits + 2, starts);
  for (int32_t i = begin; i < end; ++i) spare[starts[digit(i) + 1]++] = from[i];

  const auto sort_digits = [&](int64_t first, int64_t stop, int) {
    for (int64_t i = first; i < stop; ++i) {
      if (starts[i] < starts[i + 1]) Sort(cpu, spare, from, starts[i], starts[i + 1], result);
    }
  };
  if (end - begin < 2 * kPointsPerTask) return sort_digits(0, digits, 0);
  cpu.ParallelRanges(digits, 16, sort_digits);
}

template <typename T>
Status OrderClouds(const Cpu& cpu, const SpatialOrderArgs<T>& args) {
  const Clouds<T>& clouds = args.points;
  const int64_t total = clouds.total();
  if (total == 0) return {};
  Keyed* const keyed = cpu.Allocate<Keyed>(2, total);
  const auto order_cloud = [&](int64_t cloud) {
    const int64_t begin = clouds.Begin(cloud), size = clouds.Size(cloud);
    const T* const points = clouds.coordinates + 3 * begin;
    Keyed* const own = keyed + 2 * begin;
    Bounds<T> bounds;
    for (int64_t i = 0; i < size; ++i) bounds.Add(points + 3 * i);
    cpu.ParallelRanges(size, kPointsPerTask, [=](int64_t first, int64_t stop, int) {
      const T half_edge = bounds.HalfEdge();
      for (int32_t i = first; i < stop; ++i) {
        own[i] = {MortonKey(points + 3 * int64_t{i}, bounds, half_edge), i};
      }
    });
    Sort(cpu, own, own + size, 0, size,
         {args.order + begin, args.ranks + begin, clouds.FirstIndex(cloud)});
  };
  cpu.ParallelRanges(clouds.count, 1 + kPointsPerTask / CeilDiv(total, clouds.count),
                     [&](int64_t begin, int64_t end, int) {
                       for (int64_t cloud = begin; cloud < end; ++cloud) order_cloud(cloud);
                     });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(SpatialOrder, ThisCpu, HWY_NAMESPACE::OrderClouds)
}  // namespace flexops
