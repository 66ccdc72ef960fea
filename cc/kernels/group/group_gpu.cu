#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/group/group.h"

namespace flexops {
namespace {

template <typename T>
struct CopyQuad {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const Lists& lists = args.indices;
    const int64_t row = quads.Quotient(i), channel = quads.Remainder(i) * 4;
    const int64_t count = args.channels - channel;
    const int32_t source = lists.indices[row];
    Quad<T> quad = {{args.fill, args.fill, args.fill, args.fill}};
    if (IsSource(lists, source)) {
      const int64_t from = cloud_rows.Quotient(row) * lists.sources + source;
      quad = LoadQuad(args.values + from * args.channels + channel, count);
    }
    StoreQuad(quad, args.output + row * args.channels + channel, count);
  }

  GroupArgs<T> args;
  Divisor quads;  // in a row
  Divisor cloud_rows;
};

template <typename T>
Status Gather(const Gpu& gpu, const GroupArgs<T>& args) {
  const int64_t quads = CeilDiv(args.channels, 4);
  return ForEach(gpu, args.indices.total_rows() * quads,
                 CopyQuad<T>{args, Divisor(quads), Divisor(args.indices.rows)});
}

}  // namespace

FLEXOPS_DEFINE_WIDTH_FUNCTORS(Group, Gpu, Gather)

}  // namespace flexops
