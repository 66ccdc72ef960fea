// The tree search: one warp for each leaf of sorted queries, with one query in each lane.
//
// A search says what to do with the points found. It has these members:
//
//   static constexpr int kResidentBlocks
//     How many blocks a multiprocessor must have room for.
//   Collector Start(const Query& query) const
//   void Finish(Collector& collector, const Query& query) const
//     Every lane calls these, before and after its walk.
//
// Its collector has these:
//
//   Candidate<T> worst() const
//     Only points that rank before this are wanted.
//   void Take(uint32_t close, At at)
//     Bit i of `close` says that point i of a leaf is real and no farther than worst(), and at(i)
//     gives it as a Candidate.
#ifndef CC_KERNELS_SPATIAL_WALK_CUH_
#define CC_KERNELS_SPATIAL_WALK_CUH_

#include "cc/kernels/spatial/forest.cuh"

namespace flexops {

// kFewAxes is for up to three dimensions, where the query stays in registers.
template <typename T, typename Collector, bool kFewAxes>
class Walker {
 public:
  FLEXOPS_DEVICE Walker(const Forest<T>& forest, int64_t cloud, const Quad<T>* query, bool active,
                        Collector& collector)
      : forest_(forest),
        shape_(forest.Shape(cloud)),
        begin_(forest.leaves.clouds.Begin(cloud)),
        size_(forest.leaves.clouds.Size(cloud)),
        query_(query),
        first_axes_(*query),
        active_(active),
        collector_(collector) {}

  // The leaf in which a point would be sorted.
  FLEXOPS_DEVICE int HomeOf(const Quad<T>* point) const {
    return PartitionPoint(shape_.leaves - 1, [&](int64_t leaf) {
      const int64_t last = begin_ + leaf * kWarp + kWarp - 1;
      return forest_.Index(last) != kMissing &&
             CompareMorton(reinterpret_cast<const T*>(Point(last)),
                           reinterpret_cast<const T*>(point), forest_.dims) < 0;
    });
  }

  // Starts at the leaf `first` and works outwards. Bit l of `pending` says that the sibling at
  // level l is still to be visited, so there is no stack.
  FLEXOPS_DEVICE void Walk(int first) {
    uint32_t pending = (1u << LevelFor(shape_.leaves)) - 1;
    for (int level = 0;;) {
      if (Descend(first, level, pending)) ScanLeaf(first);
      do {
        if (pending == 0) return;
        level = __ffs(pending) - 1;
        pending &= pending - 1;
        first = ((first >> level) ^ 1) << level;
      } while (first >= shape_.leaves || !__any_sync(kWholeWarp, Wants(Nearest(first, level))));
    }
  }

 private:
  FLEXOPS_DEVICE int64_t quads() const { return kFewAxes ? 1 : forest_.quads; }
  FLEXOPS_DEVICE const Quad<T>* Point(int64_t position) const {
    return forest_.points + position * quads();
  }

  // Sums, in axis order, the squares of the offsets from the query to target(quad, query's quad).
  template <typename Target>
  FLEXOPS_DEVICE T SquaredTo(Target target) const {
    T sum = 0;
    for (int64_t quad = 0; quad < quads(); ++quad) {
      Quad<T> query = first_axes_;
      if (!kFewAxes) query = query_[quad];
      const Quad<T> to = target(quad, query);
#pragma unroll
      for (int i = 0; i < (kFewAxes ? 3 : 4); ++i) sum = AddSquare(sum, to[i] - query[i]);
    }
    return sum;
  }

  FLEXOPS_DEVICE T SquaredToPoint(int64_t position) const {
    return SquaredTo([&](int64_t quad, const Quad<T>&) { return Point(position)[quad]; });
  }

  // No point of the node ranks before this. The index lets masses of equal points be skipped.
  FLEXOPS_DEVICE Candidate<T> Nearest(int first, int level) const {
    const int64_t node = shape_.Node(first, level);
    const Quad<T>* const box = forest_.boxes + 2 * node * quads();
    const T squared = SquaredTo([&](int64_t quad, Quad<T> nearest) {
      const Quad<T> low = box[quad], high = box[quads() + quad];
#pragma unroll
      for (int i = 0; i < 4; ++i) nearest[i] = Min(Max(nearest[i], low[i]), high[i]);
      return nearest;
    });
    return {squared, forest_.lowest[node]};
  }

  FLEXOPS_DEVICE bool Wants(Candidate<T> nearest) const {
    return active_ && nearest < collector_.worst();
  }

