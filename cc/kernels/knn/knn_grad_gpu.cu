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
      const T* const other =
          kOfPoints ? args.queries + slot / args.neighbors.width * args.dims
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
};

template <typename T>
Status Backward(const Gpu& gpu, const KnnGradArgs<T>& args) {
  FLEXOPS_RETURN_IF_ERROR(ReduceLists(gpu, args.neighbors, args.dims, PullReducer<T, false>{args}));
  return ReduceLists(gpu, args.slots, args.dims, PullReducer<T, true>{args});
}

}  // namespace

FLEXOPS_DEFINE_POSITION_FUNCTORS(KnnGrad, Gpu, Backward)

}  // namespace flexops
