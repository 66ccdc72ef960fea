#include "cc/kernels/common/simd.h"
#include "cc/kernels/knn/knn.h"

FLEXOPS_SIMD_BEGIN
namespace {

// Adds what one distance contributes to the gradient of the point `own`.
template <typename T>
HWY_INLINE void AddPull(const KnnGradArgs<T>& args, int64_t slot, const T* own, const T* other,
                        T* grad) {
  const T distance = args.distances[slot], upstream = args.distances_grad[slot];
  if (!(distance > 0 && distance < kInfinity<T>)) return;
  const Tag<T> d;
  for (int64_t axis = 0; axis < args.dims; axis += kLanes<T>) {
    const int64_t count = args.dims - axis;
    if (count < kLanes<T>) {
      for (; axis < args.dims; ++axis) {
        grad[axis] += (own[axis] - other[axis]) / distance * upstream;
      }
      return;
    }
    const auto offset = hn::Sub(hn::LoadU(d, own + axis), hn::LoadU(d, other + axis));
    const auto unit = hn::Div(offset, hn::Set(d, distance));
    hn::StoreU(hn::MulAdd(unit, hn::Set(d, upstream), hn::LoadU(d, grad + axis)), d, grad + axis);
  }
}

// Sums each row's gradient over its list. pull(cloud, i, own, grad) adds entry i's part.
template <typename T, typename Pull>
void SumOverLists(const Cpu& cpu, const Lists& lists, int64_t dims, const T* own, T* grads,
                  Pull&& pull) {
  cpu.ParallelRanges(lists.total_rows(), RowsPerTask(lists, dims),
                     [&](int64_t begin, int64_t end, int) {
                       std::fill(grads + begin * dims, grads + end * dims, T{0});
                       for (int64_t row = begin; row < end; ++row) {
                         const int64_t cloud = row / lists.rows, stop = lists.End(cloud, row);
                         for (int64_t i = lists.Begin(cloud, row); i < stop; ++i) {
                           if (lists.indices[i] >= 0)
                             pull(cloud, i, own + row * dims, grads + row * dims);
                         }
                       }
                     });
}

// For each entry of one cloud's ragged lists, the row in whose list it lies, or -1.
const int32_t* RowsOfEntries(const Cpu& cpu, const Lists& lists) {
  int32_t* const rows = cpu.Allocate<int32_t>(lists.size);
  std::fill(rows, rows + lists.splits[0], -1);
  std::fill(rows + lists.splits[lists.rows], rows + lists.size, -1);
  cpu.ParallelRanges(lists.rows, RowsPerTask(lists, 0), [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      std::fill(rows + lists.Begin(0, row), rows + lists.End(0, row), row);
    }
  });
  return rows;
}

template <typename T>
Status Backward(const Cpu& cpu, const KnnGradArgs<T>& args) {
  const Lists &neighbors = args.neighbors, &slots = args.slots;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, neighbors));
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, slots));
  SumOverLists(cpu, neighbors, args.dims, args.queries, args.queries_grad,
               [&](int64_t cloud, int64_t slot, const T* query, T* grad) {
                 const int64_t point = cloud * neighbors.sources + neighbors.indices[slot];
                 AddPull(args, slot, query, args.points + point * args.dims, grad);
               });
  const int32_t* const rows = neighbors.ragged ? RowsOfEntries(cpu, neighbors) : nullptr;
  SumOverLists(cpu, slots, args.dims, args.points, args.points_grad,
               [&](int64_t cloud, int64_t i, const T* point, T* grad) {
                 const int64_t slot = cloud * slots.sources + slots.indices[i];
                 const int64_t query = neighbors.ragged ? rows[slot] : slot / neighbors.width;
                 if (query >= 0) AddPull(args, slot, point, args.queries + query * args.dims, grad);
               });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(KnnGrad, ThisCpu, HWY_NAMESPACE::Backward)
}  // namespace flexops
