// One hash table over all cells would miss the cache, and keep one thread busy. So each chunk of
// points first passes through a small cache of recent keys, which absorbs most repeats in a scan.
// The keys that miss it are the chunk's entries. They are sorted into buckets by hash, and each
// bucket finds its keys' first entries in a small table. A first entry's rank among all of them is
// the number of its voxel.
#include <atomic>
#include <numeric>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/voxel/cell_keys_simd.h"
#include "cc/kernels/voxel/voxel.h"

FLEXOPS_SIMD_BEGIN
namespace {

// A set of entries that can tell how many of them lie before any entry.
struct RankedSet {
  struct Group {
    uint32_t members;  // a bit for each of 32 entries
    int32_t before;
  };

  HWY_INLINE int32_t Before(int64_t entry) const {
    const Group group = groups[entry >> 5];
    return group.before + hwy::PopCount(group.members & ((uint32_t{1} << (entry & 31)) - 1));
  }

  Group* groups;
};

// Writes the keys of the points [begin, end), or returns false.
using WriteKeys = std::function<bool(int64_t begin, int64_t end, uint64_t* keys)>;

// kWords is the length of a key: 1, or 0 for any.
template <int kWords>
class Voxelizer {
 public:
  Voxelizer(const Cpu& cpu, int64_t total, int64_t words, int32_t* voxels)
      : cpu_(cpu),
        total_(total),
        words_(words),
        chunk_bits_(std::clamp<int>(hwy::FloorLog2(CeilDiv(total, 4 * cpu.workers())), 12, 16)),
        chunks_(CeilDiv(total, 1 << chunk_bits_)),
        bucket_bits_(
            std::clamp<int>(hwy::CeilLog2(CeilDiv(total, kPointsPerBucket)), 1, kMaxBucketBits)),
        buckets_(1 << bucket_bits_),
        voxels_(voxels),
        keys_(cpu.Allocate<uint64_t>(total, words)),
        entries_(cpu.Allocate<int32_t>(total)),
        starts_(cpu.Allocate<int32_t>(buckets_ + 2, chunks_)) {}

  // Gives each point its entry, in `voxels`. Returns false if `write_keys` does.
  bool FindEntries(const WriteKeys& write_keys) {
    const int64_t longest = std::min<int64_t>(total_, 1 << chunk_bits_);
    const int cache_bits = std::clamp<int>(hwy::CeilLog2(longest), 1, kMaxCacheBits);
    const auto keys = cpu_.AllocatePerWorker<uint64_t>(chunks_, (longest + 16) * words());
    const auto caches = cpu_.AllocatePerWorker<uint64_t>(chunks_, (words() + 1) << cache_bits);
    std::atomic<int64_t> used{0};
    std::atomic<bool> written{true};
    cpu_.ParallelRanges(total_, 1 << chunk_bits_, [&](int64_t begin, int64_t end, int worker) {
      // No key starts with this word.
      std::fill_n(caches[worker], (words() + 1) << cache_bits, ~uint64_t{0});
      int64_t count = 0;
      for (int64_t first = begin; first < end; first += kPointsAtOnce) {
        const int64_t stop = std::min(end, first + kPointsAtOnce);
        if (!written || !write_keys(first, stop, keys[worker] + count * words())) {
          written = false;
          return;
        }
        count = DropRecent(first, stop, keys[worker], count, caches[worker], cache_bits);
      }
      SortIntoBuckets(begin >> chunk_bits_, keys[worker], count, used.fetch_add(count));
    });
    entry_count_ = used;
    return written;
  }

