// Cells and queries are sorted by key. A line of the kernel, which runs along the last axis, then
// lies at a fixed distance from the query's key, so one cursor for each line moves through the
// cells as in a merge. Cells too far apart for 62-bit keys go into a hash table instead.
#include <string>

#include "cc/kernels/voxel_neighbors/sorted_cells_simd.h"

FLEXOPS_SIMD_BEGIN
namespace {

// The first place from `place` on whose key is at least `wanted`. It is usually very near.
HWY_INLINE int64_t Advance(const KeyedRows& cells, int64_t place, int64_t wanted) {
  const hn::CappedTag<int64_t, kSentinels> d;
  int64_t passed = 0;
  FLEXOPS_UNROLL
  for (size_t i = 0; i < kSentinels; i += hn::MaxLanes(d)) {
    passed += hn::CountTrue(d, hn::Lt(hn::LoadU(d, cells.keys + place + i), hn::Set(d, wanted)));
  }
  if (HWY_LIKELY(passed < kSentinels)) return place + passed;
  int64_t step = kSentinels;
  for (; place + step < cells.count && cells.keys[place + step] < wanted; step *= 2) place += step;
  int64_t* const end = cells.keys + std::min(place + step, cells.count);
  return std::lower_bound(cells.keys + place, end, wanted) - cells.keys;
}

// For each line, its lowest key less the query's key.
const int64_t* LineDistances(const Cpu& cpu, const CellSearch& search, const KeyBox& box) {
  const int64_t size = search.kernel_size, lines = search.slots / size;
  int64_t* const distances = cpu.Allocate<int64_t>(lines);
  for (int64_t line = 0; line < lines; ++line) {
    distances[line] = search.Offset(search.transpose ? size - 1 : 0) / search.dilation;
    int64_t steps = line, pitch = 1;
    for (int axis = search.dims - 1; axis > 0; --axis, steps /= size) {
      pitch *= box.spans[axis];
      distances[line] += search.Offset(steps % size) * pitch;
    }
  }
  return distances;
}

// What to take from a row of the cells to get its index, for a row of `clouds` in the same cloud.
HWY_INLINE int32_t FirstRow(const CellSearch& search, const Clouds<int32_t>& clouds, int32_t row) {
  return clouds.splits || clouds.count == 1 ? 0 : search.cells.Begin(CloudOfRow(clouds, row));
}

// Writes the slots of the line whose lowest key is `wanted`, from the cells at `place` and after.
HWY_INLINE void ScanLine(const KeyedRows& cells, int64_t place, int64_t wanted, int32_t first_row,
                         int size, bool transpose, int32_t* slots) {
#pragma GCC unroll 3
  for (int step = 0; step < size; ++step) {
    // No branch, since nothing predicts which cells are occupied.
    const int32_t found = cells.keys[place] == wanted + step;
    slots[transpose ? size - 1 - step : step] = (cells.rows[place] - first_row) | (found - 1);
    place += found;
  }
}

// For each cell, the line that starts at it, beside as many empty slots. Every line is a window
// on the strip of its first occupied cell, so it takes one copy and no scan.
template <int kSize, bool kTranspose>
class Strips {
 public:
  Strips(const Cpu& cpu, const CellSearch& search, const KeyedRows& cells)
      : keys_(cells.keys), slots_(cpu.Allocate<int32_t>(cells.count + 1, 2 * kSize)) {
    cpu.ParallelRanges(cells.count, kCellsPerTask, [&](int64_t begin, int64_t end, int) {
      for (int64_t place = begin; place < end; ++place) {
        int32_t* const strip = slots_ + 2 * kSize * place;
        std::fill_n(strip + (kTranspose ? kSize : 0), kSize, -1);
        ScanLine(cells, place, keys_[place], FirstRow(search, search.cells, cells.rows[place]),
                 kSize, kTranspose, strip + (kTranspose ? 0 : kSize));
      }
    });
    std::fill_n(slots_ + 2 * kSize * cells.count, 2 * kSize, -1);
  }

  HWY_INLINE void operator()(int64_t place, int64_t wanted, int32_t, int32_t* slots) const {
    const int64_t gap = std::min<int64_t>(keys_[place] - wanted, kSize);
    const int32_t* const strip = slots_ + 2 * kSize * place;
    std::memcpy(slots, strip + (kTranspose ? gap : kSize - gap), kSize * sizeof(int32_t));
  }

