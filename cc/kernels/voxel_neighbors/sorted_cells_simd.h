// Numbers the cells of a bounding box, and sorts the occupied ones by those keys. Only the keys'
// width depends on the box.
#ifndef CC_KERNELS_VOXEL_NEIGHBORS_SORTED_CELLS_SIMD_H_
#define CC_KERNELS_VOXEL_NEIGHBORS_SORTED_CELLS_SIMD_H_

#include <optional>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/voxel_neighbors/cell_table.h"

FLEXOPS_SIMD_BEGIN

constexpr int kMaxKeyDims = 16;
constexpr int64_t kCellsPerTask = 1 << 14;
constexpr int kSentinels = 8;

// Keys count in row-major order, with the cloud as the first axis. The last axis is ordered by
// the remainder of the dilation first, so the cells under one line of the kernel have
// consecutive keys.
struct KeyBox {
  int64_t low[kMaxKeyDims], spans[kMaxKeyDims];
  int64_t end;  // above every key that is looked for; it is the key of padding
};

// Calls use(dims), with a constant in the usual case.
template <typename Use>
HWY_INLINE void WithDims(int dims, Use&& use) {
  dims == 3 ? use(Constant<3>()) : use(dims);
}

// Widens [low, high] to hold the scaled cells.
inline void Enclose(const Cpu& cpu, const CellSearch& search, const Clouds<int32_t>& cells,
                    int64_t scale, int64_t* low, int64_t* high) {
  struct Range {
    int32_t low = INT32_MAX, high = INT32_MIN;
  };
  const int64_t tasks = CeilDiv(cells.total(), kCellsPerTask);
  Range* const ranges = cpu.Allocate<Range>(tasks, search.dims);
  cpu.ParallelRanges(cells.total(), kCellsPerTask, [&](int64_t begin, int64_t end, int) {
    WithDims(search.dims, [&](auto axes) FLEXOPS_INLINE_LAMBDA {
      const int dims = axes;
      Range own[kMaxKeyDims];
      for (int64_t row = begin; row < end; ++row) {
        const int32_t* const cell = cells.coordinates + row * dims;
        if (search.IsPadding(cell, dims)) continue;
#pragma GCC unroll 3
        for (int axis = 0; axis < dims; ++axis) {
          own[axis] = {std::min(own[axis].low, cell[axis]), std::max(own[axis].high, cell[axis])};
        }
      }
      std::copy_n(own, dims, ranges + begin / kCellsPerTask * dims);
    });
  });
  for (int64_t i = 0; i < tasks * search.dims; ++i) {
    if (ranges[i].low > ranges[i].high) continue;
    const int axis = i % search.dims;
    low[axis] = std::min(low[axis], ranges[i].low * scale);
    high[axis] = std::max(high[axis], ranges[i].high * scale);
  }
}

// A box around the cells, the queries and all that their kernels cover. There is none if its keys
// would be too wide, or if all is padding.
inline std::optional<KeyBox> BoxOf(const Cpu& cpu, const CellSearch& search, bool own_queries) {
  if (search.dims > kMaxKeyDims) return {};
  int64_t low[kMaxKeyDims], high[kMaxKeyDims];
  std::fill_n(low, search.dims, INT64_MAX);
  std::fill_n(high, search.dims, INT64_MIN);
  Enclose(cpu, search, search.cells, search.CellScale(), low, high);
  if (!own_queries) Enclose(cpu, search, search.queries, search.QueryScale(), low, high);
  if (low[0] > high[0]) return {};
  const int64_t before = std::min(search.Offset(0), search.Offset(search.kernel_size - 1));
  KeyBox box = {{}, {}, search.cells.count};
  for (int axis = 0; axis < search.dims; ++axis) {
    __int128_t span = __int128_t{high[axis]} - low[axis] + 1;
    span += (search.kernel_size - 1) * search.dilation;
    if (axis == search.dims - 1) span += search.dilation - 1 - (span - 1) % search.dilation;
    if (span * box.end >= int64_t{1} << 62) return {};
    box.low[axis] = low[axis] + before;
    box.spans[axis] = span;
    box.end *= box.spans[axis];
  }
  return box;
}