  // Replaces each point's entry by its voxel.
  void NumberVoxels(const int64_t* splits, int64_t clouds, int64_t* voxel_splits) {
    firsts_ = cpu_.Allocate<int32_t>(entry_count_);
    int most_bits = 0;
    for (int bucket = 0; bucket < buckets_; ++bucket) {
      most_bits = std::max(most_bits, TableBits(bucket));
    }
    const auto tables = cpu_.AllocatePerWorker<int32_t>(buckets_, int64_t{1} << most_bits);
    cpu_.ParallelFor(buckets_,
                     [&](int64_t bucket, int worker) { FindFirstEntries(bucket, tables[worker]); });

    const RankedSet first_entries = RankFirstEntries();
    for (int64_t cloud = 0; cloud <= clouds; ++cloud) {
      // A cloud's first point has a new key, so no earlier point shares its entry.
      const int64_t point = splits[cloud];
      voxel_splits[cloud] = first_entries.Before(
          point == total_ ? total_ : (point >> chunk_bits_ << chunk_bits_) + voxels_[point]);
    }
    const auto numbers =
        cpu_.AllocatePerWorker<int32_t>(chunks_, std::min<int64_t>(total_, 1 << chunk_bits_));
    cpu_.ParallelRanges(total_, 1 << chunk_bits_, [&](int64_t begin, int64_t end, int worker) {
      const int64_t chunk = begin >> chunk_bits_, real_end = Start(buckets_, chunk);
      int32_t* const number = numbers[worker];
      for (int64_t i = Start(0, chunk); i < real_end; ++i) {
        number[entries_[i] - begin] = first_entries.Before(firsts_[i]);
      }
      for (int64_t i = real_end; i < Start(buckets_ + 1, chunk); ++i) {
        number[entries_[i] - begin] = -1;
      }
#pragma GCC unroll 4
      for (int64_t i = begin; i < end; ++i) voxels_[i] = number[voxels_[i]];
    });
  }

 private:
  static constexpr int64_t kPointsPerBucket = 1 << 14, kPointsAtOnce = 512;
  static constexpr int kMaxBucketBits = 9, kMaxCacheBits = 12;

  int64_t words() const { return kWords ? kWords : words_; }
  uint64_t* Key(int64_t position) const { return keys_ + position * words(); }
  int32_t& Start(int64_t bucket, int64_t chunk) const { return starts_[bucket * chunks_ + chunk]; }

  // Only its high bits are good.
  HWY_INLINE uint64_t QuickHash(const uint64_t* key) const {
    uint64_t hash = key[0] * kOdd;
    // Whole doubles differ only in their high bits, which the shift brings down.
    for (int64_t i = 1; i < words(); ++i) hash = (hash + (key[i] ^ key[i] >> 32)) * kOdd;
    return hash;
  }
  // A regular grid of cells cannot make this one collide.
  HWY_INLINE uint64_t Hash(const uint64_t* key) const {
    const uint64_t hash = QuickHash(key);
    return (hash ^ hash >> 32) * kOdd;
  }
  static constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;

  HWY_INLINE bool Same(const uint64_t* a, const uint64_t* b) const {
    uint64_t difference = 0;
    for (int64_t i = 0; i < words(); ++i) difference |= a[i] ^ b[i];
    return difference == 0;
  }
  HWY_INLINE void Copy(const uint64_t* key, uint64_t* to) const {
    for (int64_t i = 0; i < words(); ++i) to[i] = key[i];
  }

  // The points' keys follow the `count` entries in `keys`. Returns the new count. A slot of the
  // cache holds a key and then its entry.
  int64_t DropRecent(int64_t begin, int64_t end, uint64_t* keys, int64_t count, uint64_t* cache,
                     int cache_bits) const {
    const Voxelizer self = *this;  // which no store can alias
    const uint64_t* key = keys + count * self.words();
#pragma GCC unroll 2
    for (int64_t i = begin; i < end; ++i, key += self.words()) {
      uint64_t* const slot =
          cache + (self.QuickHash(key) >> (64 - cache_bits)) * (self.words() + 1);
      const int64_t missed = !self.Same(key, slot), cached = slot[self.words()];
      self.Copy(key, slot);
      self.Copy(key, keys + count * self.words());
      self.voxels_[i] = slot[self.words()] = cached ^ ((cached ^ count) & -missed);
      count += missed;
    }
    return count;
  }

  // A stable counting sort into the positions from `start` on. The bucket after the last is for
  // points that are not finite.
  void SortIntoBuckets(int64_t chunk, const uint64_t* keys, int64_t count, int64_t start) const {
    const Voxelizer self = *this;
    const auto bucket_of = [&](const uint64_t* key) FLEXOPS_INLINE_LAMBDA {
      return key[0] >= kNoCell ? self.buckets_ : self.Hash(key) >> (64 - self.bucket_bits_);
    };
    int64_t cursors[(1 << kMaxBucketBits) + 2] = {start};
    for (int64_t i = 0; i < count; ++i) ++cursors[bucket_of(keys + i * self.words()) + 1];
    std::partial_sum(cursors, cursors + buckets_ + 2, cursors);
    for (int bucket = 0; bucket < buckets_ + 2; ++bucket) Start(bucket, chunk) = cursors[bucket];
    for (int64_t i = 0; i < count; ++i) {
      const int64_t position = cursors[bucket_of(keys + i * self.words())]++;
      self.Copy(keys + i * self.words(), self.Key(position));
      self.entries_[position] = (chunk << self.chunk_bits_) + i;
    }
  }

