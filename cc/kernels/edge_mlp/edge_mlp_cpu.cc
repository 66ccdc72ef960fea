// Edges fill tiles without regard to where lists end, and each tile raises its rows' maxima.
#include "cc/kernels/common/simd.h"
#include "cc/kernels/edge_mlp/edge_mlp.h"
#include "cc/kernels/edge_mlp/edge_tiles_simd.h"

FLEXOPS_SIMD_BEGIN
namespace {

// One worker's pass over some rows.
class Maximizer {
 public:
  // `maxima` and `winners` have room for one padded row of the output.
  Maximizer(const EdgeMlpArgs<float>& args, const EdgeTiles& tiles, int worker, float* maxima,
            int32_t* winners)
      : args_(args), tiles_(tiles), worker_(worker), maxima_(maxima), winners_(winners) {}

  void Run(int64_t begin, int64_t end) {
    ForEachCloud(args_.network.lists, begin, end, [&](int64_t cloud, int64_t first, int64_t stop) {
      for (int64_t row = first; row < stop; ++row) AddList(cloud, row);
    });
    Flush();
    FinishRow();
  }

 private:
  HWY_INLINE void AddList(int64_t cloud, int64_t row) {
    const EdgeNetwork<float>& network = args_.network;
    const Lists& lists = network.lists;
    const int32_t* const list = lists.indices + lists.Begin(cloud, row);
    const int64_t length =
        network.row_mask[row] ? lists.End(cloud, row) - lists.Begin(cloud, row) : 0;
    const int64_t first_source = cloud * lists.sources;
    bool is_empty = true;
    for (int64_t slot = 0; slot < length; ++slot) {
      const int64_t source = first_source + list[slot];
      if (list[slot] < 0 || !network.source_mask[source]) continue;
      if (count_ == kTileRows) Flush();
      tiles_.Prefetch(source);
      slots_[count_] = slot;
      edges_[count_++] = {row, source};
      is_empty = false;
    }
    if (!is_empty) return;
    const int64_t width = network.mlp.outputs();
    std::fill_n(args_.output + row * width, width, 0.0f);
    std::fill_n(args_.winners + row * width, width, -1);
  }

  HWY_NOINLINE void Flush() {
    tiles_.FindHidden(edges_, count_, worker_);
    tiles_.FindLastSums(edges_, count_, worker_);
    for (int begin = 0, end = 0; begin < count_; begin = end) {
      while (end < count_ && edges_[end].row == edges_[begin].row) ++end;
      const bool is_new = edges_[begin].row != row_;
      if (is_new) FinishRow();
      row_ = edges_[begin].row;
      Raise(begin, end, is_new);
    }
    count_ = 0;
  }

  HWY_INLINE void Raise(int begin, int end, bool is_new) {
    const Tag<float> d;
    const Tag<int32_t> di;
    const Mlp& mlp = args_.network.mlp;
    const int64_t stride = tiles_.stride(mlp.last());
    const float* const sums = tiles_.values(mlp.last(), worker_);
    ForEachColumnGroup<4>(mlp.outputs(), [&](auto size, int64_t column) FLEXOPS_INLINE_LAMBDA {
      constexpr int kSize = decltype(size)::value;
      Vec<float> maxima[kSize];
      Vec<int32_t> winners[kSize];
      FLEXOPS_UNROLL
      for (int v = 0; v < kSize; ++v) {
        const int64_t c = column + v * kLanes<float>;
        maxima[v] = hn::Load(d, is_new ? sums + begin * stride + c : maxima_ + c);
        winners[v] = is_new ? hn::Set(di, slots_[begin]) : hn::Load(di, winners_ + c);
      }
      for (int e = begin + is_new; e < end; ++e) {
        const auto slot = hn::Set(di, slots_[e]);
        FLEXOPS_UNROLL
        for (int v = 0; v < kSize; ++v) {
          const auto value = hn::Load(d, sums + e * stride + column + v * kLanes<float>);
          const auto stays = hn::Or(hn::Le(value, maxima[v]), hn::IsNaN(maxima[v]));
          maxima[v] = hn::IfThenElse(stays, maxima[v], value);
          winners[v] = hn::IfThenElse(hn::RebindMask(di, stays), winners[v], slot);
        }
      }
      FLEXOPS_UNROLL
      for (int v = 0; v < kSize; ++v) {
        hn::Store(maxima[v], d, maxima_ + column + v * kLanes<float>);
        hn::Store(winners[v], di, winners_ + column + v * kLanes<float>);
      }
    });
  }

  // Adds what all of the row's edges share.
  HWY_INLINE void FinishRow() {
    if (row_ < 0) return;
    const Tag<float> d;
    const Tag<int32_t> di;
    const Mlp& mlp = args_.network.mlp;
    const Rectifier activation = mlp.activation;
    const int64_t width = mlp.outputs(), first = row_ * width;
    const float* const row_terms = mlp.layers == 1 ? args_.network.row_terms : nullptr;
    for (int64_t c = 0; c < width; c += kLanes<float>) {
      auto own = hn::Load(d, tiles_.bias(mlp.last()) + c);
      if (row_terms) own = hn::Add(own, LoadSome(d, row_terms + first + c, width - c));
      const auto result = Activate(activation, hn::Add(hn::Load(d, maxima_ + c), own));
      StoreSome(result, d, args_.output + first + c, width - c);
      StoreSome(hn::Load(di, winners_ + c), di, args_.winners + first + c, width - c);
    }
  }

  const EdgeMlpArgs<float>& args_;
  const EdgeTiles& tiles_;
  const int worker_;
  // Of the row `row_`, over its edges so far.
  float* const maxima_;
  int32_t* const winners_;
  int64_t row_ = -1;
  // The tile that is being filled.
  int count_ = 0;
  Edge edges_[kTileRows];
  int32_t slots_[kTileRows];
};

Status Maximize(const Cpu& cpu, const EdgeMlpArgs<float>& args) {
  const Lists& lists = args.network.lists;
  const Mlp& mlp = args.network.mlp;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  const int64_t rows = lists.total_rows();
  if (rows == 0) return {};
  // Tasks are long, since workers that write to the same new page wait for each other.
  constexpr int64_t kTasksPerWorker = 16;
  const int64_t grain =
      std::max(RowsPerTask(lists, mlp.size() / 8), rows / (kTasksPerWorker * cpu.workers()));
  const int64_t tasks = CeilDiv(rows, grain);
  const EdgeTiles tiles(cpu, args.network, tasks, kTileRows, mlp.layers);
  const auto maxima = cpu.AllocatePerWorker<float>(tasks, Padded(mlp.outputs()));
  const auto winners = cpu.AllocatePerWorker<int32_t>(tasks, Padded(mlp.outputs()));
  cpu.ParallelRanges(rows, grain, [&](int64_t begin, int64_t end, int worker) {
    Maximizer(args, tiles, worker, maxima[worker], winners[worker]).Run(begin, end);
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FUNCTOR(EdgeMlp, ThisCpu, float, HWY_NAMESPACE::Maximize)
}  // namespace flexops