  // Moves `first` down to a leaf, by the lanes' vote. False if no lane wants any.
  FLEXOPS_DEVICE bool Descend(int& first, int level, uint32_t& pending) const {
    while ((level = shape_.Level(first, level)) > 0) {
      const int right = first + (1 << --level);
      const Candidate<T> to_left = Nearest(first, level), to_right = Nearest(right, level);
      const uint32_t want_left = __ballot_sync(kWholeWarp, Wants(to_left));
      const uint32_t want_right = __ballot_sync(kWholeWarp, Wants(to_right));
      if ((want_left | want_right) == 0) return false;
      bool go_right = want_left == 0;
      if (want_left != 0 && want_right != 0) {
        const uint32_t prefer_right = __ballot_sync(kWholeWarp, to_right < to_left);
        go_right = __popc(want_right & prefer_right) > __popc(want_left & ~prefer_right);
        pending |= 1u << level;
      }
      if (go_right) first = right;
    }
    return true;
  }

  FLEXOPS_DEVICE void ScanLeaf(int leaf) {
    const int64_t first = begin_ + leaf * kWarp;
    const int count = Min<int>(size_ - leaf * kWarp, kWarp);
    const T limit = active_ ? collector_.worst().squared : -1;
    uint32_t close = 0;
#pragma unroll 4
    for (int i = 0; i < count; ++i) close |= uint32_t{SquaredToPoint(first + i) <= limit} << i;
    const int lane = threadIdx.x % kWarp;
    close &= __ballot_sync(kWholeWarp, lane < count && forest_.keys[first + lane].real());
    collector_.Take(close, [&](int i) {
      return Candidate<T>{SquaredToPoint(first + i), forest_.keys[first + i].index};
    });
  }

  const Forest<T>& forest_;
  TreeShape shape_;
  int64_t begin_;
  int size_;
  const Quad<T>* query_;
  Quad<T> first_axes_;
  bool active_;
  Collector& collector_;
};

// One lane's query.
struct Query {
  bool present;    // false in the lanes after a cloud's last query
  bool active;     // it is present and finite
  int64_t row;     // in the whole batch
  int32_t index;   // as the ops return it
  int64_t points;  // in the cloud that it searches
};

// The points' trees, and the queries in Morton order.
template <typename T>
struct SortedSearch {
  Forest<T> points, queries;
  bool self_query;
};

template <typename T>
Status SortForSearch(const Gpu& gpu, const Clouds<T>& points, const Clouds<T>& queries,
                     bool self_query, int64_t dims, SortedSearch<T>& sorted) {
  sorted = {{}, {}, self_query};
  FLEXOPS_RETURN_IF_ERROR(SortClouds(gpu, points, dims, sorted.points));
  FLEXOPS_RETURN_IF_ERROR(BoundNodes(gpu, points.LargestSize(), sorted.points));
  if (!self_query) return SortClouds(gpu, queries, dims, sorted.queries);
  sorted.queries = sorted.points;
  return {};
}

constexpr int kWalkWarps = 4, kWalkThreads = kWalkWarps * kWarp;  // in a block

template <typename T, typename Search, bool kFewAxes>
__global__ void __launch_bounds__(kWalkThreads, Search::kResidentBlocks)
    WalkKernel(const __grid_constant__ SortedSearch<T> sorted,
               const __grid_constant__ Search search) {
  const Forest<T>&points = sorted.points, &queries = sorted.queries;
  const int lane = threadIdx.x % kWarp;
  for (int64_t slot = int64_t{blockIdx.x} * kWalkWarps + threadIdx.x / kWarp;
       slot < queries.leaves.slots; slot += int64_t{gridDim.x} * kWalkWarps) {
    const auto leaf = queries.leaves.At(slot);
    if (leaf.count == 0) continue;
    const Clouds<T>& clouds = queries.leaves.clouds;
    const int64_t position = leaf.begin + Min(lane, leaf.count - 1);
    const PointKey key = queries.keys[position];
    const Query query = {lane < leaf.count, lane < leaf.count && key.real(),
                         clouds.Begin(leaf.cloud) - clouds.FirstIndex(leaf.cloud) + key.index,
                         key.index, points.leaves.clouds.Size(leaf.cloud)};
    auto collector = search.Start(query);
    if (query.points > 0 && queries.keys[leaf.begin].real()) {
      Walker<T, decltype(collector), kFewAxes> walker(
          points, leaf.cloud, queries.points + position * queries.quads, query.active, collector);
      walker.Walk(sorted.self_query ? leaf.number
                                    : walker.HomeOf(queries.points + leaf.begin * queries.quads));
    }
    search.Finish(collector, query);
  }
}

template <typename T, typename Search>
Status WalkTrees(const Gpu& gpu, const SortedSearch<T>& sorted, const Search& search) {
  const auto kernel =
      sorted.points.dims <= 3 ? WalkKernel<T, Search, true> : WalkKernel<T, Search, false>;
  return Launch(gpu, kernel, {CeilDiv(sorted.queries.leaves.slots, kWalkWarps), kWalkThreads},
                sorted, search);
}

}  // namespace flexops

#endif  // CC_KERNELS_SPATIAL_WALK_CUH_
