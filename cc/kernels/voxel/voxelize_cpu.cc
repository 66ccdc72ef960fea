// One hash table over all cells would miss the cache, and keep one thread busy. So each chunk of
// points is sorted into buckets by hash, and each bucket finds its cells' first points in a small
// table. A first point's rank among all of them is the number of its voxel.
#include <numeric>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/voxel/voxel.h"

FLEXOPS_SIMD_BEGIN
namespace {

constexpr int64_t kChunk = 1 << 15;

// A set of points that can tell how many of them lie before any point.
struct RankedSet {
  struct Group {
    uint32_t members;  // a bit for each of 32 points
    int32_t before;
  };

  HWY_INLINE int32_t Before(int64_t point) const {
    const Group group = groups[point >> 5];
    return group.before + hwy::PopCount(group.members & ((uint32_t{1} << (point & 31)) - 1));
  }

  Group* groups;
};

// kDims is 3, or 0 for any number of dimensions.
template <typename T, int kDims>
class Voxelizer {
 public:
  Voxelizer(const Cpu& cpu, const VoxelizeArgs<T>& args)
      : cpu_(cpu),
        args_(args),
        total_(args.points.total()),
        chunks_(CeilDiv(total_, kChunk)),
        bucket_bits_(
            std::clamp<int>(hwy::CeilLog2(CeilDiv(total_, kPointsPerBucket)), 1, kMaxBucketBits)),
        buckets_(1 << bucket_bits_),
        keys_(cpu.Allocate<Word>(total_, dims() + 1)),
        points_(cpu.Allocate<int32_t>(total_)),
        firsts_(cpu.Allocate<int32_t>(total_)),
        starts_(cpu.Allocate<int32_t>(buckets_ + 1, chunks_)) {}

  void Run() {
    const int64_t longest = std::min(total_, kChunk);
    const auto cells = cpu_.AllocatePerWorker<Word>(chunks_, longest * dims() + kLanes<T>);
    const auto owners = cpu_.AllocatePerWorker<Owner>(chunks_, longest);
    cpu_.ParallelRanges(total_, kChunk, [&](int64_t begin, int64_t end, int worker) {
      FindCells(begin, end, cells[worker]);
      SortIntoBuckets(begin, end, cells[worker], owners[worker]);
    });

    int most_bits = 0;
    for (int bucket = 0; bucket < buckets_; ++bucket) {
      most_bits = std::max(most_bits, TableBits(bucket));
    }
    const auto tables = cpu_.AllocatePerWorker<int32_t>(buckets_, int64_t{1} << most_bits);
    cpu_.ParallelFor(buckets_,
                     [&](int64_t bucket, int worker) { FindFirstPoints(bucket, tables[worker]); });
    NumberVoxels();
  }

 private:
  using Word = hwy::MakeUnsigned<T>;

  struct Owner {
    Word cloud;
    int32_t bucket;  // the one after the last is for points that are not finite
  };

  static constexpr int64_t kPointsPerBucket = 1 << 14;
  static constexpr int kMaxBucketBits = 9;
  static constexpr Word kNoPoint = ~Word{0};  // a NaN, so no cell has it

  int64_t dims() const { return kDims ? kDims : args_.dims; }
  // A cell's bits, and then its cloud.
  Word* Key(int64_t position) const { return keys_ + position * (dims() + 1); }
  int32_t& Start(int64_t bucket, int64_t chunk) const { return starts_[bucket * chunks_ + chunk]; }

  // Whole numbers differ only in their high bits, which the shifts bring down.
  HWY_INLINE uint64_t Hash(const Word* cell, uint64_t cloud) const {
    constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
    uint64_t hash = cloud;
#pragma GCC unroll 3
    for (int64_t axis = 0, count = dims(); axis < count; ++axis) {
      const uint64_t bits = cell[axis];
      hash = (hash + (sizeof(T) == 8 ? bits ^ bits >> 32 : bits)) * kOdd;
    }
    return (hash ^ hash >> 32) * kOdd;
  }

  void FindCells(int64_t begin, int64_t end, Word* cells) const {
    const Tag<T> d;
    const T* const coordinates = args_.points.coordinates + begin * dims();
    const auto size = hn::Set(d, args_.size);
    for (int64_t i = 0, count = (end - begin) * dims(); i < count; i += kLanes<T>) {
      const auto at = LoadSome(d, coordinates + i, count - i);
      const auto cell = hn::Add(hn::Floor(hn::Div(at, size)), hn::Zero(d));  // turns -0 into 0
      const auto marked = hn::Or(cell, hn::VecFromMask(d, hn::Not(hn::IsFinite(at))));
      hn::StoreU(hn::BitCast(Tag<Word>(), marked), Tag<Word>(), cells + i);
    }
  }

