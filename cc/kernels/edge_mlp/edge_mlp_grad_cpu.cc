// Only the edges that won a channel have a gradient, so only they are taken through the hidden
// layers again. The last layer needs no matrix product, since each channel has one winner.
//
// Rows are cut into parts by the shapes alone, and a wave of parts runs at once. The n-th parts of
// all waves share one sum of the weights' gradient. Between waves, the edges' gradients are added
// to their sources in the edges' order. So no sum depends on the threads.
#include "cc/kernels/common/simd.h"
#include "cc/kernels/edge_mlp/edge_mlp.h"
#include "cc/kernels/edge_mlp/edge_tiles_simd.h"
#include "cc/kernels/edge_mlp/winners_simd.h"

FLEXOPS_SIMD_BEGIN
namespace {

constexpr int kVector = kLanes<float>;

// The gradient of one sum of the last layer.
struct Win {
  int32_t edge, channel;  // `edge` counts within the tile
  float grad;
};

// Where a sum of the weights' gradient keeps each layer. Rows are padded, and the last matrix is
// transposed.
struct SumsLayout {
  explicit SumsLayout(const Mlp& mlp) : mlp(mlp) {
    for (int layer = 0; layer < mlp.layers; ++layer) {
      const int64_t inputs = mlp.Inputs(layer), width = mlp.widths[layer];
      matrices[layer] = size;
      size += IsTransposed(layer) ? width * Padded(inputs)
                                  : RoundUp(inputs, kBlockRows) * Padded(width);
      biases[layer] = size;
      size += Padded(width);
    }
    size = RoundUp(size, 64);
  }

  bool IsTransposed(int layer) const { return layer == mlp.last(); }

  void Unpack(const float* sums, float* weights_grad) const {
    for (int layer = 0; layer < mlp.layers; ++layer) {
      const int64_t inputs = mlp.Inputs(layer), width = mlp.widths[layer];
      const int64_t row_step = IsTransposed(layer) ? 1 : Padded(width);
      const int64_t column_step = IsTransposed(layer) ? Padded(inputs) : 1;
      for (int64_t i = 0; i < inputs; ++i) {
        for (int64_t c = 0; c < width; ++c) {
          *weights_grad++ = sums[matrices[layer] + i * row_step + c * column_step];
        }
      }
      weights_grad = std::copy_n(sums + biases[layer], width, weights_grad);
    }
  }

  const Mlp& mlp;
  int64_t matrices[kMaxEdgeLayers], biases[kMaxEdgeLayers], size = 0;
};

// What a part keeps until its wave ends.
struct Part {
  float* sums;
  // The winning edges, and the gradients of their first sums.
  int64_t count;
  Edge* edges;
  float* grads;
};

class Backward {
 public:
  Backward(const Cpu& cpu, const EdgeMlpGradArgs<float>& args, const SumsLayout& layout,
           int64_t tasks, int64_t longest)
      : args_(args),
        mlp_(args.network.mlp),
        layout_(layout),
        capacity_(kTileRows + std::min(longest, mlp_.outputs())),
        tiles_(cpu, args.network, tasks, capacity_, mlp_.last()),
        wins_(cpu.AllocatePerWorker<Win>(tasks, (kTileRows + 1) * mlp_.outputs())),
        places_(cpu.AllocatePerWorker<int32_t>(tasks, longest + 1)),
        slots_(cpu.AllocatePerWorker<int32_t>(tasks, Padded(mlp_.outputs()))),
        row_grads_(cpu.AllocatePerWorker<float>(tasks, Padded(mlp_.outputs()))) {
    const int64_t widest = *std::max_element(mlp_.widths, mlp_.widths + mlp_.last());
    for (auto* rows : {&grads_, &next_grads_, &panels_}) {
      *rows = AllocateRows(cpu, tasks, capacity_, Padded(widest));
    }
    for (int layer = 1; layer < mlp_.layers; ++layer) transposed_[layer] = Transpose(cpu, layer);
  }

  void Run(int64_t begin, int64_t end, int worker, Part& part) const {
    const int64_t width = mlp_.widths[0];
    if (args_.row_terms_grad) {
      std::fill_n(args_.row_terms_grad + begin * width, (end - begin) * width, 0.0f);
    }
    part.count = 0;
    Tile tile = {worker, part.edges};
    ForEachCloud(args_.network.lists, begin, end, [&](int64_t cloud, int64_t first, int64_t stop) {
      for (int64_t row = first; row < stop; ++row) {
        AddRow(cloud, row, part.sums, tile);
        if (tile.count < kTileRows && row + 1 < end) continue;
        if (tile.count > 0) RunTile(tile, part);
        part.count += tile.count;
        tile = {worker, part.edges + part.count};
      }
    });
  }

