// Two passes over blocks of nearby queries: one counts the edges, and one writes them in place.
#include <atomic>
#include <numeric>
#include <optional>
#include <vector>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/radius/balls_simd.h"
#include "cc/kernels/radius/radius.h"

FLEXOPS_SIMD_BEGIN
namespace {

// SquaredRadius in every lane. Non-negative floats order as their bits do.
template <typename T>
HWY_INLINE Vec<T> SquaredRadii(Vec<T> radii) {
  const Tag<T> d;
  const IndexTag<T> di;
  auto bits = hn::BitCast(di, hn::Mul(radii, radii));
  const auto fits = [&](IndexVec<T> squared) FLEXOPS_INLINE_LAMBDA {
    return hn::RebindMask(di, hn::Le(hn::Sqrt(hn::BitCast(d, squared)), radii));
  };
  for (auto fit = fits(bits); !hn::AllTrue(di, fit); fit = fits(bits)) {
    bits = hn::Add(bits, hn::VecFromMask(di, hn::Not(fit)));
  }
  // What follows infinity is NaN, which does not fit.
  const auto one = hn::Set(di, 1);
  for (auto fit = fits(hn::Add(bits, one)); !hn::AllFalse(di, fit);
       fit = fits(hn::Add(bits, one))) {
    bits = hn::Sub(bits, hn::VecFromMask(di, fit));
  }
  return hn::BitCast(d, bits);
}

template <typename T, int kDims>
class Search {
 public:
  Search(const Cpu& cpu, const RadiusSearchArgs<T>& args)
      : cpu_(cpu),
        args_(args),
        points_(cpu, args.points, args.dims, args.queries.LargestSize() >= kMinQueriesForTree),
        queries_(args.self_query
                     ? points_
                     : other_queries_.emplace(cpu, args.queries, args.dims, points_.with_trees())),
        squared_radius_(args.radius_per_query ? 0 : SquaredRadius(args.radii[0])),
        blocks_per_task_(
            std::clamp<int64_t>(queries_.count() / (8 * cpu.workers()), 1, kMaxBlocksPerTask)),
        tasks_(CeilDiv(queries_.count(), blocks_per_task_)),
        lengths_(cpu.Allocate<Index>(queries_.count(), kLanes<T>)),
        hit_counts_(cpu.Allocate<int>(queries_.count())),
        hit_leaves_(cpu.Allocate<uint32_t>(tasks_ * HitsPerTask() + kLanes<int32_t>)),
        hit_lanes_(cpu.Allocate<uint32_t>(tasks_ * HitsPerTask() + kLanes<int32_t>)) {}

  void Run() {
    int64_t* const splits = args_.splits;
    const int64_t rows = args_.queries.total();
    std::fill_n(splits, rows + 1, 0);
    std::vector<Needs> needs(tasks_);
    cpu_.ParallelFor(tasks_, [&](int64_t task, int) { needs[task] = Count(task); });
    const int64_t edges = edges_;
    const Edges<T> result = args_.allocate(edges);
    if (edges == 0) return;
    std::partial_sum(splits, splits + rows + 1, splits);

    Needs most;
    for (const Needs& task : needs) most.Raise(task);
    // Where one block has much of the work, more workers would only take more scratch memory.
    const int64_t workers =
        std::min({int64_t{cpu_.workers()}, tasks_, CeilDiv(edges + kFewEdges, most.edges)});
    const auto scratch = cpu_.AllocatePerWorker<char>(workers, most.bytes);
    std::atomic<int64_t> next{0};
    cpu_.ParallelFor(workers, [&](int64_t, int worker) {
      for (int64_t task; (task = next++) < tasks_;) Write(task, result, scratch[worker]);
    });
  }

 private:
  using Index = typename Rows<T>::Index;
  static constexpr int64_t kMinQueriesForTree = 64;
  static constexpr int64_t kMaxBlocksPerTask = 32;
  static constexpr int kPrefetchedLines = 3;
  static constexpr int64_t kFewEdges = 1 << 20;
  // The first pass leaves this many leaves to the second, on average. Blocks that find no room
  // walk the tree again.
  static constexpr int kHitsPerBlock = 32;

  // Of the largest block.
  struct Needs {
    void Raise(Needs other) {
      *this = {std::max(edges, other.edges), std::max(bytes, other.bytes)};
    }

    int64_t edges = 0, bytes = 0;
  };

  int64_t HitsPerTask() const { return blocks_per_task_ * kHitsPerBlock; }

  // One block of queries.
  struct Batch {
    Balls<T, kDims> balls;
    int filled;         // lanes
    const Index* rows;  // of the result
    Index* lengths;     // of those rows
    Reached hits;
  };

  HWY_INLINE Vec<T> SquaredRadiiOf(const Index* rows, int filled) const {
    if (!args_.radius_per_query) return hn::Set(Tag<T>(), squared_radius_);
    HWY_ALIGN T radii[kLanes<T>] = {};
    for (int lane = 0; lane < filled; ++lane) radii[lane] = args_.radii[rows[lane]];
    return SquaredRadii<T>(hn::Load(Tag<T>(), radii));
  }

