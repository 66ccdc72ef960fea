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

// Writes the rows of the sorted queries [begin, end). `size` is the kernel's, perhaps a constant.
template <bool kTranspose, typename Size>
void MergeLines(const CellSearch search, Size kernel_size, const KeyedRows cells,
                const KeyedRows queries, int64_t padding_key, const int64_t* distances,
                int32_t* cursors, int64_t begin, int64_t end) {
  const int size = kernel_size;
  const int64_t lines = search.slots / size;
  const bool dense_batch = !search.cells.splits && search.cells.count > 1;
  std::fill_n(cursors, lines, 0);
  for (int64_t i = begin; i < end; ++i) {
    const int32_t query = queries.rows[i], later = queries.rows[std::min(i + 8, end - 1)];
    int32_t* slots = search.neighbors + query * search.slots;
    const int32_t* const ahead = search.neighbors + later * search.slots;
    for (int64_t at : {int64_t{0}, search.slots / 2, search.slots - 1}) hwy::Prefetch(ahead + at);
    const int64_t key = queries.keys[i];
    if (key == padding_key) {
      std::fill_n(slots, search.slots, -1);
      continue;
    }
    const int32_t first = dense_batch ? search.cells.Begin(CloudOfRow(search.queries, query)) : 0;
    for (int64_t line = 0; line < lines; ++line, slots += size) {
      const int64_t wanted = key + distances[line];
      int64_t place = cursors[line] = Advance(cells, cursors[line], wanted);
#pragma GCC unroll 3
      for (int step = 0; step < size; ++step) {
        // No branch, since nothing predicts which cells are occupied.
        const int32_t found = cells.keys[place] == wanted + step;
        slots[kTranspose ? size - 1 - step : step] = (cells.rows[place] - first) | (found - 1);
        place += found;
      }
    }
  }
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

  const int64_t* const distances = LineDistances(cpu, search, *box);
  const int64_t grain = std::max<int64_t>((1 << 16) / search.slots, 64);
  const auto cursors = cpu.AllocatePerWorker<int32_t>(CeilDiv(queries.count, grain),
                                                      search.slots / search.kernel_size);
  cpu.ParallelRanges(queries.count, grain, [&](int64_t begin, int64_t end, int worker) {
    const auto merge = [&](auto size) {
      using Size = decltype(size);
      (search.transpose ? MergeLines<true, Size>
                        : MergeLines<false, Size>)(search, size, cells, queries, box->end,
                                                   distances, cursors[worker], begin, end);
    };
    search.kernel_size == 3 ? merge(Constant<3>()) : merge(static_cast<int>(search.kernel_size));
  });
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