  // The table is at most a quarter full.
  int TableBits(int bucket) const {
    uint64_t size = 1;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      size += Start(bucket + 1, chunk) - Start(bucket, chunk);
    }
    return hwy::CeilLog2(4 * size);
  }

  void FindFirstEntries(int bucket, int32_t* table) const {
    const Voxelizer self = *this;
    const int bits = TableBits(bucket);
    const uint64_t mask = (uint64_t{1} << bits) - 1;
    std::fill_n(table, mask + 1, -1);
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      if (chunk + 2 < chunks_) Prefetch(Start(bucket, chunk + 2), Start(bucket + 1, chunk + 2));
      for (int64_t i = Start(bucket, chunk), end = Start(bucket + 1, chunk); i < end; ++i) {
        const uint64_t* const key = self.Key(i);
        uint64_t slot = self.Hash(key) << self.bucket_bits_ >> (64 - bits);
        // An empty slot counts as a match, so that only a collision is a branch.
        int32_t first;
        for (;; slot = (slot + 1) & mask) {
          first = table[slot];
          first += (i - first) & (first >> 31);
          if (HWY_LIKELY(self.Same(self.Key(first), key))) break;
        }
        table[slot] = first;
        self.firsts_[i] = self.entries_[first];
      }
    }
  }

  HWY_INLINE void Prefetch(int64_t begin, int64_t end) const {
    end = std::min(end, begin + 128);  // the hardware follows longer runs by itself
    for (int64_t i = begin; i < end; i += 8) hwy::Prefetch(Key(i));
    for (int64_t i = begin; i < end; i += 16) {
      hwy::Prefetch(entries_ + i), hwy::Prefetch(firsts_ + i);
    }
  }

  RankedSet RankFirstEntries() const {
    const int64_t count = total_ / 32 + 1;
    RankedSet::Group* const groups = cpu_.Allocate<RankedSet::Group>(count);
    std::fill_n(groups, count, RankedSet::Group{0, 0});
    cpu_.ParallelFor(chunks_, [&](int64_t chunk, int) {
      for (int64_t i = Start(0, chunk), end = Start(buckets_, chunk); i < end; ++i) {
        const int32_t entry = entries_[i];
        groups[entry >> 5].members |= uint32_t{entry == firsts_[i]} << (entry & 31);
      }
    });
    for (int64_t i = 0, before = 0; i < count; ++i) {
      groups[i].before = before;
      before += hwy::PopCount(groups[i].members);
    }
    return {groups};
  }

  const Cpu& cpu_;
  int64_t total_, words_;
  int chunk_bits_;
  int64_t chunks_, entry_count_ = 0;
  int bucket_bits_, buckets_;
  int32_t* voxels_;
  // For each position of the sorted chunks. A chunk's entries count up from its first point's
  // index.
  uint64_t* keys_;
  int32_t *entries_, *firsts_ = nullptr;
  int32_t* starts_;  // [buckets + 2, chunks]
};

template <int kWords, typename T>
bool TryKeys(const Cpu& cpu, const VoxelizeArgs<T>& args, int64_t words, const WriteKeys& write) {
  Voxelizer<kWords> voxelizer(cpu, args.points.total(), words, args.voxels);
  if (!voxelizer.FindEntries(write)) return false;
  voxelizer.NumberVoxels(args.points.splits, args.points.count, args.voxel_splits);
  return true;
}

template <typename T>
Status FindVoxels(const Cpu& cpu, const VoxelizeArgs<T>& args) {
  if (args.points.total() == 0) {
    std::fill_n(args.voxel_splits, args.points.count + 1, 0);
    return {};
  }
  const ScopedFlushSubnormals exact(false);
  if (args.dims <= ShortKeys<T>::kMaxDims) {
    const ShortKeys<T> keys(cpu, args);
    if (TryKeys<1>(cpu, args, 1, [&](auto... range) { return keys.Write(range...); })) return {};
  }
  TryKeys<0>(cpu, args, 1 + args.dims, [&](auto... range) {
    WriteLongKeys(args, range...);
    return true;
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(Voxelize, ThisCpu, HWY_NAMESPACE::FindVoxels)
}  // namespace flexops
