// Each tile of rows goes through all the layers while it is in the cache.
#include "cc/kernels/common/matmul_parts_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/filter_simd.h"
#include "cc/kernels/flex_conv/moments_simd.h"
#include "cc/kernels/flex_conv/row_order_simd.h"
#include "cc/kernels/fused/fused.h"
#include "cc/kernels/fused/inputs_simd.h"

FLEXOPS_SIMD_BEGIN
namespace {

int64_t WholePanels(int64_t columns) { return RoundUp(columns, kPanel<float>); }

// output = activation(sums + bias) + addend, where a null addend is 0. Row i of the sums is row
// order[first + i] of the other two.
HWY_NOINLINE void Finish(const float* sums, RowOrder order, int64_t first, int rows,
                         int64_t columns, const float* bias, Activation activation,
                         const float* addend, float* outputs, int64_t output_stride) {
  const Tag<float> d;
  const int64_t stride = WholePanels(columns), whole = columns / kFloats * kFloats;
  const auto floor = hn::Set(d, Floor(activation)), ceiling = hn::Set(d, Ceiling(activation));
  for (int64_t step = first; step < first + rows; ++step, sums += stride) {
    const int64_t row = order[step];
    float* const output = outputs + row * output_stride;
    const auto finish = [&](int64_t c, int64_t count) FLEXOPS_INLINE_LAMBDA {
      auto value = hn::Add(hn::Load(d, sums + c), LoadSome(d, bias + c, count));
      if (activation != Activation::kLinear) {
        value = hn::IfThenZeroElse(hn::Lt(value, floor), value);
        value = hn::IfThenElse(hn::Gt(value, ceiling), ceiling, value);
      }
      if (addend) value = hn::Add(value, LoadSome(d, addend + row * columns + c, count));
      StoreSome(value, d, output + c, count);
    };
    for (int64_t c = 0; c < whole; c += kFloats) finish(c, kFloats);
    if (whole < columns) finish(whole, columns - whole);
  }
}

// All of FusedDenseArgs, for one tile at a time.
class DenseTiles {
 public:
  DenseTiles(const Cpu& cpu, const FusedDenseArgs<float>& args, int64_t tasks, RowOrder order = {})
      : args_(args),
        order_(order),
        inputs_(cpu, args.layer, args.lists, tasks, order),
        sums_(AllocateTiles(cpu, tasks, stride())),
        weights_(cpu.Allocate<float>(args.layer.depth(), stride())) {
    const DenseLayer<float>& layer = args.layer;
    PackPanels(cpu, layer.depth(), layer.width, weights_, [&](int64_t i) {
      const auto [input, channel] = InputOfColumn(layer, i);
      return layer.inputs[input].weights + channel * layer.width;
    });
    if (!args.has_next) return;
    const int64_t columns = args.out_channels;
    next_sums_ = AllocateTiles(cpu, tasks, WholePanels(columns));
    next_weights_ = cpu.Allocate<float>(layer.width, WholePanels(columns));
    PackPanels(cpu, layer.width, columns, next_weights_,
               [&](int64_t i) { return args.next_weights + i * columns; });
  }

  float* sums(int worker) const { return sums_[worker]; }
  int64_t stride() const { return WholePanels(args_.layer.width); }

  // Fetches what Run will read and write, if those rows do not follow one another.
  void Prefetch(int64_t first, int rows) const {
    for (const DenseInput<float>& input : args_.layer.inputs) {
      if (input.channels > 0) order_.Prefetch(first, rows, input.values, input.channels);
    }
    order_.Prefetch(first, rows, args_.output, args_.out_channels);
  }

  // Writes the rows of the steps from `first` on. With kStarted, sums(worker) holds a first term.
  template <bool kStarted>
  void Run(int64_t first, int rows, int worker) const {
    const DenseLayer<float>& layer = args_.layer;
    const int64_t columns = args_.out_channels;
    float* sums = sums_[worker];
    if (!kStarted || layer.depth() > 0) {
      Multiply<kStarted, float>({inputs_.Fill(first, rows, worker), inputs_.stride(), 1}, weights_,
                                rows, layer.depth(), layer.width, sums, stride());
    }
    if (args_.has_next) {
      Finish(sums, {}, 0, rows, layer.width, args_.bias, layer.activation, nullptr, sums, stride());
      Multiply<false, float>({sums, stride(), 1}, next_weights_, rows, layer.width, columns,
                             next_sums_[worker], WholePanels(columns));
      sums = next_sums_[worker];
    }
    Finish(sums, order_, first, rows, columns, args_.has_next ? args_.next_bias : args_.bias,
           args_.has_next ? Activation::kLinear : layer.activation, args_.addend, args_.output,
           columns);
  }

