#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/knn/knn.h"

namespace flexops {
namespace {

// Sums one axis of a query's gradient over its neighbours, or of a point's over its slots.
template <typename T, bool kOfPoints>
struct PullReducer {
  using State = T;

  static constexpr int kInFlight = 2;

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const T own = (kOfPoints ? args.points : args.queries)[place.row * args.dims + place.column];
    return [this, own, place](int64_t entry, int32_t source) {
      const int64_t slot = kOfPoints ? place.cloud * args.slots.sources + source : entry;
      const T distance = args.distances[slot];
      const int64_t query = !kOfPoints ? 0 : rows ? rows[slot] : width.Quotient(slot);
      if (query < 0) return T{0};
      const T* const other =
          kOfPoints ? args.queries + query * args.dims
                    : args.points + (place.cloud * args.neighbors.sources + source) * args.dims;
      const T pull = (own - other[place.column]) / distance * args.distances_grad[slot];
      return distance > 0 && distance < kInfinity<T> ? pull : T{0};
    };
  }

  static FLEXOPS_DEVICE void Merge(T& sum, T later) { sum += later; }

  FLEXOPS_DEVICE void Finish(T sum, const Place& place) const {
    (kOfPoints ? args.points_grad : args.queries_grad)[place.row * args.dims + place.column] = sum;
  }

  KnnGradArgs<T> args;
  Divisor width;        // of dense lists
  const int32_t* rows;  // of ragged lists' entries, or else null
};

struct FindRow {
  FLEXOPS_DEVICE void operator()(int64_t entry) const { rows[entry] = RowOfEntry(lists, entry); }

  Lists lists;
  int32_t* rows;
};

template <typename T>
Status Backward(const Gpu& gpu, const KnnGradArgs<T>& args) {
  const Lists& neighbors = args.neighbors;
  const Divisor width(neighbors.width);
  int32_t* const rows = neighbors.ragged ? gpu.Allocate<int32_t>(neighbors.size) : nullptr;
  if (rows) FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, neighbors.size, FindRow{neighbors, rows}));
  FLEXOPS_RETURN_IF_ERROR(
      ReduceLists(gpu, neighbors, args.dims, PullReducer<T, false>{args, width, rows}));
  return ReduceLists(gpu, args.slots, args.dims, PullReducer<T, true>{args, width, rows});
}

}  // namespace

FLEXOPS_DEFINE_POSITION_FUNCTORS(KnnGrad, Gpu, Backward)

}  // namespace flexops