 private:
  const int64_t* keys_;
  int32_t* slots_;
};

// write_line(place, wanted, first_row, slots) must do what ScanLine does.
template <typename WriteLine>
void Merge(const Cpu& cpu, const CellSearch& search, const KeyBox& box, const KeyedRows& sorted,
           const KeyedRows& queries, const WriteLine& line_writer) {
  constexpr int64_t kAhead = 12;  // the rows of the result are written out of order
  const int64_t* const line_distances = LineDistances(cpu, search, box);
  const int64_t grain = std::max<int64_t>((1 << 16) / search.slots, 64);
  const auto all_cursors = cpu.AllocatePerWorker<int32_t>(CeilDiv(queries.count, grain),
                                                          search.slots / search.kernel_size);
  cpu.ParallelRanges(queries.count, grain, [&](int64_t begin, int64_t end, int worker) {
    // Copies, which the stores to the result cannot change.
    const WriteLine write_line = line_writer;
    const KeyedRows cells = sorted;
    const int64_t* const distances = line_distances;
    const int64_t size = search.kernel_size, width = search.slots, lines = width / size;
    int32_t* const cursors = all_cursors[worker];
    std::fill_n(cursors, lines, 0);
    for (int64_t i = begin; i < end; ++i) {
      const int32_t* const later =
          search.neighbors + queries.rows[std::min(i + kAhead, end - 1)] * width;
      hwy::Prefetch(later);
      hwy::Prefetch(later + width / 2);
      hwy::Prefetch(later + width - 1);
      int32_t* slots = search.neighbors + queries.rows[i] * width;
      const int64_t key = queries.keys[i];
      if (key == box.end) {
        std::fill_n(slots, width, -1);
        continue;
      }
      const int32_t first_row = FirstRow(search, search.queries, queries.rows[i]);
      for (int64_t line = 0; line < lines; ++line, slots += size) {
        const int64_t wanted = key + distances[line], place = Advance(cells, cursors[line], wanted);
        cursors[line] = place;
        write_line(place, wanted, first_row, slots);
      }
    }
  });
}

bool AreOwnQueries(const CellSearch& search) {
  const Clouds<int32_t>&cells = search.cells, &queries = search.queries;
  return search.stride == 1 && cells.coordinates == queries.coordinates &&
         cells.size == queries.size &&
         (!cells.splits ||
          std::equal(cells.splits, cells.splits + cells.count + 1, queries.splits));
}

// Returns false, with nothing written, if the keys are too wide or two cells are equal.
bool SearchBySorting(const Cpu& cpu, const CellSearch& search) {
  const bool own_queries = AreOwnQueries(search);
  const std::optional<KeyBox> box = BoxOf(cpu, search, own_queries);
  if (!box) return false;
  const KeyedRows cells = SortCells(cpu, search, *box, search.cells, search.CellScale());
  const int64_t* const equal = std::adjacent_find(cells.keys, cells.keys + cells.count);
  if (*equal < box->end) return false;
  if (search.queries.total() == 0) return true;
  const KeyedRows queries =
      own_queries ? cells : SortCells(cpu, search, *box, search.queries, search.QueryScale());

  const auto merge = [&](const auto& write_line) {
    Merge(cpu, search, *box, cells, queries, write_line);
  };
  if (search.kernel_size == 3 && search.transpose) {
    merge(Strips<3, true>(cpu, search, cells));
  } else if (search.kernel_size == 3) {
    merge(Strips<3, false>(cpu, search, cells));
  } else {
    merge([cells, size = search.kernel_size, transpose = search.transpose](
              int64_t place, int64_t wanted, int32_t first_row, int32_t* slots) {
      ScanLine(cells, place, wanted, first_row, size, transpose, slots);
    });
  }
  return true;
}

Status EqualCells(const CellSearch& search, int64_t first, int64_t second) {
  constexpr int64_t kShown = 8;
  const Clouds<int32_t>& cells = search.cells;
  std::string text;
  for (int64_t axis = 0; axis < std::min(search.dims, kShown); ++axis) {
    text += (axis ? ", " : "") + std::to_string(cells.coordinates[first * search.dims + axis]);
  }
  const int64_t cloud = CloudOfRow(cells, first);
  const int64_t skipped = cells.Begin(cloud) - cells.FirstIndex(cloud);
  return InvalidArgument("cells must be distinct within a cloud, but rows ", first - skipped,
                         " and ", second - skipped,
                         cells.count > 1 ? " (in cloud " + std::to_string(cloud) + ")" : "",
                         " are both [", text, search.dims > kShown ? ", ...]" : "]",
                         cells.count > 1 ? "" : ". Packed clouds need their row splits");
}

Status SearchByHashing(const Cpu& cpu, const CellSearch& search) {
  const int64_t buckets = TableOfCells::kBucketsPerCell * search.cells.total();
  const TableOfCells table = {search, cpu.Allocate<int32_t>(buckets)};
  std::fill_n(table.buckets, buckets, TableOfCells::kEmpty);
  for (int32_t row = 0; row < search.cells.total(); ++row) {
    if (search.IsPadding(search.cells.coordinates + row * search.dims)) continue;
    int32_t& bucket = *table.Insert(row, [](const int32_t* at) { return *at; });
    if (bucket != TableOfCells::kEmpty) return EqualCells(search, bucket, row);
    bucket = row;
  }
  const int64_t grain = CeilDiv(1 << 13, search.slots);
  cpu.ParallelRanges(search.queries.total(), grain, [&](int64_t begin, int64_t end, int) {
    for (int64_t query = begin; query < end; ++query) {
      const int64_t cloud = CloudOfRow(search.queries, query);
      for (int64_t slot = 0; slot < search.slots; ++slot) {
        search.neighbors[query * search.slots + slot] = table.Find(cloud, query, slot);
      }
    }
  });
  return {};
}

Status FindVoxelNeighbors(const Cpu& cpu, const VoxelNeighborsArgs<int32_t>& args) {
  if (args.cells.total() == 0) {
    std::fill_n(args.neighbors, args.queries.total() * args.slots, -1);
    return {};
  }
  // The hash table also names the cells that are equal.
  return SearchBySorting(cpu, {args}) ? Status() : SearchByHashing(cpu, {args});
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FUNCTOR(VoxelNeighbors, ThisCpu, int32_t, HWY_NAMESPACE::FindVoxelNeighbors)
}  // namespace flexops
