#include <cmath>

#include "cc/kernels/common/launch.cuh"
#include "cc/kernels/relief/relief.h"

namespace flexops {
namespace {

// A warp writes a row, so its stores are adjacent.
struct WriteRow {
  FLEXOPS_DEVICE void operator()(int64_t thread) const {
    const int64_t row = thread / kWarp, index = args.cells.indices[row];
    const int64_t cell = index < args.cells.sources ? index : -1;
    for (int64_t channel = thread % kWarp; channel < args.channels(); channel += kWarp) {
      args.features[row * args.channels() + channel] = Feature(row, cell, channel);
    }
  }

  FLEXOPS_DEVICE float Feature(int64_t row, int64_t cell, int64_t i) const {
    if (i >= args.estimates + args.cell_channels) {
      return args.own_features[(i - args.estimates - args.cell_channels) * args.cells.rows + row];
    }
    if (i >= args.estimates) {
      const float value =
          cell < 0 ? 0 : args.cell_features[cell * args.cell_channels + i - args.estimates];
      return value == value ? value : 0;
    }
    const float h = (cell < 0 ? 0 : args.heights[cell * args.estimates + i]) + args.Rise(row, cell);
    if (h != h) return 0;
    return copysignf(logf(1 + Min(fabsf(h), kGreatestHeight) / kFinestHeight) / 2, h);
  }

  ReliefFeaturesArgs<float> args;
};

Status WriteFeatures(const Gpu& gpu, const ReliefFeaturesArgs<float>& args) {
  return ForEach(gpu, args.cells.rows * kWarp, WriteRow{args});
}

}  // namespace

FLEXOPS_DEFINE_FUNCTOR(ReliefFeatures, Gpu, float, WriteFeatures)

}  // namespace flexops
