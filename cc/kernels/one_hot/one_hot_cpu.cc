// Fills a tile of the output with `off`, and turns its values on while it is still in cache.
#include "cc/kernels/common/simd.h"
#include "cc/kernels/one_hot/one_hot.h"

FLEXOPS_SIMD_BEGIN
namespace {

constexpr int64_t kTileBytes = 1 << 17;
constexpr int64_t kMinStripBytes = 1 << 12;  // for the hardware's prefetcher

struct Box {
  int64_t outer, depth, inner;
};

template <typename T>
HWY_INLINE void Fill(T value, T* values, int64_t count) {
  const Tag<T> d;
  const auto vector = hn::Set(d, value);
  for (int64_t i = 0; i < count; i += kLanes<T>) StoreSome(vector, d, values + i, count - i);
}

template <typename T>
void EncodeTile(const OneHotArgs<T> args, Box first, Box size) {
  T* const tile = args.output + (first.outer * args.depth + first.depth) * args.inner + first.inner;
  // A tile has several items only if they are whole.
  if (size.inner == args.inner) {
    Fill(args.off, tile, size.outer * size.depth * size.inner);
  } else {
    for (int64_t c = 0; c < size.depth; ++c) Fill(args.off, tile + c * args.inner, size.inner);
  }
  T nowhere;  // spares a branch, which unlabelled points would make unpredictable
  const auto turn_on = [&](int64_t index, T* values, int64_t stride) FLEXOPS_INLINE_LAMBDA {
    const uint64_t c = static_cast<uint64_t>(index) - first.depth;
    *(c < static_cast<uint64_t>(size.depth) ? values + c * stride : &nowhere) = args.on;
  };
  if (args.inner == 1) {
    for (int64_t o = 0; o < size.outer; ++o) {
      turn_on(args.indices[first.outer + o], tile + o * args.depth, 1);
    }
    return;
  }
  for (int64_t o = 0; o < size.outer; ++o) {
    const int64_t from = (first.outer + o) * args.inner + first.inner;
    T* const item = tile + o * args.depth * args.inner;
    for (int64_t i = 0; i < size.inner; ++i) turn_on(args.indices[from + i], item + i, args.inner);
  }
}

template <typename T>
Status Encode(const Cpu& cpu, const OneHotArgs<T>& args) {
  if (args.outer == 0 || args.depth == 0 || args.inner == 0) return {};
  constexpr int64_t kValues = kTileBytes / sizeof(T), kMinStrip = kMinStripBytes / sizeof(T);
  Box tile;
  tile.inner = std::min(args.inner, std::max(kMinStrip, kValues / args.depth));
  tile.depth = std::min(args.depth, kValues / tile.inner);
  tile.outer = std::max<int64_t>(1, kValues / (args.depth * args.inner));
  const int64_t strips = CeilDiv(args.inner, tile.inner), bands = CeilDiv(args.depth, tile.depth);
  const int64_t tiles = CeilDiv(args.outer, tile.outer) * bands * strips;
  // In long stretches, so that threads seldom fault in the same huge page.
  cpu.ParallelRanges(
      tiles, CeilDiv(tiles, 8 * cpu.workers()), [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i) {
          const Box first = {i / strips / bands * tile.outer, i / strips % bands * tile.depth,
                             i % strips * tile.inner};
          EncodeTile(args, first,
                     {std::min(tile.outer, args.outer - first.outer),
                      std::min(tile.depth, args.depth - first.depth),
                      std::min(tile.inner, args.inner - first.inner)});
        }
      });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_WIDTH_FUNCTORS(OneHot, ThisCpu, HWY_NAMESPACE::Encode)
}  // namespace flexops