 private:
  const FusedDenseArgs<float>& args_;
  RowOrder order_;
  InputTiles inputs_;
  PerWorker<float> sums_, next_sums_ = {};
  float *weights_, *next_weights_ = nullptr;
};

// Whole tiles. Tasks are long, since workers that write to the same new page wait for each other.
int64_t DenseRowsPerTask(const Cpu& cpu, const DenseLayer<float>& layer) {
  constexpr int64_t kFewestProducts = 1 << 19, kTasksPerWorker = 8;
  const int64_t fewest = 1 + kFewestProducts / (layer.depth() + 8) / (layer.width + 8);
  return RoundUp(std::max(fewest, layer.rows / (kTasksPerWorker * cpu.workers())), kTileRows);
}

Status Dense(const Cpu& cpu, const FusedDenseArgs<float>& args) {
  if (args.lists.indices) FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, args.lists));
  if (args.layer.rows == 0 || args.out_channels == 0) return {};
  const int64_t grain = DenseRowsPerTask(cpu, args.layer);
  const DenseTiles dense(cpu, args, CeilDiv(args.layer.rows, grain));
  cpu.ParallelRanges(args.layer.rows, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t first = begin; first < end; first += kTileRows) {
      dense.Run<false>(first, std::min<int64_t>(kTileRows, end - first), worker);
    }
  });
  return {};
}

// Divides whole vectors of `values` by `count`. A reciprocal would not give FlexConv's bits.
HWY_INLINE void DivideRow(float* values, int64_t columns, int64_t count) {
  const Tag<float> d;
  const auto divisor = hn::Set(d, count);
  for (int64_t c = 0; c < columns; c += kFloats) {
    hn::Store(hn::Div(hn::Load(d, values + c), divisor), d, values + c);
  }
}

Status Convolve(const Cpu& cpu, const FusedFlexConvArgs<float>& args) {
  const Terms<float>& terms = args.terms;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, terms.lists));
  const int64_t total_rows = terms.lists.total_rows(),
                grain = TileRowsPerTask(cpu, terms.lists, terms.channels);
  if (total_rows == 0) return {};
  const int64_t tasks = CeilDiv(total_rows, grain), width = args.dense.layer.width;
  RowOrder order;
  FLEXOPS_RETURN_IF_ERROR(ChooseRowOrder(cpu, terms, &order));
  const MomentTiles<float> tiles(cpu, terms, terms.dims + 1, tasks, order);
  const float* const filter = PackFilter(cpu, terms, args.theta, args.bias, width);
  const DenseTiles dense(cpu, args.dense, tasks, order);
  cpu.ParallelRanges(total_rows, grain, [&](int64_t begin, int64_t end, int worker) {
    tiles.ForEach(begin, end, worker, [&](int64_t first, int rows, const auto& tile) {
      float* sums = dense.sums(worker);
      dense.Prefetch(first, rows);
      Multiply<false, float>({tile.moments, tiles.stride(), 1}, filter, rows, tiles.depth(), width,
                             sums, dense.stride(), tile.upcoming);
      for (int row = 0; row < rows; ++row, sums += dense.stride()) {
        const int64_t count = tile.counts[row];
        if (count == 0) {
          std::fill_n(sums, width, 0.0f);
        } else if (args.normalize) {
          DivideRow(sums, width, count);
        }
        args.counts[order[first + row]] = SaturatedCount(count);
      }
      dense.Run<true>(first, rows, worker);
    });
  });
  return {};
}

// Writes the gradient of a tile's sums to `tile`, and to the output that wants it.
HWY_NOINLINE void SumsGrad(const FusedDenseGradArgs<float>& args, int64_t first, int rows,
                           float* tile) {
  const Tag<float> d;
  const Activation activation = args.layer.activation;
  const int64_t width = args.layer.width, whole = width / kFloats * kFloats;
  const auto floor = hn::Set(d, Floor(activation)), ceiling = hn::Set(d, Ceiling(activation));
  const float *const result = args.result, *const result_grad = args.result_grad;
  float* const sums_grad = args.sums_grad;
  for (int64_t row = first; row < first + rows; ++row, tile += WholePanels(width)) {
    const auto share = hn::Set(d, args.counts ? 1.0f / std::max(args.counts[row], 1) : 1.0f);
    const auto find = [&](int64_t c, int64_t count) FLEXOPS_INLINE_LAMBDA {
      auto grad = LoadSome(d, result_grad + row * width + c, count);
      if (activation != Activation::kLinear) {
        const auto value = LoadSome(d, result + row * width + c, count);
        grad = hn::IfThenElseZero(hn::AndNot(hn::Ge(value, ceiling), hn::Gt(value, floor)), grad);
      }
      hn::Store(grad, d, tile + c);
      if (sums_grad) StoreSome(hn::Mul(grad, share), d, sums_grad + row * width + c, count);
    };
    for (int64_t c = 0; c < whole; c += kFloats) find(c, kFloats);
    if (whole < width) find(whole, width - whole);
  }
}

