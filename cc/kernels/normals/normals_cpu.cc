#include "cc/kernels/common/simd.h"
#include "cc/kernels/normals/plane_fit.h"

FLEXOPS_SIMD_BEGIN
namespace {

constexpr int kRowsAtOnce = 16;

// SpreadOf with the same bits, and with a point's axes in one vector where that is possible.
template <typename T>
HWY_INLINE Spread QuickSpreadOf(const Lists& lists, const T* cloud, int64_t row) {
#if HWY_MAX_BYTES >= 32
  const int32_t* const list = lists.indices + row * lists.width;
  if constexpr (std::is_same_v<T, float>) {
    if (lists.width > 0 && list[0] >= 0) {
      const hn::Full256<double> d;
      const auto halved = [&](int64_t source) FLEXOPS_INLINE_LAMBDA {
        const auto point =
            LoadSome(hn::Full128<float>(), cloud + source * 3, (lists.sources - source) * 3);
        return hn::Mul(hn::PromoteTo(d, point), hn::Set(d, 0.5));
      };
      const auto origin = halved(list[0]);
      auto sum = hn::Zero(d), squares = sum, products = sum;
      int64_t count = 1;
      for (int64_t i = 1; i < lists.width; ++i) {
        if (list[i] < 0) continue;
        const auto v = hn::Sub(halved(list[i]), origin);
        sum = hn::Add(sum, v);
        squares = hn::Add(squares, hn::Mul(v, v));
        products = hn::Add(products, hn::Mul(v, hn::Per4LaneBlockShuffle<3, 0, 2, 1>(v)));
        ++count;
      }
      HWY_ALIGN double s[4], q[4], p[4];
      hn::Store(sum, d, s), hn::Store(squares, d, q), hn::Store(products, d, p);
      const float* const first = cloud + int64_t{list[0]} * 3;
      if (!std::isfinite(double{first[0]} + first[1] + first[2])) return {};
      return AboutMean({static_cast<double>(count),
                        {first[0], first[1], first[2]},
                        {s[0], s[1], s[2]},
                        {q[0], q[1], q[2], p[0], p[2], p[1]}});
    }
  }
#endif
  return SpreadOf(lists, cloud, row);
}

template <template <typename> typename Args, typename T>
Status FitAll(const Cpu& cpu, const Args<T>& args) {
  const Lists& lists = args.neighbors;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  const auto fit_rows = [args](int64_t cloud, int64_t begin, int64_t end) {
    const Lists& lists = args.neighbors;
    const T* const points = args.points + cloud * lists.sources * 3;
    const RowPrefetcher<T> prefetch(lists, cloud, points, 3);
    for (int64_t row = begin; row < end; row += kRowsAtOnce) {
      const int rows = std::min<int64_t>(end - row, kRowsAtOnce);
      Spread spreads[kRowsAtOnce];
      for (int i = 0; i < rows; ++i) {
        prefetch.Ahead((row + i) * lists.width, (row + i + 1) * lists.width);
        spreads[i] = QuickSpreadOf(lists, points, row + i);
      }
      FitPlanes(args, spreads, row, rows);
    }
  };
  cpu.ParallelRanges(lists.total_rows(), 1024, [&](int64_t begin, int64_t end, int) {
    ForEachCloud(lists, begin, end, fit_rows);
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_POSITION_FUNCTORS(Normals, ThisCpu, HWY_NAMESPACE::FitAll)
FLEXOPS_DEFINE_FUNCTOR(LocalShapes, ThisCpu, float, HWY_NAMESPACE::FitAll)
}  // namespace flexops
