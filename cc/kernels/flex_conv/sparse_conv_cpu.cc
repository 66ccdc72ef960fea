#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/slot_basis_simd.h"
#include "cc/kernels/flex_conv/sparse_conv.h"

FLEXOPS_SIMD_BEGIN
namespace {

// Sorts a tile's terms by slot. The products then read the features where they lie.
template <typename T>
class SparseBasis : public SlotBasis {
 public:
  using A = Accumulator<T>;

  SparseBasis(const Cpu& cpu, const SparseConvArgs<T>& args, int64_t tasks)
      : SlotBasis{args.lists, {}},
        args_(args),
        stride_(RoundUp(args.channels, kLanes<A>)),
        batches_(cpu.Allocate<Batch>(std::min<int64_t>(tasks, cpu.workers()))),
        ends_(cpu.AllocatePerWorker<int32_t>(tasks, args.slots)),
        widened_(cpu.AllocatePerWorker<A>(tasks, std::is_same_v<T, A> ? 0 : kRows * stride_)) {}

  template <typename Use>
  void ForEachPart(Tile& tile, int64_t first, int rows, int worker, Use&& use) const {
    Batch& batch = batches_[worker];
    const auto find = [&](Chunk chunk, int at) { return Find(chunk, batch.terms + at); };
    ForEachBatch(tile, first, rows, find, [&](int terms) {
      const int32_t* const ends = Sort(batch, terms, ends_[worker]);
      for (int64_t slot = 0, begin = 0; begin < terms; begin = ends[slot++]) {
        for (; begin < ends[slot]; begin += kRows) {
          const int count = std::min<int64_t>(ends[slot] - begin, kRows);
          const A* copies[kRows];
          use(SlotPart<A>{Vectors(batch.features + begin, count, worker, copies),
                          batch.rows + begin, count, slot * args_.channels, args_.channels});
        }
      }
    });
  }

 private:
  struct Term {
    int64_t source, slot;  // the source counts through the whole batch of clouds
    int32_t row;
  };

  struct Batch {
    Term terms[kBatchTerms];
    const T* features[kBatchTerms];  // these two are sorted by slot
    int32_t rows[kBatchTerms];
  };

  HWY_INLINE int Find(Chunk chunk, Term* terms) const {
    const int64_t first_source = chunk.cloud * args_.sources();
    int count = 0;
    if (lists.ragged) {
      const uint32_t slots = args_.slots;
      for (int i = 0; i < chunk.length; ++i) {
        const uint32_t edge = chunk.indices[i];
        terms[count] = {first_source + edge / slots, edge % slots, chunk.tile_row};
        count += chunk.indices[i] >= 0;
      }
    } else {
      for (int i = 0; i < chunk.length; ++i) {
        terms[count] = {first_source + chunk.indices[i], chunk.skipped + i, chunk.tile_row};
        count += chunk.indices[i] >= 0;
      }
    }
    return count;
  }

  // A stable counting sort. Returns where each slot's terms end.
  HWY_NOINLINE const int32_t* Sort(Batch& batch, int terms, int32_t* ends) const {
    std::fill_n(ends, args_.slots, 0);
    for (int i = 0; i < terms; ++i) ++ends[batch.terms[i].slot];
    for (int64_t slot = 0, total = 0; slot < args_.slots; ++slot) {
      total += std::exchange(ends[slot], total);
    }
    for (int i = 0; i < terms; ++i) {
      const Term term = batch.terms[i];
      const int32_t to = ends[term.slot]++;
      batch.features[to] = args_.features + term.source * args_.channels;
      batch.rows[to] = term.row;
    }
    return ends;
  }

  const A* const* Vectors(const T* const* features, int count, int worker, const A** copies) const {
    if constexpr (std::is_same_v<T, A>) {
      return features;
    } else {
      for (int i = 0; i < count; ++i) {
        copies[i] = Widened(features[i], args_.channels, widened_[worker] + i * stride_);
      }
      return copies;
    }
  }

  SparseConvArgs<T> args_;
  int64_t stride_;
  Batch* batches_;
  PerWorker<int32_t> ends_;
  PerWorker<A> widened_;
};

template <typename T>
Status Convolve(const Cpu& cpu, const SparseConvArgs<T>& args) {
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.lists));
  const int64_t depth = args.slots * args.channels, columns = args.out_channels;
  if (depth == 0 || columns == 0 || args.lists.sources == 0) {
    std::fill_n(args.output, args.lists.total_rows() * columns, T{});
    if (args.weights_grad) std::fill_n(args.weights_grad, depth * columns, T{});
    return {};
  }
  TileLoop<T> loop = {args.lists, args.channels, depth, columns};
  loop.output = args.output;
  loop.output_grad = args.output_grad;
  RunWithSlots(cpu, loop, args.weights, args.weights_grad,
               [&](int64_t tasks) { return SparseBasis<T>(cpu, args, tasks); });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FEATURE_FUNCTORS(SparseConv, ThisCpu, HWY_NAMESPACE::Convolve)
}  // namespace flexops
