#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/group/group.h"

namespace flexops {
namespace {

template <typename T>
struct CopyQuad {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const Lists& lists = args.indices;
    const int64_t row = i / quads, channel = i % quads * 4, count = args.channels - channel;
    const int32_t source = lists.indices[row];
    Quad<T> quad = {{args.fill, args.fill, args.fill, args.fill}};
    if (IsSource(lists, source)) {
      const int64_t from = row / lists.rows * lists.sources + source;
      quad = LoadQuad(args.values + from * args.channels + channel, count);
    }
    StoreQuad(quad, args.output + row * args.channels + channel, count);
  }

  GroupArgs<T> args;
  int64_t quads;  // in a row
};

template <typename T>
Status Gather(const Gpu& gpu, const GroupArgs<T>& args) {
  const int64_t quads = CeilDiv(args.channels, 4);
  return ForEach(gpu, args.indices.total_rows() * quads, CopyQuad<T>{args, quads});
}

}  // namespace

FLEXOPS_DEFINE_WIDTH_FUNCTORS(Group, Gpu, Gather)

}  // namespace flexops
