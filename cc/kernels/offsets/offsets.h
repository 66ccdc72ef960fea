// The offset of each neighbour from its row's point.
#ifndef CC_KERNELS_OFFSETS_OFFSETS_H_
#define CC_KERNELS_OFFSETS_OFFSETS_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

// An entry is real if it is in a list, is not -1, and joins two finite points. Ragged lists are
// those of one cloud, and a cloud has fewer than 2^31 entries.
template <typename T>
struct EdgeOffsetsArgs {
  Lists lists;
  int64_t dims;
  const T* source_positions;  // [batch, sources, dims]
  const T* row_positions;     // [batch, rows, dims]
  T* offsets;                 // [lists.size, dims]; 0 unless the entry is real
  int32_t* slots;             // [lists.size]: a real entry's own place in its cloud, or else -1
};
FLEXOPS_DECLARE_FUNCTOR(EdgeOffsets);

// Writes both results for one entry of a row's list. `source` is -1 or a valid index.
template <int kDims, typename T>
FLEXOPS_HOST_DEVICE inline void StoreEdgeOffset(const EdgeOffsetsArgs<T>& args, int64_t cloud,
                                                int64_t row, int64_t entry, int64_t source) {
  const int64_t dims = kDims ? kDims : args.dims;
  T* const offset = args.offsets + entry * dims;
  T zero_if_real = 1;
  if (source >= 0) {
    const T* const point = args.source_positions + (cloud * args.lists.sources + source) * dims;
    const T* const centre = args.row_positions + row * dims;
    zero_if_real = 0;
    for (int64_t axis = 0; axis < dims; ++axis) {
      const T to = point[axis], from = centre[axis];
      zero_if_real += 0 * to + 0 * from;
      offset[axis] = to - from;
    }
  }
  args.slots[entry] = zero_if_real == 0 ? entry - cloud * args.lists.rows * args.lists.width : -1;
  for (int64_t axis = 0; zero_if_real != 0 && axis < dims; ++axis) offset[axis] = 0;
}

}  // namespace flexops

#endif  // CC_KERNELS_OFFSETS_OFFSETS_H_
