#include <numeric>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/influences_simd.h"
#include "cc/kernels/flex_conv/kernel_points.h"
#include "cc/kernels/flex_conv/slot_basis_simd.h"

FLEXOPS_SIMD_BEGIN
namespace {

// For each kernel point, a weighted sum of features for each row in which it reaches a term.
template <typename T>
class KernelPointBasis : public Influences<T> {
 public:
  using A = Accumulator<T>;
  using Batch = typename Influences<T>::Batch;

  KernelPointBasis(const Cpu& cpu, const Terms<T>& terms, const PointKernel<T>& kernel,
                   RowOrder order, int64_t tasks)
      : Influences<T>(cpu, terms, kernel, order, tasks),
        channels_(terms.channels),
        stride_(RoundUp(channels_, kLanes<A>)),
        features_end_(terms.features + terms.lists.batch * terms.lists.sources * channels_),
        sums_(cpu.AllocatePerWorker<A>(tasks, SlotBasis::kRows * stride_)) {}

  template <typename Use>
  void ForEachPart(SlotBasis::Tile& tile, int64_t first, int rows, int worker, Use&& use) const {
    A* const sums = sums_[worker];
    const A* vectors[SlotBasis::kRows];
    for (int i = 0; i < rows; ++i) vectors[i] = sums + i * stride_;
    this->ForEachPoint(tile, first, rows, worker, [&](int64_t t, const Batch& batch) {
      Sum(batch, sums);
      use(SlotPart<A>{vectors, batch.group_rows, batch.group_count, t * channels_, channels_});
    });
  }

 private:
  HWY_NOINLINE void Sum(const Batch& batch, A* sums) const {
    int64_t channel = 0;
    const auto sum_blocks = [&](auto width) FLEXOPS_INLINE_LAMBDA {
      for (; channel + width * kLanes<A> <= channels_; channel += width * kLanes<A>) {
        SumBlock<width, false>(batch, channel, sums);
      }
    };
    sum_blocks(Constant<8>()), sum_blocks(Constant<4>());
    sum_blocks(Constant<2>()), sum_blocks(Constant<1>());
    if (channel < channels_) SumBlock<1, true>(batch, channel, sums);
  }

  // A row has only a few terms here, so a branch at its end would mostly be mispredicted. The
  // running sum is stored after every term instead, and cleared by a mask.
  template <int kVectors, bool kPartial>
  HWY_INLINE void SumBlock(const Batch& batch, int64_t channel, A* sums) const {
    const Tag<A> d;
    const hn::RebindToSigned<Tag<A>> di;
    const int64_t stride = stride_;
    Vec<A> totals[kVectors];
    FLEXOPS_UNROLL
    for (auto& total : totals) total = hn::Zero(d);
    for (int i = 0, count = batch.reached_count, last_group = -1; i < count; ++i) {
      const int64_t term = batch.reached[i];
      const int group = batch.groups[i];
      const auto keep = hn::BitCast(d, hn::Set(di, group - std::exchange(last_group, group) - 1));
      const auto influence = hn::Set(d, 1 - std::sqrt(batch.distances[term]));
      const T* const from = batch.features[term] + channel;
      A* const to = sums + group * stride + channel;
      FLEXOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const auto values =
            LoadWide(from + v * kLanes<A>, kPartial ? features_end_ - from : kLanes<A>);
        totals[v] = hn::MulAdd(influence, values, hn::And(keep, totals[v]));
        hn::Store(totals[v], d, to + v * kLanes<A>);
      }
    }
  }

  int64_t channels_, stride_;
  const T* features_end_;
  PerWorker<A> sums_;
};

template <typename T>
Status Convolve(const Cpu& cpu, const KernelPointConvArgs<T>& args) {
  const Terms<T>& terms = args.terms;
  const PointKernel<T>& kernel = args.kernel;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, terms.lists));
  TileLoop<T> loop = {terms.lists, terms.channels, kernel.size * terms.channels,
                      kernel.out_channels};
  FLEXOPS_RETURN_IF_ERROR(ChooseRowOrder(cpu, terms, &loop.order));
  loop.normalize = args.normalize;
  loop.output = args.output;
  loop.counts = args.counts;
  loop.output_grad = args.output_grad;
  RunWithSlots(cpu, loop, kernel.weights, args.weights_grad, [&](int64_t tasks) {
    return KernelPointBasis<T>(cpu, terms, kernel, loop.order, tasks);
  });
  return {};
}

