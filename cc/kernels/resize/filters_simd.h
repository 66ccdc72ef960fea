// One axis of a resizing, or of its transpose, in the forms that the CPU's loops read.
#ifndef CC_KERNELS_RESIZE_FILTERS_SIMD_H_
#define CC_KERNELS_RESIZE_FILTERS_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/resize/axis_rule.h"

FLEXOPS_SIMD_BEGIN
namespace resizing {

// A target pixel is the weighted sum of the sources [first, first + taps).
template <typename A>
struct Filter {
  int32_t first, taps;
  const A* weights;
};

template <typename A>
struct Filters {
  const Filter<A>& operator[](int64_t target) const { return each[target]; }

  int64_t sources, targets;
  const Filter<A>* each;
};

template <typename A>
Filter<A> Trimmed(resize::Span span, const A* weights) {
  while (span.begin < span.end && *weights == 0) ++span.begin, ++weights;
  while (span.begin < span.end && weights[span.end - span.begin - 1] == 0) --span.end;
  return {span.begin < span.end ? span.begin : 0, span.end - span.begin, weights};
}

template <typename A>
Filters<A> MakeFilters(const Cpu& cpu, const ResizeAxis& axis, const ResizeOptions& options,
                       bool transposed) {
  constexpr int64_t kTapsPerTask = 1 << 14;
  const resize::AxisRule rule(axis, options);
  // All at once, so that an axis too long for memory is refused before any work.
  const resize::AxisTable<A> table(cpu, rule, axis.out);
  Filter<A>* const each = cpu.Allocate<Filter<A>>(transposed ? axis.in : axis.out);
  A* next = transposed ? cpu.Allocate<A>(axis.out, table.stride) : nullptr;
  cpu.ParallelRanges(axis.out, CeilDiv(kTapsPerTask, table.stride),
                     [&](int64_t begin, int64_t end, int) {
                       for (int64_t i = begin; i < end; ++i) table.Fill(rule, i);
                     });
  if (!transposed) {
    for (int64_t i = 0; i < axis.out; ++i) {
      each[i] = Trimmed(table.spans[i], table.weights + i * table.stride);
    }
    return {axis.in, axis.out, each};
  }
  for (int32_t pixel = 0; pixel < axis.in; ++pixel) {
    const resize::Span readers = table.Readers(pixel);
    const A* const weights = next;
    for (int32_t i = readers.begin; i < readers.end; ++i) *next++ = table.Weight(i, pixel);
    each[pixel] = Trimmed(readers, weights);
  }
  return {axis.out, axis.in, each};
}

// The stretches of a source row, in values, that some filter reads. Shrinking skips the rest.
struct Stretches {
  struct Stretch {
    int64_t begin, end;
  };

  template <typename A>
  Stretches(const Cpu& cpu, const Filters<A>& columns, int64_t channels)
      : each(cpu.Allocate<Stretch>(columns.targets)) {
    constexpr int64_t kWorthSkipping = 64;
    for (int64_t x = 0; x < columns.targets; ++x) {
      if (columns[x].taps == 0) continue;
      const int64_t begin = columns[x].first * channels, end = begin + columns[x].taps * channels;
      if (count == 0 || begin >= each[count - 1].end + kWorthSkipping) each[count++] = {begin, end};
      Stretch& last = each[count - 1];
      last = {std::min(last.begin, begin), std::max(last.end, end)};
    }
  }

  Stretch* each;
  int64_t count = 0;
};

// For pixels of few channels. A pack is as many target pixels as fill one vector and have their
// first sources within two vectors, so each tap is one permutation rather than a gather.
template <typename A>
struct Packs {
  using Index = hwy::MakeSigned<A>;

  struct Pack {
    int64_t target, source;  // the first pixels
    int64_t taps;
  };

  Packs() = default;
  Packs(const Cpu& cpu, const Filters<A>& columns, int64_t channels)
      : each(cpu.Allocate<Pack>(columns.targets)) {
    const int64_t per_vector = kLanes<A> / channels, per_window = 2 * kLanes<A> / channels;
    int64_t all_taps = 0;
    for (int64_t x = 0; x < columns.targets;) {
      const int64_t target = x;
      int32_t low = INT32_MAX, high = 0, taps = 0;
      for (; x < std::min(columns.targets, target + per_vector); ++x) {
        const Filter<A>& filter = columns[x];
        if (filter.taps == 0) continue;
        if (std::max(high, filter.first) - std::min(low, filter.first) >= per_window) break;
        low = std::min(low, filter.first);
        high = std::max(high, filter.first);
        taps = std::max(taps, filter.taps);
      }
      each[count++] = {target, std::min(low, high), taps};
      all_taps += taps;
    }
    indices = cpu.Allocate<Index>(count, kLanes<A>);
    weights = cpu.Allocate<A>(all_taps, kLanes<A>);
    std::fill_n(indices, count * kLanes<A>, 0);
    std::fill_n(weights, all_taps * kLanes<A>, 0);
    FillLanes(columns, channels);
  }

  Pack* each = nullptr;
  int64_t count = 0;
  Index* indices = nullptr;  // a vector for each pack: where its lanes are in the two vectors
  A* weights = nullptr;      // a vector for each tap of each pack

 private:
  void FillLanes(const Filters<A>& columns, int64_t channels) {
    A* pack_weights = weights;
    for (int64_t p = 0; p < count; pack_weights += each[p++].taps * kLanes<A>) {
      const int64_t end = p + 1 < count ? each[p + 1].target : columns.targets;
      for (int64_t x = each[p].target; x < end; ++x) {
        const Filter<A>& filter = columns[x];
        if (filter.taps == 0) continue;
        for (int64_t c = 0; c < channels; ++c) {
          const int64_t lane = (x - each[p].target) * channels + c;
          indices[p * kLanes<A> + lane] = (filter.first - each[p].source) * channels + c;
          for (int64_t t = 0; t < filter.taps; ++t) {
            pack_weights[t * kLanes<A> + lane] = filter.weights[t];
          }
        }
      }
    }
  }
};

// Every row is computed alone, so the result does not depend on this. Tasks are long, because
// threads that fault in the same new huge page both wait for it.
inline int64_t ImageRowsPerTask(const Cpu& cpu, int64_t rows, int64_t work_per_row) {
  constexpr int64_t kMinWork = 1 << 16, kTasksPerWorker = 4;
  return std::max(CeilDiv(kMinWork, work_per_row), CeilDiv(rows, kTasksPerWorker * cpu.workers()));
}

}  // namespace resizing
FLEXOPS_SIMD_END

#endif  // CC_KERNELS_RESIZE_FILTERS_SIMD_H_
