// Each target row blends its source rows into a buffer, and then blends that buffer's columns.
#include "cc/kernels/resize/filters_simd.h"

FLEXOPS_SIMD_BEGIN
namespace resizing {
namespace {

// A target too large for the caches is written past them, which saves reading it first. The
// caller must know that every store is a whole vector.
template <typename T>
bool PaysToStream(const T* target, int64_t values) {
  constexpr int64_t kCachedBytes = 32 << 20;
  return values >= kCachedBytes / int64_t{sizeof(T)} &&
         reinterpret_cast<uintptr_t>(target) % 64 == 0;
}

template <typename T, typename A = Accumulator<T>>
HWY_INLINE void Put(Vec<A> values, T* target, int64_t writable, bool stream) {
  if constexpr (std::is_same_v<T, A>) {
    if (stream) return hn::Stream(values, Tag<A>(), target);
  }
  StoreNarrow(values, target, writable);
}

// Sets kVectors vectors of `target` to the weighted sum of those at each `stride` from `source`.
// The last one is cut to `readable` and `writable` values.
template <int kVectors, typename A, typename From, typename To>
HWY_INLINE void Blend(const Filter<A> filter, const From* source, int64_t stride, int64_t readable,
                      To* target, int64_t writable, bool stream) {
  const Tag<A> d;
  Vec<A> sums[kVectors];
  FLEXOPS_UNROLL
  for (auto& sum : sums) sum = hn::Zero(d);
  const auto add = [&](int64_t tap) FLEXOPS_INLINE_LAMBDA {
    const auto weight = hn::Set(d, filter.weights[tap]);
    const From* const values = source + (filter.first + tap) * stride;
    FLEXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t count = v + 1 < kVectors ? kLanes<A> : readable;
      sums[v] = hn::MulAdd(weight, LoadWide(values + v * kLanes<A>, count), sums[v]);
    }
  };
  if (filter.taps == 2) {  // bilinear, mostly; neither end of a filter is 0
    add(0);
    add(1);
  } else {
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      if (HWY_LIKELY(filter.weights[tap] != 0)) add(tap);
    }
  }
  FLEXOPS_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    Put(sums[v], target + v * kLanes<A>, v + 1 < kVectors ? kLanes<A> : writable, stream);
  }
}

constexpr int kMaxVectors = 4;

template <typename T, typename A>
HWY_NOINLINE void BlendRows(const Filter<A> filter, const Stretches stretches, const T* plane,
                            int64_t width, A* buffer) {
  constexpr int64_t kStep = kMaxVectors * kLanes<A>;
  for (int64_t s = 0; s < stretches.count; ++s) {
    auto [i, end] = stretches.each[s];
    for (; i + kStep <= end; i += kStep) {
      Blend<kMaxVectors>(filter, plane + i, width, kLanes<A>, buffer + i, kLanes<A>, false);
    }
    for (; i < end; i += kLanes<A>) {
      Blend<1>(filter, plane + i, width, width - i, buffer + i, kLanes<A>, false);
    }
  }
}

// With channels in the lanes. What spills past one pixel, the next overwrites.
template <typename T, typename A>
HWY_NOINLINE void BlendColumns(const Filters<A> columns, int64_t channels, const A* buffer, T* row,
                               bool stream) {
  constexpr int64_t kStep = kMaxVectors * kLanes<A>;
  const int64_t tail = (channels - 1) / kStep * kStep,
                last = (channels - 1) / kLanes<A> * kLanes<A>;
  WithConstant<kMaxVectors>(
      CeilDiv(channels - tail, kLanes<A>), [&](auto size) FLEXOPS_INLINE_LAMBDA {
        for (int64_t x = 0; x < columns.targets; ++x, row += channels) {
          for (int64_t c = 0; c < tail; c += kStep) {
            Blend<kMaxVectors>(columns[x], buffer + c, channels, kLanes<A>, row + c, kLanes<A>,
                               stream);
          }
          Blend<size>(columns[x], buffer + tail, channels, kLanes<A>, row + tail,
                      (columns.targets - x) * channels - last, stream);
        }
      });
}

