#include "cc/kernels/common/divisor.cuh"
#include "cc/kernels/common/quad.cuh"
#include "cc/kernels/one_hot/one_hot.h"

namespace flexops {
namespace {

// Four consecutive values of the flat output, which may belong to several classes and items.
template <typename T>
struct OneHotQuad {
  FLEXOPS_DEVICE void operator()(int64_t quad) const {
    const int64_t first = 4 * quad, row = inner.Quotient(first);
    int64_t o = depth.Quotient(row), c = row - o * args.depth, i = first - row * args.inner;
    Quad<T> values;
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      values[lane] = o < args.outer && args.indices[o * args.inner + i] == c ? args.on : args.off;
      if (++i == args.inner) i = 0, ++c;
      if (c == args.depth) c = 0, ++o;
    }
    StoreQuad(values, args.output + first, count - first);
  }

  OneHotArgs<T> args;
  int64_t count;
  Divisor inner, depth;
};

template <typename T>
Status Encode(const Gpu& gpu, const OneHotArgs<T>& args) {
  const int64_t count = args.outer * args.depth * args.inner;
  return ForEach(gpu, CeilDiv(count, 4),
                 OneHotQuad<T>{args, count, Divisor(args.inner), Divisor(args.depth)});
}

}  // namespace

FLEXOPS_DEFINE_WIDTH_FUNCTORS(OneHot, Gpu, Encode)

}  // namespace flexops