// Both arrays end with kSentinels further entries, whose keys are above all others.
struct KeyedRows {
  KeyedRows(const Cpu& cpu, int64_t count)
      : count(count),
        keys(cpu.Allocate<int64_t>(count + kSentinels)),
        rows(cpu.Allocate<int32_t>(count + kSentinels)) {
    std::fill_n(keys + count, kSentinels, INT64_MAX);
    std::fill_n(rows + count, kSentinels, -1);
  }

  int64_t count;
  int64_t* keys;
  int32_t* rows;
};

// A radix sort from the lowest digit up, of keys that are at most `largest`.
inline KeyedRows SortByKey(const Cpu& cpu, KeyedRows from, int64_t largest) {
  constexpr int kMaxDigitBits = 10;
  const int key_bits = 64 - __builtin_clzll(largest), passes = CeilDiv(key_bits, kMaxDigitBits);
  const int bits = CeilDiv(key_bits, passes), digits = 1 << bits;
  const int64_t grain = std::max(kCellsPerTask, CeilDiv(from.count, 4 * cpu.workers()));
  const int64_t tasks = CeilDiv(from.count, grain);
  int32_t* const cursors = cpu.Allocate<int32_t>(tasks, digits);
  KeyedRows to(cpu, from.count);
  for (int shift = 0; shift < key_bits; shift += bits) {
    const auto digit = [shift, mask = digits - 1](int64_t key) { return key >> shift & mask; };
    cpu.ParallelRanges(from.count, grain, [=](int64_t begin, int64_t end, int) {
      int32_t counts[1 << kMaxDigitBits] = {};
      for (int64_t i = begin; i < end; ++i) ++counts[digit(from.keys[i])];
      std::copy_n(counts, digits, cursors + begin / grain * digits);
    });
    for (int32_t value = 0, start = 0; value < digits; ++value) {
      for (int64_t task = 0; task < tasks; ++task) {
        start += std::exchange(cursors[task * digits + value], start);
      }
    }
    cpu.ParallelRanges(from.count, grain, [=](int64_t begin, int64_t end, int) {
      int32_t own[1 << kMaxDigitBits];
      std::copy_n(cursors + begin / grain * digits, digits, own);
      const KeyedRows source = from, target = to;  // in registers
      const auto digit_of = digit;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t key = source.keys[i], place = own[digit_of(key)]++;
        target.keys[place] = key;
        target.rows[place] = source.rows[i];
      }
    });
    std::swap(from, to);
  }
  return from;
}

inline KeyedRows SortCells(const Cpu& cpu, const CellSearch& search, const KeyBox& box,
                           const Clouds<int32_t>& cells, int64_t scale) {
  const KeyedRows keyed(cpu, cells.total());
  const int64_t dilation = search.dilation, per_remainder = box.spans[search.dims - 1] / dilation;
  cpu.ParallelRanges(keyed.count, kCellsPerTask, [&](int64_t begin, int64_t end, int) {
    WithDims(search.dims, [=](auto axes) FLEXOPS_INLINE_LAMBDA {
      const int dims = axes;
      for (int64_t row = begin, cloud = CloudOfRow(cells, begin); row < end; ++cloud) {
        for (const int64_t stop = std::min(end, cells.Begin(cloud + 1)); row < stop; ++row) {
          const int32_t* const cell = cells.coordinates + row * dims;
          int64_t key = box.end;
          if (!search.IsPadding(cell, dims)) {
            key = cloud;
#pragma GCC unroll 3
            for (int axis = 0; axis < dims; ++axis) {
              int64_t place = cell[axis] * scale - box.low[axis];
              if (axis == dims - 1 && dilation > 1) {
                place = place % dilation * per_remainder + place / dilation;
              }
              key = key * box.spans[axis] + place;
            }
          }
          keyed.keys[row] = key;
          keyed.rows[row] = row;
        }
      }
    });
  });
  return SortByKey(cpu, keyed, box.end);
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_VOXEL_NEIGHBORS_SORTED_CELLS_SIMD_H_
