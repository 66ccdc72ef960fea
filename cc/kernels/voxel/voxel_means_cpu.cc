#include "cc/kernels/common/simd.h"
#include "cc/kernels/voxel/voxel.h"

FLEXOPS_SIMD_BEGIN
namespace {

// Sums are kept in groups of four channels: a position and its count fill one.
using Doubles = hn::CappedTag<double, 4>;
constexpr int kDoubles = hn::MaxLanes(Doubles());

template <typename T>
HWY_INLINE hn::Vec<Doubles> LoadDoubles(const T* values, int64_t count) {
  if constexpr (std::is_same_v<T, double>) {
    return LoadSome(Doubles(), values, count);
  } else if constexpr (std::is_same_v<T, float>) {
    return hn::PromoteTo(Doubles(), LoadSome(hn::Rebind<float, Doubles>(), values, count));
  } else {
    return hn::PromoteTo(Doubles(),
                         hn::ResizeBitCast(hn::Rebind<float, Doubles>(), LoadWide(values, count)));
  }
}

template <typename T>
HWY_INLINE void StoreDoubles(hn::Vec<Doubles> vector, T* values, int64_t count) {
  if constexpr (std::is_same_v<T, double>) {
    StoreSome(vector, Doubles(), values, count);
  } else {
    const hn::Rebind<float, Doubles> floats;
    StoreNarrow(hn::ZeroExtendResizeBitCast(Tag<float>(), floats, hn::DemoteTo(floats, vector)),
                values, std::min<int64_t>(count, kDoubles));
  }
}

// Averages the voxels [begin, end). A row of `sums` has the count in the first lane after the
// channels.
template <typename T>
void AverageRange(const VoxelMeansArgs<T> args, int32_t begin, int32_t end, double* sums) {
  constexpr int kBlock = 1024, kAhead = 32;
  const Doubles d;
  const int64_t points = args.voxels.rows, channels = args.channels;
  const int64_t whole = channels / kDoubles * kDoubles, stride = whole + kDoubles;
  const auto is_channel = hn::FirstN(d, channels - whole);
  std::fill(sums + begin * stride, sums + end * stride, 0);
  for (int64_t first = 0; first < points; first += kBlock) {
    const int32_t* const voxels = args.voxels.indices + first;
    int16_t ours[kBlock];
    int count = 0;
    for (int i = 0, size = std::min<int64_t>(points - first, kBlock); i < size; ++i) {
      ours[count] = i;
      count += (voxels[i] >= begin) & (voxels[i] < end);
    }
    for (int i = -kAhead; i < count; ++i) {
      if (i + kAhead < count) hwy::Prefetch(sums + voxels[ours[i + kAhead]] * stride);
      if (i < 0) continue;
      double* const sum = sums + voxels[ours[i]] * stride;
      const auto add = [&](int64_t c, hn::Vec<Doubles> values) FLEXOPS_INLINE_LAMBDA {
        hn::Store(hn::Add(hn::Load(d, sum + c), values), d, sum + c);
      };
      const int64_t at = (first + ours[i]) * channels, left = points * channels - at;
      for (int64_t c = 0; c < whole; c += kDoubles)
        add(c, LoadDoubles(args.values + at + c, left - c));
      const auto last = LoadDoubles(args.values + at + whole, left - whole);
      add(whole, hn::IfThenElse(is_channel, last, hn::Set(d, 1)));
    }
  }
  for (int64_t voxel = begin; voxel < end; ++voxel) {
    const double* const sum = sums + voxel * stride;
    args.counts[voxel] = sum[channels];
    const auto count = hn::Set(d, std::max(sum[channels], 1.0));
    for (int64_t c = 0; c < channels; c += kDoubles) {
      StoreDoubles(hn::Div(hn::Load(d, sum + c), count), args.means + voxel * channels + c,
                   channels - c);
    }
  }
}

// Each part passes over all points and adds those of its own voxels, so the order is fixed.
template <typename T>
Status AverageVoxels(const Cpu& cpu, const VoxelMeansArgs<T>& args) {
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.voxels));
  constexpr int64_t kPointsPerPart = 1 << 14;
  const int64_t voxels = args.voxels.sources;
  const int64_t parts = std::min<int64_t>(1 + args.voxels.rows / kPointsPerPart, cpu.workers());
  double* const sums = cpu.Allocate<double>(voxels, RoundUp(args.channels + 1, kDoubles));
  cpu.ParallelFor(parts, [&](int64_t part, int) {
    AverageRange(args, voxels * part / parts, voxels * (part + 1) / parts, sums);
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FEATURE_FUNCTORS(VoxelMeans, ThisCpu, HWY_NAMESPACE::AverageVoxels)
}  // namespace flexops