// The transpose of an input's weights, as panels.
const float* PackTransposed(const Cpu& cpu, const DenseInput<float>& input, int64_t width) {
  float* const panels = cpu.Allocate<float>(width, WholePanels(input.channels));
  float* const row = cpu.Allocate<float>(input.channels);
  for (int64_t i = 0; i < width; ++i) {
    for (int64_t c = 0; c < input.channels; ++c) row[c] = input.weights[c * width + i];
    PackPanelRow(row, input.channels, input.channels, i, width, panels);
  }
  return panels;
}

Status DenseGrad(const Cpu& cpu, const FusedDenseGradArgs<float>& args) {
  const DenseLayer<float>& layer = args.layer;
  const int64_t width = layer.width, depth = layer.depth(), stride = WholePanels(width);
  const float* transposed[kMaxDenseInputs] = {};
  for (int i = 0; i < kMaxDenseInputs; ++i) {
    if (!args.values_grads[i]) continue;
    if (width > 0) {
      transposed[i] = PackTransposed(cpu, layer.inputs[i], width);
    } else {
      std::fill_n(args.values_grads[i], layer.rows * layer.inputs[i].channels, 0.0f);
    }
  }
  if (width == 0) return {};

  // A column of ones after the inputs makes the bias the weights' last row.
  const PartialSums<float> weights_grad(cpu, layer.rows, depth + 1, width);
  const int64_t parts = weights_grad.parts();
  const InputTiles inputs(cpu, layer, {}, parts);
  const auto sums_grads = AllocateTiles(cpu, parts, stride);
  const auto scratch = AllocateTiles(cpu, parts, std::max(stride, WholePanels(depth)));

  const auto add_tile = [&](int64_t first, int rows, int worker, float* sums) {
    float *const grad = sums_grads[worker], *const tile = inputs.Fill(first, rows, worker);
    SumsGrad(args, first, rows, grad);
    for (int row = 0; row < rows; ++row) {
      tile[row * inputs.stride() + depth] = 1;
      PackPanelRow(grad + row * stride, stride, width, row, rows, scratch[worker]);
    }
    Multiply<true, float>({tile, 1, inputs.stride()}, scratch[worker], depth + 1, rows, width, sums,
                          stride);
    for (int i = 0; i < kMaxDenseInputs; ++i) {
      if (!transposed[i]) continue;
      const int64_t channels = layer.inputs[i].channels;
      float* const output = args.values_grads[i] + first * channels;
      // Whole blocks go straight to the output.
      const bool direct = channels % kFloats == 0 && rows == kTileRows;
      const int64_t step = direct ? channels : WholePanels(channels);
      Multiply<false, float>({grad, stride, 1}, transposed[i], rows, width, channels,
                             direct ? output : scratch[worker], step);
      for (int row = 0; !direct && row < rows; ++row) {
        StoreRow(scratch[worker] + row * step, channels, 1, output + row * channels);
      }
    }
  };
  const auto add = [&](int64_t begin, int64_t end, int worker, float* sums) {
    for (int64_t first = begin; first < end; first += kTileRows) {
      add_tile(first, std::min<int64_t>(kTileRows, end - first), worker, sums);
    }
  };
  weights_grad.Sum(cpu, add, [&](int64_t i, const float* sums) {
    if (i == depth) return StoreRow(sums, width, 1, args.bias_grad);
    const auto [input, channel] = InputOfColumn(layer, i);
    StoreRow(sums, width, 1, args.weights_grads[input] + channel * width);
  });
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FUNCTOR(FusedDense, ThisCpu, float, HWY_NAMESPACE::Dense)
FLEXOPS_DEFINE_FUNCTOR(FusedFlexConv, ThisCpu, float, HWY_NAMESPACE::Convolve)
FLEXOPS_DEFINE_FUNCTOR(FusedDenseGrad, ThisCpu, float, HWY_NAMESPACE::DenseGrad)
}  // namespace flexops