 private:
  // Whole rows' winners.
  struct Tile {
    int worker;
    Edge* edges;
    int64_t count = 0, wins = 0;
  };

  // Panels, but padded rows for the last layer.
  const float* Transpose(const Cpu& cpu, int layer) const {
    const int64_t inputs = mlp_.Inputs(layer), width = mlp_.widths[layer], stride = Padded(inputs);
    const float* const matrix = args_.network.weights + mlp_.MatrixAt(layer);
    float* const rows = AllocateZeros(cpu, width, stride);
    for (int64_t i = 0; i < inputs; ++i) {
      for (int64_t c = 0; c < width; ++c) rows[c * stride + i] = matrix[i * width + c];
    }
    if (layer == mlp_.last()) return rows;
    float* const panels = cpu.Allocate<float>(width, stride);
    PackPanels(cpu, width, inputs, panels, [&](int64_t c) { return rows + c * stride; });
    return panels;
  }

  // Winners are as good as random, so these loops count instead of branching.
  HWY_INLINE void AddRow(int64_t cloud, int64_t row, float* sums, Tile& tile) const {
    const Tag<float> d;
    const Tag<int32_t> di;
    const EdgeNetwork<float>& network = args_.network;
    if (!network.row_mask[row]) return;
    const Lists& lists = network.lists;
    const int32_t* const list = lists.indices + lists.Begin(cloud, row);
    const int32_t length = lists.End(cloud, row) - lists.Begin(cloud, row);
    const int64_t width = mlp_.outputs(), first = row * width;
    int32_t *const places = places_[tile.worker], *const slots = slots_[tile.worker];
    float* const grads = row_grads_[tile.worker];

    for (int64_t c = 0; c < width; c += kVector) {
      const auto [slot, grad] = LoadWinners(args_, first + c, width - c, length);
      hn::Store(slot, di, slots + c);
      hn::Store(grad, d, grads + c);
    }
    std::fill_n(places, length, 0);
    for (int64_t c = 0; c < width; ++c) places[slots[c]] = 1;
    places[length] = -1;
    int64_t count = tile.count;
    for (int32_t slot = 0; slot < length; ++slot) {
      const int64_t source = cloud * lists.sources + list[slot];
      const bool has_won = places[slot] & (list[slot] >= 0 && network.source_mask[source]);
      places[slot] = has_won ? count : -1;
      tile.edges[count] = {row, source};
      count += has_won;
    }
    for (; tile.count < count; ++tile.count) {
      tiles_.Prefetch(tile.edges[tile.count].source);
    }
    Win* const wins = wins_[tile.worker];
    int64_t total = tile.wins;
    for (int32_t c = 0; c < width; ++c) {
      const int32_t edge = places[slots[c]];
      wins[total] = {edge, c, grads[c]};
      total += edge >= 0;
    }
    float* const bias_grad = sums + layout_.biases[mlp_.last()];
    for (int64_t i = tile.wins; i < total; ++i) bias_grad[wins[i].channel] += wins[i].grad;
    tile.wins = total;
  }

  void RunTile(const Tile& tile, const Part& part) const {
    const int worker = tile.worker;
    float *grads = grads_[worker], *next_grads = next_grads_[worker];
    tiles_.FindHidden(tile.edges, tile.count, worker);
    const int top = mlp_.last() - 1;
    std::fill_n(grads, tile.count * tiles_.stride(top), 0.0f);
    ThroughLastLayer(tile, grads, part.sums + layout_.matrices[mlp_.last()]);
    for (int layer = top; layer >= 0; --layer) {
      const int64_t inputs = mlp_.Inputs(layer), width = mlp_.widths[layer];
      const int64_t stride = tiles_.stride(layer);
      ToSumsGrad(layer, tile, grads, part.sums + layout_.biases[layer]);
      const StridedMatrix<float> transposed_inputs =
          layer == 0 ? StridedMatrix<float>{tiles_.offsets(worker), 1, inputs}
                     : StridedMatrix<float>{tiles_.values(layer - 1, worker), 1, Padded(inputs)};
      Multiply<true, float>(transposed_inputs, panels_[worker], inputs, tile.count, width,
                            part.sums + layout_.matrices[layer], stride);
      if (layer == 0) break;
      Multiply<false, float>({grads, stride, 1}, transposed_[layer], tile.count, width, inputs,
                             next_grads, Padded(inputs));
      std::swap(grads, next_grads);
    }
    if (args_.row_terms_grad) SumRows(tile, grads);
    if (args_.source_terms_grad) {
      const int64_t stride = tiles_.stride(0);
      std::copy_n(grads, tile.count * stride, part.grads + part.count * stride);
    }
  }

