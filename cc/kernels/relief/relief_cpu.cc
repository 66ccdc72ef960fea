#include "cc/kernels/common/simd.h"
#include "cc/kernels/relief/relief.h"
#include "hwy/contrib/math/math-inl.h"

FLEXOPS_SIMD_BEGIN
namespace {

constexpr Tag<float> d;
constexpr int kRowsAtOnce = 64;

HWY_INLINE Vec<float> WithoutNaN(Vec<float> values) {
  return hn::IfThenZeroElse(hn::IsNaN(values), values);
}

HWY_INLINE Vec<float> Compressed(Vec<float> heights) {
  const auto size = hn::Min(hn::Abs(heights), hn::Set(d, kGreatestHeight));
  const auto ratio = hn::MulAdd(size, hn::Set(d, 1 / kFinestHeight), hn::Set(d, 1));
  return hn::CopySign(hn::Mul(hn::Log(d, ratio), hn::Set(d, 0.5f)), heights);
}

// The heights of several rows lie end to end in `packed`, so that the logarithms fill their
// vectors. Whole vectors spill into what is written next, which is quicker than partial ones.
void WriteRows(const ReliefFeaturesArgs<float> args, int64_t begin, int64_t end, float* packed) {
  const int64_t channels = args.channels(), estimates = args.estimates;
  const auto of_cell = [&](const float* table, int64_t width, int64_t cell, int64_t i) {
    if (cell < 0) return hn::Zero(d);
    return LoadSome(d, table + cell * width + i, (args.cells.sources - cell) * width - i);
  };
  for (int64_t row = begin; row < end; ++row) {
    const int64_t cell = args.cells.indices[row];
    const auto rise = hn::Set(d, args.Rise(row, cell));
    for (int64_t i = 0; i < estimates; i += kLanes<float>) {
      hn::StoreU(hn::Add(of_cell(args.heights, estimates, cell, i), rise), d,
                 packed + (row - begin) * estimates + i);
    }
  }
  for (int64_t i = 0; i < (end - begin) * estimates; i += kLanes<float>) {
    hn::Store(Compressed(WithoutNaN(hn::Load(d, packed + i))), d, packed + i);
  }
  float* const stop = args.features + end * channels;
  for (int64_t row = begin; row < end; ++row) {
    float* to = args.features + row * channels;
    for (int64_t i = 0; i < estimates; i += kLanes<float>) {
      StoreSome(hn::LoadU(d, packed + (row - begin) * estimates + i), d, to + i, stop - (to + i));
    }
    to += estimates;
    for (int64_t i = 0; i < args.cell_channels; i += kLanes<float>) {
      const auto values =
          of_cell(args.cell_features, args.cell_channels, args.cells.indices[row], i);
      StoreSome(WithoutNaN(values), d, to + i, stop - (to + i));
    }
    to += args.cell_channels;
    for (int64_t i = 0; i < args.own_channels; ++i) {
      to[i] = args.own_features[i * args.cells.rows + row];
    }
  }
}

Status WriteFeatures(const Cpu& cpu, const ReliefFeaturesArgs<float>& args) {
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.cells));
  const int64_t rows = args.cells.rows, grain = RowsPerTask(args.cells, args.channels());
  const auto packed = cpu.AllocatePerWorker<float>(
      CeilDiv(rows, grain), std::min<int64_t>(rows, kRowsAtOnce) * args.estimates + kLanes<float>);
  cpu.ParallelRanges(rows, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t row = begin; row < end; row += kRowsAtOnce) {
      WriteRows(args, row, std::min<int64_t>(end, row + kRowsAtOnce), packed[worker]);
    }
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FUNCTOR(ReliefFeatures, ThisCpu, float, HWY_NAMESPACE::WriteFeatures)
}  // namespace flexops
