// One thread puts each cell into a hash table, and then one thread looks up each slot. Threads
// race for the buckets, but a cell's bucket always ends with its lowest row.
#include "cc/kernels/common/divisor.cuh"
#include "cc/kernels/common/splits.cuh"
#include "cc/kernels/voxel_neighbors/cell_table.h"

namespace flexops {
namespace {

struct ClearBucket {
  FLEXOPS_DEVICE void operator()(int64_t i) const { buckets[i] = TableOfCells::kEmpty; }

  int32_t* buckets;
};

struct InsertCell {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int32_t row = i;
    if (table.search.IsPadding(table.search.cells.coordinates + i * table.search.dims)) return;
    const auto claim = [row](int32_t* at) { return atomicCAS(at, TableOfCells::kEmpty, row); };
    atomicMin(table.Insert(row, claim), row);
  }

  TableOfCells table;
};

struct FindCell {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t query = slots.Quotient(i), cloud = CloudOfRow(table.search.queries, query);
    table.search.neighbors[i] = table.Find(cloud, query, i - query * slots.value());
  }

  TableOfCells table;
  Divisor slots;
};

Status FindVoxelNeighbors(const Gpu& gpu, const VoxelNeighborsArgs<int32_t>& args) {
  const int64_t cells = args.cells.total(), queries = args.queries.total();
  if (queries == 0) return {};
  const int64_t buckets = TableOfCells::kBucketsPerCell * cells;
  TableOfCells table = {{args}, gpu.Allocate<int32_t>(buckets)};
  for (Clouds<int32_t>* clouds : {&table.search.cells, &table.search.queries}) {
    if (!clouds->splits) continue;
    const int64_t* const on_host = clouds->splits;
    FLEXOPS_RETURN_IF_ERROR(UploadSplits(gpu, on_host, clouds->count + 1, &clouds->splits));
  }
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, buckets, ClearBucket{table.buckets}));
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, cells, InsertCell{table}));
  return ForEach(gpu, queries * args.slots, FindCell{table, Divisor(args.slots)});
}

}  // namespace

FLEXOPS_DEFINE_FUNCTOR(VoxelNeighbors, Gpu, int32_t, FindVoxelNeighbors)

}  // namespace flexops