  // Adds each win's share to the gradients of its edge's inputs, and of its channel's weights.
  HWY_NOINLINE void ThroughLastLayer(const Tile& tile, float* grads, float* matrix_grad) const {
    const Tag<float> d;
    const int last = mlp_.last();
    const int64_t stride = tiles_.stride(last - 1);
    const float *const inputs = tiles_.values(last - 1, tile.worker), *const matrix =
                                                                          transposed_[last];
    const Win *const wins = wins_[tile.worker], *const end = wins + tile.wins;
    const int64_t depth = mlp_.Inputs(last);
    ForEachColumnGroup<8>(depth, [&](auto size, int64_t column) FLEXOPS_INLINE_LAMBDA {
      constexpr int kSize = decltype(size)::value;
      const auto add = [&](const float* from, float* to, Vec<float> factor) FLEXOPS_INLINE_LAMBDA {
        FLEXOPS_UNROLL
        for (int c = 0; c < kSize * kVector; c += kVector) {
          hn::Store(hn::MulAdd(factor, hn::Load(d, from + c), hn::Load(d, to + c)), d, to + c);
        }
      };
      // In two loops, each of which has half as much to keep in the cache.
      for (const Win* win = wins; win != end; ++win) {
        add(inputs + win->edge * stride + column, matrix_grad + win->channel * stride + column,
            hn::Set(d, win->grad));
      }
      for (const Win* win = wins; win != end; ++win) {
        add(matrix + win->channel * stride + column, grads + win->edge * stride + column,
            hn::Set(d, win->grad));
      }
    });
  }

  // Takes `grads` through a hidden layer's activation, sums them for the bias, and packs them.
  HWY_NOINLINE void ToSumsGrad(int layer, const Tile& tile, float* grads, float* bias_grad) const {
    const Tag<float> d;
    const Rectifier activation = mlp_.activation;
    const int64_t stride = tiles_.stride(layer), count = tile.count;
    const float* const values = tiles_.values(layer, tile.worker);
    for (int64_t c = 0; c < mlp_.widths[layer]; c += kVector) {
      const int64_t within = c % kPanel<float>;
      float* const panel = panels_[tile.worker] + (c - within) * count + within;
      auto sum = hn::Zero(d);
      for (int64_t e = 0; e < count; ++e) {
        const auto grad = ThroughActivation(activation, hn::Load(d, values + e * stride + c),
                                            hn::Load(d, grads + e * stride + c));
        hn::Store(grad, d, grads + e * stride + c);
        hn::Store(grad, d, panel + e * kPanel<float>);
        sum = hn::Add(sum, grad);
      }
      hn::Store(hn::Add(hn::Load(d, bias_grad + c), sum), d, bias_grad + c);
    }
  }

  HWY_NOINLINE void SumRows(const Tile& tile, const float* grads) const {
    const Tag<float> d;
    const int64_t width = mlp_.widths[0], stride = tiles_.stride(0);
    for (int64_t begin = 0, end = 0; begin < tile.count; begin = end) {
      const int64_t row = tile.edges[begin].row;
      while (end < tile.count && tile.edges[end].row == row) ++end;
      ForEachColumnGroup<8>(width, [&](auto size, int64_t column) FLEXOPS_INLINE_LAMBDA {
        constexpr int kSize = decltype(size)::value;
        Vec<float> sums[kSize];
        FLEXOPS_UNROLL
        for (auto& sum : sums) sum = hn::Zero(d);
        for (int64_t e = begin; e < end; ++e) {
          FLEXOPS_UNROLL
          for (int v = 0; v < kSize; ++v) {
            sums[v] = hn::Add(sums[v], hn::Load(d, grads + e * stride + column + v * kVector));
          }
        }
        FLEXOPS_UNROLL
        for (int v = 0; v < kSize; ++v) {
          const int64_t c = column + v * kVector;
          StoreSome(sums[v], d, args_.row_terms_grad + row * width + c, width - c);
        }
      });
    }
  }

