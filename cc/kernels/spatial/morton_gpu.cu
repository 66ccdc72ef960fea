// A radix sort of keys, and then a merge sort within each tie: each run of points with one key.
// The host does not know how long the ties are, so it launches every merge that a cloud could
// need, and those that are not needed end at once.
#include "cc/kernels/common/sort.cuh"
#include "cc/kernels/spatial/morton_key.cuh"

namespace flexops {
namespace {

constexpr int kMergedPieces = 4;

// A position's place in its tie.
struct alignas(8) Tie {
  int32_t offset, length;
};

template <typename T>
struct LabelPoint {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    if (i == 0) *longest_unsorted = 0;
    const auto leaf = leaves.At(i / kWarp);
    const int lane = i % kWarp;
    if (lane >= leaf.count) return;
    const Clouds<T>& clouds = leaves.clouds;
    const T* const point = clouds.coordinates + (leaf.begin + lane) * dims;
    const bool real = IsReal(point, dims);
    uint64_t key = static_cast<uint64_t>(2 * leaf.cloud + !real) << (64 - group_bits);
    if (real) {
      const T* const cloud = clouds.coordinates + clouds.Begin(leaf.cloud) * dims;
      key |= MortonKey(point, PivotOf(cloud, clouds.Size(leaf.cloud), dims), dims) >> group_bits;
    }
    keys[leaf.begin + lane] = key;
    indices[leaf.begin + lane] = clouds.FirstIndex(leaf.cloud) + leaf.number * kWarp + lane;
  }

  Runs<T, kWarp> leaves;
  int64_t dims;
  int group_bits;
  uint64_t* keys;
  int32_t* indices;
  int32_t* longest_unsorted;
};

template <typename T>
struct FindTie {
  FLEXOPS_DEVICE PointKey At(int64_t position) const {
    return {static_cast<uint32_t>(keys[position] >> (64 - group_bits)), indices[position]};
  }

  // How many positions in a row, in one direction and up to `most`, have the same key. Most ties
  // are short, so the search widens before it narrows.
  FLEXOPS_DEVICE int32_t TiedBeside(int64_t position, int direction, int64_t most) const {
    const auto tied = [&](int64_t i) {
      return keys[position + direction * (i + 1)] == keys[position];
    };
    int64_t bound = 0;
    while (bound < most && tied(bound)) bound = 2 * bound + 1;
    return PartitionPoint(Min(bound, most), tied);
  }

  FLEXOPS_DEVICE void operator()(int64_t position) const {
    const int32_t offset = TiedBeside(position, -1, position);
    const int32_t length = offset + 1 + TiedBeside(position, 1, count - 1 - position);
    ties[position] = {offset, length};
    sorted[position] = At(position);
    // Equal points are in order already. The plain read spares most threads their atomic.
    if (offset > 0 && length > *longest_unsorted && order(At(position), At(position - 1))) {
      atomicMax(longest_unsorted, length);
    }
  }

  MortonOrder<T> order;
  int64_t count;
  int group_bits;
  const uint64_t* keys;    // sorted
  const int32_t* indices;  // likewise
  Tie* ties;
  PointKey* sorted;
  int32_t* longest_unsorted;
};

// Each tie is made of sorted pieces. A point counts those before it in the pieces that join its
// own.
template <typename T>
struct MergePieces {
  FLEXOPS_DEVICE void operator()(int64_t position) const {
    if (*longest_unsorted <= needed_above) return;
    const Tie tie = ties[position];
    const PointKey own = from[position];
    const PointKey* const tied = from + (position - tie.offset);
    const int64_t own_first = tie.offset & -piece, first = tie.offset & -(kMergedPieces * piece);
    const int64_t end = Min<int64_t>(first + kMergedPieces * piece, tie.length);
    int64_t place = first + (tie.offset - own_first);
    for (int64_t other = first; other < end; other += piece) {
      if (other == own_first) continue;
      place += PartitionPoint(Min(piece, end - other),
                              [&](int64_t i) { return order(tied[other + i], own); });
    }
    to[position - tie.offset + place] = own;
  }

  MortonOrder<T> order;
  const Tie* ties;
  const int32_t* longest_unsorted;
  int64_t needed_above;
  int64_t piece;  // a power of two
  const PointKey* from;
  PointKey* to;
};

}  // namespace

template <typename T>
Status SortPoints(const Gpu& gpu, const Clouds<T>& clouds, const Runs<T, kWarp>& leaves,
                  MortonOrder<T> order, PointKey* sorted) {
  const int64_t count = clouds.total(), largest = clouds.LargestSize();
  if (count == 0) return {};
  const int group_bits = 64 - __builtin_clzll(2 * clouds.count - 1);
  uint64_t* const keys = gpu.Allocate<uint64_t>(count);
  uint64_t* const sorted_keys = gpu.Allocate<uint64_t>(count);
  int32_t* const indices = gpu.Allocate<int32_t>(2, count);  // before and after the radix sort
  int32_t* const longest_unsorted = gpu.Allocate<int32_t>(1);
  FLEXOPS_RETURN_IF_ERROR(
      ForEach(gpu, leaves.slots * kWarp,
              LabelPoint<T>{leaves, order.dims, group_bits, keys, indices, longest_unsorted}));
  FLEXOPS_RETURN_IF_ERROR(
      SortPairs(gpu, count, UINT64_MAX, keys, indices, sorted_keys, indices + count));

  // What the radix sort has read is free again.
  Tie* const ties = reinterpret_cast<Tie*>(keys);
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, count,
                                  FindTie<T>{order, count, group_bits, sorted_keys, indices + count,
                                             ties, sorted, longest_unsorted}));
  PointKey* const spare = reinterpret_cast<PointKey*>(sorted_keys);
  // Merges are done or skipped in pairs, so the result is always back in `sorted`.
  for (int64_t piece = 1; piece < largest; piece *= kMergedPieces * kMergedPieces) {
    MergePieces<T> merge = {order, ties, longest_unsorted, piece, piece, sorted, spare};
    FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, count, merge));
    merge.piece *= kMergedPieces, merge.from = spare, merge.to = sorted;
    FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, count, merge));
  }
  return {};
}

template Status SortPoints(const Gpu&, const Clouds<float>&, const Runs<float, kWarp>&,
                           MortonOrder<float>, PointKey*);
template Status SortPoints(const Gpu&, const Clouds<double>&, const Runs<double, kWarp>&,
                           MortonOrder<double>, PointKey*);

}  // namespace flexops
