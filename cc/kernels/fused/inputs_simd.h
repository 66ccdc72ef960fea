// Puts a dense layer's inputs side by side for a tile of rows, so that one product serves them all.
#ifndef CC_KERNELS_FUSED_INPUTS_SIMD_H_
#define CC_KERNELS_FUSED_INPUTS_SIMD_H_

#include "cc/kernels/common/matmul_parts_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/row_order_simd.h"
#include "cc/kernels/fused/fused.h"

FLEXOPS_SIMD_BEGIN

constexpr int kFloats = kLanes<float>;

// A tile for each worker. Products read whole blocks, so the tiles start as zeros.
inline PerWorker<float> AllocateTiles(const Cpu& cpu, int64_t tasks, int64_t stride) {
  const auto tiles = cpu.AllocatePerWorker<float>(tasks, kTileRows * stride);
  std::fill_n(tiles.data, std::min<int64_t>(tasks, cpu.workers()) * tiles.stride, 0.0f);
  return tiles;
}

// Which input has this column of the tile, and which of its channels that is.
inline std::pair<int, int64_t> InputOfColumn(const DenseLayer<float>& layer, int64_t column) {
  int input = 0;
  while (column >= layer.inputs[input].channels) column -= layer.inputs[input++].channels;
  return {input, column};
}

class InputTiles {
 public:
  // `lists` are as in FusedDenseArgs, and cannot be combined with an `order`.
  InputTiles(const Cpu& cpu, const DenseLayer<float>& layer, const Lists& lists, int64_t tasks,
             RowOrder order = {})
      : layer_(layer),
        lists_(lists),
        order_(order),
        // The padding takes what whole vectors and blocks overrun.
        stride_(RoundUp(layer.depth() + std::max(kFloats, kBlockRows), kFloats)),
        tiles_(AllocateTiles(cpu, tasks, stride_)) {}

  int64_t stride() const { return stride_; }

  // Returns the worker's tile, which holds the rows of the steps from `first` on.
  HWY_NOINLINE float* Fill(int64_t first, int rows, int worker) const {
    float* to = tiles_[worker];
    for (const DenseInput<float>& input : layer_.inputs) {
      if (input.channels == 0) continue;
      if (&input == layer_.inputs && lists_.indices) {
        Gather(input, first, rows, to);
      } else {
        Copy(input, layer_.rows, rows, to,
             [first, order = order_](int row) { return order[first + row]; });
      }
      to += input.channels;
    }
    return tiles_[worker];
  }

 private:
  HWY_INLINE void Gather(const DenseInput<float>& input, int64_t first, int rows, float* to) const {
    ForEachCloud(lists_, first, first + rows, [&](int64_t cloud, int64_t begin, int64_t end) {
      const int32_t* const indices = lists_.indices + begin;
      const int64_t start = cloud * lists_.sources;
      Copy(input, lists_.batch * lists_.sources, end - begin, to + (begin - first) * stride_,
           [=](int row) { return indices[row] < 0 ? -1 : start + indices[row]; });
    });
  }

  // Copies whole vectors. The next input overwrites what the last one spills.
  template <typename Source>
  HWY_INLINE void Copy(const DenseInput<float>& input, int64_t sources, int rows, float* to,
                       Source source_of) const {
    const Tag<float> d;
    const int64_t channels = input.channels, stride = stride_;
    const float* const values = input.values;
    for (int row = 0; row < rows; ++row, to += stride) {
      const int64_t source = source_of(row), left = (sources - source) * channels;
      if (HWY_UNLIKELY(source < 0)) {
        std::fill_n(to, channels, 0.0f);
        continue;
      }
      for (int64_t c = 0; c < channels; c += kFloats) {
        hn::StoreU(LoadSome(d, values + source * channels + c, left - c), d, to + c);
      }
    }
  }

  const DenseLayer<float>& layer_;
  Lists lists_;
  RowOrder order_;
  int64_t stride_;
  PerWorker<float> tiles_;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_FUSED_INPUTS_SIMD_H_