// The values at `indices` among two vectors' worth.
template <typename A, typename Indices>
HWY_INLINE Vec<A> Pick(const A* window, Indices indices) {
  const Tag<A> d;
#if HWY_TARGET == HWY_SSE2  // which has no variable permutation
  return hn::GatherIndex(d, window, indices);
#else
  return hn::TwoTablesLookupLanes(d, hn::LoadU(d, window), hn::LoadU(d, window + kLanes<A>),
                                  hn::IndicesFromVec(d, indices));
#endif
}

constexpr int kPackedRows = 4;  // share each load of a pack's indices and weights

// With pixels in the lanes, for `count` of the buffer's kPackedRows rows.
template <typename T, typename A>
HWY_NOINLINE void BlendPacks(const Packs<A> packs, int64_t channels, const A* buffer,
                             int64_t buffer_width, int64_t count, T* rows, int64_t width,
                             bool stream) {
  const Tag<A> d;
  const A* weights = packs.weights;
  for (int64_t p = 0; p < packs.count; ++p) {
    const auto [target, source, taps] = packs.each[p];
    const auto indices = hn::Load(hn::RebindToSigned<Tag<A>>(), packs.indices + p * kLanes<A>);
    Vec<A> sums[kPackedRows];
    FLEXOPS_UNROLL
    for (auto& sum : sums) sum = hn::Zero(d);
    for (int64_t t = 0; t < taps; ++t, weights += kLanes<A>) {
      const auto weight = hn::Load(d, weights);
      const auto counts = hn::Ne(weight, hn::Zero(d));
      FLEXOPS_UNROLL
      for (int r = 0; r < kPackedRows; ++r) {
        const auto values = Pick(buffer + r * buffer_width + (source + t) * channels, indices);
        sums[r] = hn::MulAdd(weight, hn::IfThenElseZero(counts, values), sums[r]);
      }
    }
    FLEXOPS_UNROLL
    for (int r = 0; r < kPackedRows; ++r) {
      if (r >= count) break;
      Put(sums[r], rows + r * width + target * channels, width - target * channels, stream);
    }
  }
}

template <typename T>
Status Resample(const Cpu& cpu, const Resizing& resizing, bool transposed, const T* source,
                T* target) {
  using A = Accumulator<T>;
  if (resizing.empty()) return {};
  const int64_t channels = resizing.channels;
  const auto rows = MakeFilters<A>(cpu, resizing.rows, resizing.options, transposed);
  const auto columns = MakeFilters<A>(cpu, resizing.columns, resizing.options, transposed);
  const Stretches stretches(cpu, columns, channels);
  const bool packed = 2 * channels <= kLanes<A>;
  const Packs<A> packs = packed ? Packs<A>(cpu, columns, channels) : Packs<A>();

  const int64_t source_width = columns.sources * channels, width = columns.targets * channels;
  const int64_t buffer_width = RoundUp(source_width, kLanes<A>) + 2 * kLanes<A>;
  const int64_t all_rows = resizing.planes * rows.targets, group = packed ? kPackedRows : 1;
  const int64_t work = width + source_width * rows[rows.targets / 2].taps;
  const int64_t grain = RoundUp(ImageRowsPerTask(cpu, all_rows, work), group);
  const auto buffers = cpu.AllocatePerWorker<A>(CeilDiv(all_rows, grain), group * buffer_width);
  const bool whole = packed ? packs.count * kLanes<A> == width : channels % kLanes<A> == 0;
  const bool stream = whole && PaysToStream(target, all_rows * width);
  cpu.ParallelRanges(all_rows, grain, [&](int64_t begin, int64_t end, int worker) {
    A* const buffer = buffers[worker];
    int64_t plane = begin / rows.targets, y = begin % rows.targets;
    for (int64_t row = begin; row < end; row += group) {
      const int64_t count = std::min(group, end - row);
      for (int64_t r = 0; r < count; ++r) {
        BlendRows(rows[y], stretches, source + plane * rows.sources * source_width, source_width,
                  buffer + r * buffer_width);
        if (++y == rows.targets) y = 0, ++plane;
      }
      if (packed) {
        BlendPacks(packs, channels, buffer, buffer_width, count, target + row * width, width,
                   stream);
      } else {
        BlendColumns(columns, channels, buffer, target + row * width, stream);
      }
    }
    if (stream) hwy::FlushStream();
  });
  return {};
}

