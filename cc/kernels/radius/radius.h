// Every point within a radius of each query, exactly, in lists of any length.
//
// Row m is what Knn returns for query m with k = all points and the same radius, less the
// padding. So d² is summed in axis order in T, with no fused multiply-add and with subnormals
// kept; a point is within the radius if d² <= SquaredRadius(radius); and a row is ordered by
// (d², index). A point with a NaN or infinite coordinate is no neighbour and has none. An
// infinite radius takes every other point of the cloud, even one whose d² overflows.
#ifndef CC_KERNELS_RADIUS_RADIUS_H_
#define CC_KERNELS_RADIUS_RADIUS_H_

#include <functional>

#include "cc/kernels/common/functor.h"
#include "cc/kernels/spatial/clouds.h"

namespace flexops {

// An edge is one neighbour of one query. Query m has the edges from splits[m] to splits[m + 1].
template <typename T>
struct Edges {
  int32_t* indices;  // [edges], into all of the points' array
  T* distances;      // [edges], Euclidean
};

template <typename T>
struct RadiusSearchArgs {
  Clouds<T> points, queries;  // one cloud each, or equally many packed ones
  bool self_query;            // `queries` is `points`, and each point is its own first neighbour
  int64_t dims;
  // [queries.total] if `radius_per_query`, else [1]. A negative or NaN radius is an error.
  const T* radii;
  bool radius_per_query;
  int64_t* splits;  // [queries.total + 1]

  // Allocates the result. A search that succeeds calls it exactly once, even for 0 edges, from
  // the calling thread. Throws std::bad_alloc if the edges do not fit.
  std::function<Edges<T>(int64_t edges)> allocate;
  // `allocate` refuses any more than this. So a search that has counted more need not count to
  // the end: it passes what it has counted so far.
  int64_t max_edges;
};
// The size of the result depends on the data, so on a GPU this functor waits for the stream.
FLEXOPS_DECLARE_FUNCTOR(RadiusSearch);

template <typename T>
Status BadRadius(const RadiusSearchArgs<T>& args, int64_t query, T radius) {
  return InvalidArgument("radius must be 0 or more, got ", radius,
                         args.radius_per_query ? " for query " + std::to_string(query) : "");
}

}  // namespace flexops

#endif  // CC_KERNELS_RADIUS_RADIUS_H_