  // Calls visit(batch, hit_count) for each block of a task. `batch.hits` is the room that is left.
  template <typename Visit>
  HWY_INLINE void ForEachBlock(int64_t task, Visit&& visit) const {
    const int64_t begin = task * blocks_per_task_;
    int64_t hit = task * HitsPerTask();
    const auto visit_block = [&](int64_t cloud, int64_t block) FLEXOPS_INLINE_LAMBDA {
      const T* const queries = queries_.Block(block);
      const int filled = queries_.Filled(cloud, block);
      Index rows[kLanes<T>];
      std::memcpy(rows, queries + queries_.stride() - kLanes<T>, sizeof(rows));
      for (int lane = 0; lane < filled; ++lane) hwy::Prefetch(args_.splits + rows[lane]);
      const int room = std::min<int64_t>((task + 1) * HitsPerTask() - hit, kMaxReached);
      visit(Batch{.balls = {points_, cloud, queries, SquaredRadiiOf(rows, filled)},
                  .filled = filled,
                  .rows = rows,
                  .lengths = lengths_ + block * kLanes<T>,
                  .hits = {hit_leaves_ + hit, hit_lanes_ + hit, room}},
            hit_counts_[block]);
      hit += std::max(hit_counts_[block], 0);
    };
    queries_.ForEach(begin, std::min(begin + blocks_per_task_, queries_.count()), visit_block);
  }

  HWY_NOINLINE Needs Count(int64_t task) {
    Needs needs;
    if (edges_ > args_.max_edges) return needs;
    int64_t edges = 0;
    ForEachBlock(task, [&](Batch&& batch, int& hit_count) FLEXOPS_INLINE_LAMBDA {
      hn::Store(batch.balls.Count(batch.hits), IndexTag<T>(), batch.lengths);
      hit_count = batch.hits.count;
      for (int lane = 0; lane < batch.filled; ++lane) {
        args_.splits[batch.rows[lane] + 1] = batch.lengths[lane];
      }
      const Rows<T> found(batch.lengths);
      needs.Raise({found.edges(), found.Bytes()});
      edges += found.edges();
    });
    edges_ += edges;
    return needs;
  }

  HWY_NOINLINE void Write(int64_t task, Edges<T> result, char* scratch) const {
    ForEachBlock(task, [&](Batch&& batch, int hit_count) FLEXOPS_INLINE_LAMBDA {
      Rows<T> found(batch.lengths);
      if (found.edges() == 0) return;
      found.Use(scratch);
      batch.hits.count = hit_count;
      batch.balls.Collect(batch.hits, found);
      Edges<T> places[kLanes<T>];
      for (int lane = 0; lane < batch.filled; ++lane) {
        const int64_t begin = args_.splits[batch.rows[lane]];
        places[lane] = {result.indices + begin, result.distances + begin};
        // The rows are scattered over the result, and will have arrived when they are sorted.
        FLEXOPS_UNROLL
        for (int line = 0; line < kPrefetchedLines; ++line) {
          hwy::Prefetch(places[lane].indices + line * 64 / sizeof(int32_t));
          hwy::Prefetch(places[lane].distances + line * 64 / sizeof(T));
        }
      }
      found.Finish(batch.filled, places);
      for (int lane = 0; args_.self_query && lane < batch.filled; ++lane) {
        PutFirst(batch.rows[lane], places[lane].indices, batch.lengths[lane]);
      }
    });
  }

  // Whatever ranks before the point itself is at distance 0 too, so only indices move.
  static HWY_INLINE void PutFirst(int32_t self, int32_t* row, int64_t length) {
    if (HWY_LIKELY(row[0] == self)) return;
    int32_t* const place = std::find(row, row + length, self);
    std::rotate(row, place, place + 1);
  }

  const Cpu& cpu_;
  const RadiusSearchArgs<T>& args_;
  const Blocks<T, kDims> points_;
  std::optional<Blocks<T, kDims>> other_queries_;
  const Blocks<T, kDims>& queries_;
  const T squared_radius_;
  const int64_t blocks_per_task_, tasks_;
  Index* const lengths_;        // [blocks, lanes]
  int* const hit_counts_;       // [blocks]
  uint32_t* const hit_leaves_;  // [tasks, HitsPerTask]
  uint32_t* const hit_lanes_;
  std::atomic<int64_t> edges_{0};
};

template <typename T>
Status FindWithinRadius(const Cpu& cpu, const RadiusSearchArgs<T>& args) {
  const ScopedFlushSubnormals exact(false);
  for (int64_t i = 0; i < (args.radius_per_query ? args.queries.total() : 1); ++i) {
    if (HWY_UNLIKELY(!(args.radii[i] >= 0))) return BadRadius(args, i, args.radii[i]);
  }
  if (args.dims <= 3) {
    Search<T, 3>(cpu, args).Run();
  } else {
    Search<T, 0>(cpu, args).Run();
  }
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(RadiusSearch, ThisCpu, HWY_NAMESPACE::FindWithinRadius)
}  // namespace flexops