  const EdgeMlpGradArgs<float>& args_;
  const Mlp& mlp_;
  const SumsLayout& layout_;
  const int64_t capacity_;
  const EdgeTiles tiles_;
  const PerWorker<Win> wins_;
  // For one row: each slot's place in the tile, and each channel's slot and gradient.
  const PerWorker<int32_t> places_, slots_;
  const PerWorker<float> row_grads_;
  PerWorker<float> grads_, next_grads_, panels_;
  const float* transposed_[kMaxEdgeLayers] = {};
};

HWY_NOINLINE void AddToSources(const Part& part, int64_t width, int64_t begin, int64_t end,
                               float* sources_grad) {
  const Tag<float> d;
  const int64_t stride = Padded(width), count = part.count;
  const Edge* const edges = part.edges;
  ForEachColumnGroup<8>(end - begin, [&](auto size, int64_t column) FLEXOPS_INLINE_LAMBDA {
    constexpr int kSize = decltype(size)::value;
    const float* grad = part.grads + begin + column;
    for (int64_t e = 0; e < count; ++e, grad += stride) {
      float* const to = sources_grad + edges[e].source * width + begin + column;
      FLEXOPS_UNROLL
      for (int c = 0; c < kSize * kVector; c += kVector) {
        const int64_t lanes = c + kVector < kSize * kVector ? kVector : end - begin - column - c;
        StoreSome(hn::Add(LoadSome(d, to + c, lanes), hn::Load(d, grad + c)), d, to + c, lanes);
      }
    }
  });
}

Status Gradients(const Cpu& cpu, const EdgeMlpGradArgs<float>& args) {
  const Lists& lists = args.network.lists;
  const Mlp& mlp = args.network.mlp;
  FLEXOPS_RETURN_IF_ERROR(CheckLists(cpu, lists));
  const int64_t rows = lists.total_rows(), width = mlp.widths[0];
  if (args.source_terms_grad) {
    cpu.ParallelRanges(
        lists.batch * lists.sources * width, 1 << 19, [&](int64_t begin, int64_t end, int) {
          std::fill(args.source_terms_grad + begin, args.source_terms_grad + end, 0.0f);
        });
  }
  if (rows == 0) {
    std::fill_n(args.weights_grad, mlp.size(), 0.0f);
    return {};
  }

  if (mlp.layers == 1) return OneLayerGradients(cpu, args);

  // A wave's gradients should fit the last cache.
  constexpr int64_t kMaxParts = 32, kEdgesPerPart = 1024, kMaxSums = 1 << 24;
  const SumsLayout layout(mlp);
  const int64_t longest = LongestList(lists);
  const int64_t row_edges = std::clamp<int64_t>(longest, 1, mlp.outputs());
  const int64_t part_rows = CeilDiv(kEdgesPerPart, row_edges);
  const int64_t count =
      std::min(CeilDiv(rows, part_rows), std::clamp<int64_t>(kMaxSums / layout.size, 1, kMaxParts));
  const int64_t part_edges = std::min(part_rows, rows) * row_edges + 1;  // AddRow writes one ahead
  float* const sums = AllocateZeros(cpu, count, layout.size);
  Edge* const edges = cpu.Allocate<Edge>(count, part_edges);
  const int64_t part_grads = args.source_terms_grad ? part_edges * Padded(width) : 0;
  float* const grads = cpu.Allocate<float>(count, part_grads);
  Part parts[kMaxParts];
  for (int64_t i = 0; i < count; ++i) {
    parts[i] = {sums + i * layout.size, 0, edges + i * part_edges, grads + i * part_grads};
  }

  const Backward backward(cpu, args, layout, count, longest);
  for (int64_t first = 0; first < rows; first += count * part_rows) {
    const int64_t wave_rows = std::min(rows - first, count * part_rows);
    cpu.ParallelRanges(wave_rows, part_rows, [&](int64_t begin, int64_t end, int worker) {
      backward.Run(first + begin, first + end, worker, parts[begin / part_rows]);
    });
    if (!args.source_terms_grad) continue;
    cpu.ParallelRanges(width, ColumnsPerTask(cpu, width), [&](int64_t begin, int64_t end, int) {
      for (int64_t i = 0; i < CeilDiv(wave_rows, part_rows); ++i) {
        AddToSources(parts[i], width, begin, end, args.source_terms_grad);
      }
    });
  }
  for (int64_t i = 1; i < count; ++i) AddTo(parts[i].sums, layout.size, sums);
  layout.Unpack(sums, args.weights_grad);
  return {};
}

}  // namespace
FLEXOPS_SIMD_END

namespace flexops {
FLEXOPS_DEFINE_FUNCTOR(EdgeMlpGrad, ThisCpu, float, HWY_NAMESPACE::Gradients)
}  // namespace flexops