  // A stable counting sort, within the chunk's own range of positions.
  void SortIntoBuckets(int64_t begin, int64_t end, const Word* cells, Owner* owners) const {
    const Voxelizer self = *this;  // which no store can alias
    const int64_t* const splits = args_.points.splits;
    const int64_t* split = std::upper_bound(splits, splits + args_.points.count, begin);
    int64_t cursors[(1 << kMaxBucketBits) + 2] = {begin};
    for (int64_t i = 0; i < end - begin; ++i) {
      while (*split <= begin + i) ++split;
      const Word* const cell = cells + i * dims();
      bool real = true;
#pragma GCC unroll 3
      for (int64_t axis = 0, count = dims(); axis < count; ++axis) real &= cell[axis] != kNoPoint;
      // A cloud is known by its end, which fits a word.
      const int32_t bucket = real ? Hash(cell, *split) >> (64 - self.bucket_bits_) : self.buckets_;
      owners[i] = {static_cast<Word>(*split), bucket};
      ++cursors[bucket + 1];
    }
    std::partial_sum(cursors, cursors + buckets_ + 1, cursors);
    for (int bucket = 0; bucket <= buckets_; ++bucket) {
      Start(bucket, begin / kChunk) = cursors[bucket];
    }
    for (int64_t i = 0; i < end - begin; ++i) {
      const int64_t position = cursors[owners[i].bucket]++;
      std::memcpy(self.Key(position), cells + i * dims(), dims() * sizeof(Word));
      self.Key(position)[dims()] = owners[i].cloud;
      self.points_[position] = begin + i;
    }
  }

  // The table is at most half full.
  int TableBits(int bucket) const {
    uint64_t size = 1;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      size += Start(bucket + 1, chunk) - Start(bucket, chunk);
    }
    return hwy::CeilLog2(2 * size);
  }

  void FindFirstPoints(int bucket, int32_t* table) const {
    const Voxelizer self = *this;
    const int bits = TableBits(bucket);
    const uint64_t mask = (uint64_t{1} << bits) - 1;
    std::fill_n(table, mask + 1, -1);
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      if (chunk + 1 < chunks_) Prefetch(Start(bucket, chunk + 1), Start(bucket + 1, chunk + 1));
      for (int64_t i = Start(bucket, chunk), end = Start(bucket + 1, chunk); i < end; ++i) {
        const Word* const key = self.Key(i);
        uint64_t slot = Hash(key, key[dims()]) << self.bucket_bits_ >> (64 - bits);
        // An empty slot counts as a match, so that only a collision is a branch.
        int32_t first;
        for (;; slot = (slot + 1) & mask) {
          first = table[slot];
          first += (i - first) & (first >> 31);
          if (HWY_LIKELY(std::memcmp(self.Key(first), key, (dims() + 1) * sizeof(Word)) == 0))
            break;
        }
        table[slot] = first;
        self.firsts_[i] = self.points_[first];
      }
    }
  }

  HWY_INLINE void Prefetch(int64_t begin, int64_t end) const {
    end = std::min(end, begin + 128);  // the hardware follows longer runs by itself
    for (int64_t i = begin; i < end; i += 4) hwy::Prefetch(Key(i));
    for (int64_t i = begin; i < end; i += 16)
      hwy::Prefetch(points_ + i), hwy::Prefetch(firsts_ + i);
  }

  void NumberVoxels() const {
    const int64_t groups = total_ / 32 + 1;
    const RankedSet first_points = {cpu_.Allocate<RankedSet::Group>(groups)};
    int32_t* const voxels = args_.voxels;
    first_points.groups[groups - 1].members = 0;
    cpu_.ParallelRanges(total_, kChunk, [&](int64_t begin, int64_t end, int) {
      std::fill(firsts_ + Start(buckets_, begin / kChunk), firsts_ + end, -1);
      for (int64_t i = begin; i < end; ++i) voxels[points_[i]] = firsts_[i];
      const Tag<int32_t> d;
      for (int64_t group = begin; group < end; group += 32) {
        uint32_t members = 0;
        for (int64_t i = group; i < std::min(end, group + 32); i += kLanes<int32_t>) {
          const auto firsts = hn::LoadNOr(hn::Set(d, -1), d, voxels + i, end - i);
          members |= hn::BitsFromMask(d, hn::Eq(firsts, hn::Iota(d, i))) << (i - group);
        }
        first_points.groups[group / 32].members = members;
      }
    });
    for (int64_t i = 0, before = 0; i < groups; ++i) {
      first_points.groups[i].before = before;
      before += hwy::PopCount(first_points.groups[i].members);
    }
    cpu_.ParallelRanges(total_, kChunk, [=](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        if (voxels[i] >= 0) voxels[i] = first_points.Before(voxels[i]);
      }
    });
    for (int64_t cloud = 0; cloud <= args_.points.count; ++cloud) {
      args_.voxel_splits[cloud] = first_points.Before(args_.points.Begin(cloud));
    }
  }

  const Cpu& cpu_;
  const VoxelizeArgs<T>& args_;
  int64_t total_, chunks_;
  int bucket_bits_, buckets_;
  // For each position of the sorted chunks:
  Word* keys_;
  int32_t *points_, *firsts_;
  int32_t* starts_;  // [buckets + 1, chunks]
};

template <typename T>
Status FindVoxels(const Cpu& cpu, const VoxelizeArgs<T>& args) {
  if (args.points.total() == 0) {
    std::fill_n(args.voxel_splits, args.points.count + 1, 0);
    return {};
  }
  const ScopedFlushSubnormals exact(false);
  args.dims == 3 ? Voxelizer<T, 3>(cpu, args).Run() : Voxelizer<T, 0>(cpu, args).Run();
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(Voxelize, ThisCpu, HWY_NAMESPACE::FindVoxels)
}  // namespace flexops
