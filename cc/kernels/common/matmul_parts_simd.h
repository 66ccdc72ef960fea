// Matrix products that several threads share: packing the right operand, and sums over many rows.
#ifndef CC_KERNELS_COMMON_MATMUL_PARTS_SIMD_H_
#define CC_KERNELS_COMMON_MATMUL_PARTS_SIMD_H_

#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"

FLEXOPS_SIMD_BEGIN

constexpr int kTileRows = 8 * kBlockRows;

// Packs the matrix whose rows are row(0) ... row(depth - 1) into panels.
template <typename A, typename Row>
void PackPanels(const Cpu& cpu, int64_t depth, int64_t columns, A* panels, Row&& row) {
  cpu.ParallelRanges(depth, 1 + (1 << 16) / (columns + 1), [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) PackPanelRow(row(i), columns, columns, i, depth, panels);
  });
}

// A [depth, columns] matrix that is a sum over many rows, such as a gradient of weights. The rows
// are cut into parts by the shapes alone, so the sum's order is the same on any thread count.
template <typename A>
class PartialSums {
 public:
  // `depth` and `columns` are above 0.
  PartialSums(const Cpu& cpu, int64_t rows, int64_t depth, int64_t columns, int64_t max_parts = 128)
      : rows_(rows),
        depth_(depth),
        stride_(RoundUp(columns, kPanel<A>)),
        part_size_(RoundUp(depth, kBlockRows) * stride_) {
    constexpr int64_t kMinPartRows = 512, kMaxValues = 1 << 24;
    const int64_t most_parts = std::clamp<int64_t>(kMaxValues / part_size_, 1, max_parts);
    part_rows_ = RoundUp(std::max(kMinPartRows, CeilDiv(rows, most_parts)), kTileRows);
    parts_ = std::max<int64_t>(CeilDiv(rows, part_rows_), 1);
    partials_ = cpu.Allocate<A>(parts_, part_size_);
  }

  int64_t parts() const { return parts_; }
  int64_t stride() const { return stride_; }

  // Calls add(begin, end, worker, sums) for each part's rows, with sums that start at 0. Then
  // calls store(i, row i of the total) for each i below `depth`.
  template <typename Add, typename Store>
  void Sum(const Cpu& cpu, Add&& add, Store&& store) const {
    cpu.ParallelFor(parts_, [&](int64_t part, int worker) {
      A* const sums = partials_ + part * part_size_;
      std::fill_n(sums, part_size_, A{0});
      add(part * part_rows_, std::min(rows_, (part + 1) * part_rows_), worker, sums);
    });
    const int64_t grain = 1 + (1 << 17) / (parts_ * stride_);
    cpu.ParallelRanges(depth_, grain, [&](int64_t begin, int64_t end, int) {
      for (int64_t part = 1; part < parts_; ++part) {
        AddTo(partials_ + part * part_size_ + begin * stride_, (end - begin) * stride_,
              partials_ + begin * stride_);
      }
      for (int64_t i = begin; i < end; ++i) store(i, partials_ + i * stride_);
    });
  }

 private:
  int64_t rows_, depth_, stride_, part_size_, part_rows_, parts_;
  A* partials_;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_COMMON_MATMUL_PARTS_SIMD_H_