template <typename T>
Status Forward(const Cpu& cpu, const ResizeArgs<T>& args) {
  return Resample(cpu, args.resizing, false, args.images, args.output);
}

template <typename T>
Status Backward(const Cpu& cpu, const ResizeGradArgs<T>& args) {
  return Resample(cpu, args.resizing, true, args.output_grad, args.images_grad);
}

int32_t* NearestPixels(const Cpu& cpu, const ResizeAxis& axis, const ResizeOptions& options) {
  const resize::AxisRule rule(axis, options);
  int32_t* const pixels = cpu.Allocate<int32_t>(axis.out);
  for (int64_t i = 0; i < axis.out; ++i) pixels[i] = rule.Nearest(i);
  return pixels;
}

constexpr int kMaxInlinedChannels = 4;

template <typename T>
HWY_NOINLINE void CopyColumns(const int32_t* columns, int64_t count, int64_t channels,
                              const T* source, int64_t source_width, T* row, bool stream) {
  if (channels <= kMaxInlinedChannels) {
    return WithConstant<kMaxInlinedChannels>(channels, [&](auto size) FLEXOPS_INLINE_LAMBDA {
      static constexpr T kZeros[kMaxInlinedChannels] = {};
      for (int64_t x = 0; x < count; ++x) {
        const T* const pixel = columns[x] < 0 ? kZeros : source + int64_t{columns[x]} * size;
        std::memcpy(row + x * size, pixel, size * sizeof(T));
      }
    });
  }
  const Tag<T> d;
  for (int64_t x = 0; x < count; ++x) {
    for (int64_t c = 0; c < channels; c += kLanes<T>) {
      const int64_t from = columns[x] * channels + c, to = x * channels + c;
      const auto values =
          columns[x] < 0 ? hn::Zero(d) : LoadSome(d, source + from, source_width - from);
      stream ? hn::Stream(values, d, row + to)
             : StoreSome(values, d, row + to, count * channels - to);
    }
  }
}

template <typename T>
Status Copy(const Cpu& cpu, const ResizeNearestArgs<T>& args) {
  const Resizing& resizing = args.resizing;
  if (resizing.empty()) return {};
  const int32_t* const rows = NearestPixels(cpu, resizing.rows, resizing.options);
  const int32_t* const columns = NearestPixels(cpu, resizing.columns, resizing.options);
  const int64_t source_width = resizing.columns.in * resizing.channels;
  const int64_t width = resizing.columns.out * resizing.channels;
  const int64_t all_rows = resizing.planes * resizing.rows.out;
  const bool stream = resizing.channels > kMaxInlinedChannels &&
                      resizing.channels % kLanes<T> == 0 &&
                      PaysToStream(args.output, all_rows * width);
  const auto copy_rows = [&](int64_t begin, int64_t end, int) {
    int64_t plane = begin / resizing.rows.out, y = begin % resizing.rows.out;
    for (int64_t i = begin; i < end; ++i) {
      T* const row = args.output + i * width;
      if (rows[y] < 0) {
        std::fill_n(row, width, 0);
      } else if (!stream && i > begin && y > 0 && rows[y] == rows[y - 1]) {
        std::copy_n(row - width, width, row);
      } else {
        const T* const source = args.images + (plane * resizing.rows.in + rows[y]) * source_width;
        CopyColumns(columns, resizing.columns.out, resizing.channels, source, source_width, row,
                    stream);
      }
      if (++y == resizing.rows.out) y = 0, ++plane;
    }
    if (stream) hwy::FlushStream();
  };
  cpu.ParallelRanges(all_rows, ImageRowsPerTask(cpu, all_rows, width), copy_rows);
  return {};
}

}  // namespace
}  // namespace resizing
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FEATURE_FUNCTORS(Resize, ThisCpu, HWY_NAMESPACE::resizing::Forward)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(ResizeGrad, ThisCpu, HWY_NAMESPACE::resizing::Backward)
FLEXOPS_DEFINE_WIDTH_FUNCTORS(ResizeNearest, ThisCpu, HWY_NAMESPACE::resizing::Copy)
}  // namespace flexops