// Each kernel point's transposed weights, stacked, as panels.
template <typename T, typename A = Accumulator<T>>
const A* PackTransposed(const Cpu& cpu, const PointKernel<T>& kernel, int64_t channels) {
  const int64_t columns = kernel.out_channels, depth = kernel.size * columns;
  T* const rows = cpu.Allocate<T>(depth, channels);
  for (int64_t i = 0; i < depth; ++i) {
    const T* const column = kernel.weights + i / columns * channels * columns + i % columns;
    for (int64_t c = 0; c < channels; ++c) rows[i * channels + c] = column[c * columns];
  }
  A* const panels = cpu.Allocate<A>(depth, RoundUp(channels, kPanel<A>));
  PackPanels(cpu, depth, channels, panels, [&](int64_t i) { return rows + i * channels; });
  return panels;
}

// The gradient of a row's sum for kernel point t is output_grad * weights[t]ᵀ. Its dot product
// with a term's features is the gradient of that term's influence.
template <typename T>
Status KernelGrad(const Cpu& cpu, const KernelPointGradArgs<T>& args) {
  using A = Accumulator<T>;
  constexpr int kRows = SlotBasis::kRows;
  const Terms<T>& terms = args.terms;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, terms.lists));
  const int64_t dims = terms.dims, channels = terms.channels, columns = args.kernel.out_channels;
  const int64_t row_size = args.kernel.size * (dims + 1), total_rows = terms.lists.total_rows();
  if (total_rows == 0 || row_size == 0 || channels == 0) {
    args.kernel_grad.Visit([&](auto* out) { std::fill_n(out, total_rows * row_size, 0); });
    return {};
  }
  const int64_t grain = TileRowsPerTask(cpu, terms.lists, channels, kRows);
  const int64_t tasks = CeilDiv(total_rows, grain),
                tile_rows = std::min<int64_t>(kRows, total_rows);
  const int64_t stride = RoundUp(channels, kLanes<A>), padded = RoundUp(columns, kLanes<A>);
  const Influences<T> influences(cpu, terms, args.kernel, {}, tasks);
  const A* const panels = PackTransposed(cpu, args.kernel, channels);
  const auto upstream = cpu.AllocatePerWorker<A>(tasks, tile_rows * padded);
  const auto sums_grads = cpu.AllocatePerWorker<A>(tasks, tile_rows * stride);
  const auto grads = cpu.AllocatePerWorker<A>(tasks, tile_rows * row_size);
  int32_t in_order[kRows];
  std::iota(in_order, in_order + kRows, 0);

  const auto add_point = [&](int worker, int64_t t, const auto& batch) {
    const A* vectors[kRows];
    for (int i = 0; i < batch.group_count; ++i) {
      vectors[i] = upstream[worker] + batch.group_rows[i] * padded;
    }
    std::fill_n(sums_grads[worker], batch.group_count * stride, A{0});
    AddProducts<A>({vectors, in_order, batch.group_count, t * columns, columns}, panels,
                   args.kernel.size * columns, channels, sums_grads[worker], stride);
    for (int i = 0; i < batch.reached_count; ++i) {
      const int64_t term = batch.reached[i];
      const A distance = std::sqrt(batch.distances[term]);
      if (distance == 0) continue;
      const A slope = influences.scale() * Dot(sums_grads[worker] + batch.groups[i] * stride,
                                               batch.features[term], channels);
      A* const grad = grads[worker] + batch.tile_rows[term] * row_size + t * (dims + 1);
      for (int64_t axis = 0; axis < dims; ++axis) {
        grad[axis] += influences.Gap(worker, t, term, axis) / distance * slope;
      }
      grad[dims] += slope * distance;
    }
  };
  cpu.ParallelRanges(total_rows, grain, [&](int64_t begin, int64_t end, int worker) {
    influences.ForEach(begin, end, worker, [&](int64_t first, int rows, auto& tile) {
      for (int row = 0; row < rows; ++row) {
        Widened(args.output_grad + (first + row) * columns, columns,
                upstream[worker] + row * padded);
      }
      std::fill_n(grads[worker], rows * row_size, A{0});
      influences.ForEachPoint(tile, first, rows, worker,
                              [&](int64_t t, const auto& batch) { add_point(worker, t, batch); });
      args.kernel_grad.Visit(
          [&](auto* out) { std::copy_n(grads[worker], rows * row_size, out + first * row_size); });
    });
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FEATURE_FUNCTORS(KernelPointConv, ThisCpu, HWY_NAMESPACE::Convolve)
FLEXOPS_DEFINE_FEATURE_FUNCTORS(KernelPointGrad, ThisCpu, HWY_NAMESPACE::KernelGrad)
}  // namespace flexops
