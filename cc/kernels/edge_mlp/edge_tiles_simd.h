// Takes a tile of edges through the layers of an EdgeNetwork while it is in the cache.
#ifndef CC_KERNELS_EDGE_MLP_EDGE_TILES_SIMD_H_
#define CC_KERNELS_EDGE_MLP_EDGE_TILES_SIMD_H_

#include "cc/kernels/common/matmul_parts_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/edge_mlp/edge_mlp.h"

FLEXOPS_SIMD_BEGIN

// Both are numbered through the batch.
struct Edge {
  int64_t row, source;
};

// Scratch rows are padded to whole panels, so loops over them take whole vectors.
inline int64_t Padded(int64_t columns) { return RoundUp(columns, kPanel<float>); }

inline float* AllocateZeros(const Cpu& cpu, int64_t rows, int64_t columns = 1) {
  float* const values = cpu.Allocate<float>(rows, columns);
  std::fill_n(values, rows * columns, 0.0f);
  return values;
}

// Arrays of `rows` rows, with the room that products read and write beyond them.
inline PerWorker<float> AllocateRows(const Cpu& cpu, int64_t tasks, int64_t rows, int64_t stride) {
  const int64_t size = RoundUp((rows + kBlockRows) * stride + kBlockRows, 64);
  return {AllocateZeros(cpu, std::min<int64_t>(cpu.workers(), tasks), size), size};
}

// Calls use(Constant<vectors>(), column) for groups of vectors that together cover `columns`.
template <int kMaxVectors, typename Use>
HWY_INLINE void ForEachColumnGroup(int64_t columns, Use&& use) {
  constexpr int64_t kGroup = kMaxVectors * kLanes<float>;
  for (int64_t column = 0; column < columns; column += kGroup) {
    WithConstant<kMaxVectors>(CeilDiv(std::min(columns - column, kGroup), kLanes<float>),
                              [&](auto vectors) FLEXOPS_INLINE_LAMBDA { use(vectors, column); });
  }
}

// x86's maximum and minimum give their second operand if either is NaN.
HWY_INLINE Vec<float> Activate(const Rectifier& activation, Vec<float> sums) {
  const Tag<float> d;
  const auto leaked = hn::Max(hn::Mul(sums, hn::Set(d, activation.leak)), sums);
  return hn::Min(hn::Set(d, activation.ceiling), hn::Max(hn::Set(d, activation.floor), leaked));
}

// Takes a gradient back through the activation that gave `result`.
HWY_INLINE Vec<float> ThroughActivation(const Rectifier& activation, Vec<float> result,
                                        Vec<float> grad) {
  const Tag<float> d;
  const auto flat = hn::Or(hn::Le(result, hn::Set(d, activation.floor)),
                           hn::Ge(result, hn::Set(d, activation.ceiling)));
  const auto leaked = hn::Mul(grad, hn::Set(d, activation.leak));
  return hn::IfThenZeroElse(flat, hn::IfThenElse(hn::Gt(result, hn::Zero(d)), grad, leaked));
}

// Subtracts in the positions' own type, which keeps the precision far from the origin.
inline void FindOffsets(const EdgeNetwork<float>& network, const Edge* edges, int64_t count,
                        float* offsets) {
  const int64_t dims = network.mlp.dims;
  network.points.Visit([&](const auto* points) {
    const auto* const queries = static_cast<decltype(points)>(network.queries.data);
    const auto subtract = [&](int64_t size) FLEXOPS_INLINE_LAMBDA {
      for (int64_t e = 0; e < count; ++e) {
        const auto *point = points + edges[e].source * size, *query = queries + edges[e].row * size;
#pragma GCC unroll 3
        for (int64_t i = 0; i < size; ++i) offsets[e * size + i] = point[i] - query[i];
      }
    };
    if (dims == 3) return subtract(3);  // unrolled
    if (dims > 0) subtract(dims);
  });
}

class EdgeTiles {
 public:
  // A tile has at most `capacity` edges, and room for the values of the first `layers` layers.
  EdgeTiles(const Cpu& cpu, const EdgeNetwork<float>& network, int64_t tasks, int64_t capacity,
            int layers)
      : network_(network),
        zeros_(AllocateZeros(cpu, stride(0))),
        offsets_(AllocateRows(cpu, tasks, capacity, network.mlp.dims)) {
    const Mlp& mlp = network.mlp;
    for (int layer = 0; layer < layers; ++layer) {
      const int64_t inputs = mlp.Inputs(layer), width = mlp.widths[layer];
      const float* const matrix = network.weights + mlp.MatrixAt(layer);
      values_[layer] = AllocateRows(cpu, tasks, capacity, stride(layer));
      biases_[layer] = AllocateZeros(cpu, stride(layer));
      std::copy_n(network.weights + mlp.BiasAt(layer), width, biases_[layer]);
      matrices_[layer] = AllocateZeros(cpu, inputs, stride(layer));
      for (int64_t i = 0; i < inputs; ++i) {
        if (layer == 0) {
          std::copy_n(matrix + i * width, width, matrices_[0] + i * stride(0));
        } else {
          PackPanelRow(matrix + i * width, width, width, i, inputs, matrices_[layer]);
        }
      }
    }
  }

  int64_t stride(int layer) const { return Padded(network_.mlp.widths[layer]); }
  float* values(int layer, int worker) const { return values_[layer][worker]; }
  float* offsets(int worker) const { return offsets_[worker]; }
  const float* bias(int layer) const { return biases_[layer]; }

  HWY_INLINE void Prefetch(int64_t source) const {
    if (!network_.source_terms) return;
    const int64_t width = network_.mlp.widths[0];
    for (int64_t c = 0; c < std::min<int64_t>(width, 128); c += 16) {
      hwy::Prefetch(network_.source_terms + source * width + c);
    }
  }

  // Fills the offsets, and the values of all layers but the last.
  void FindHidden(const Edge* edges, int64_t count, int worker) const {
    FindOffsets(network_, edges, count, offsets(worker));
    if (network_.mlp.layers > 1) FirstLayer<true>(edges, count, worker);
    for (int layer = 1; layer < network_.mlp.last(); ++layer) {
      Product(layer, count, worker);
      AddBiasAndActivate(layer, count, worker);
    }
  }

  // After FindHidden, fills the last layer's values with its sums. They lack the bias, which is
  // cheaper to add after the maximum.
  void FindLastSums(const Edge* edges, int64_t count, int worker) const {
    if (network_.mlp.layers == 1) return FirstLayer<false>(edges, count, worker);
    Product(network_.mlp.last(), count, worker);
  }

 private:
  // Only a hidden layer adds its bias and its row's terms here.
  template <bool kHidden>
  HWY_NOINLINE void FirstLayer(const Edge* edges, int64_t count, int worker) const {
    const Tag<float> d;
    const Rectifier activation = network_.mlp.activation;
    const int64_t dims = network_.mlp.dims, width = network_.mlp.widths[0], step = stride(0);
    const auto terms = [&](const float* given) {
      return given ? std::pair(given, width) : std::pair<const float*, int64_t>(zeros_, 0);
    };
    const auto sources = terms(network_.source_terms), rows = terms(network_.row_terms);
    ForEachColumnGroup<8>(width, [&](auto size, int64_t column) FLEXOPS_INLINE_LAMBDA {
      constexpr int kSize = decltype(size)::value;
      const auto load = [&](const float* from, int v) FLEXOPS_INLINE_LAMBDA {
        const int64_t c = column + v * kLanes<float>;
        return LoadSome(d, from + c, v + 1 < kSize ? kLanes<float> : width - c);
      };
      const float *offset = offsets(worker), *const matrix = matrices_[0] + column;
      const float* const bias = biases_[0] + column;
      float* to = values(0, worker) + column;
      for (int64_t e = 0; e < count; ++e, offset += dims, to += step) {
        const float* const source = sources.first + edges[e].source * sources.second;
        const float* const row = rows.first + edges[e].row * rows.second;
        Vec<float> sums[kSize];
        FLEXOPS_UNROLL
        for (int v = 0; v < kSize; ++v) sums[v] = load(source, v);
        for (int64_t i = 0; i < dims; ++i) {
          const auto factor = hn::Set(d, offset[i]);
          FLEXOPS_UNROLL
          for (int v = 0; v < kSize; ++v) {
            sums[v] =
                hn::MulAdd(factor, hn::Load(d, matrix + i * step + v * kLanes<float>), sums[v]);
          }
        }
        FLEXOPS_UNROLL
        for (int v = 0; v < kSize; ++v) {
          if constexpr (kHidden) {
            const auto own = hn::Add(load(row, v), hn::Load(d, bias + v * kLanes<float>));
            sums[v] = Activate(activation, hn::Add(sums[v], own));
          }
          hn::Store(sums[v], d, to + v * kLanes<float>);
        }
      }
    });
  }

  void Product(int layer, int64_t count, int worker) const {
    const Mlp& mlp = network_.mlp;
    Multiply<false, float>({values(layer - 1, worker), stride(layer - 1), 1}, matrices_[layer],
                           count, mlp.Inputs(layer), mlp.widths[layer], values(layer, worker),
                           stride(layer));
  }

  HWY_NOINLINE void AddBiasAndActivate(int layer, int64_t count, int worker) const {
    const Tag<float> d;
    const Rectifier activation = network_.mlp.activation;
    const int64_t step = stride(layer);
    for (int64_t c = 0; c < network_.mlp.widths[layer]; c += kLanes<float>) {
      const auto bias = hn::Load(d, biases_[layer] + c);
      float* value = values(layer, worker) + c;
      for (int64_t e = 0; e < count; ++e, value += step) {
        hn::Store(Activate(activation, hn::Add(hn::Load(d, value), bias)), d, value);
      }
    }
  }

  const EdgeNetwork<float>& network_;
  const float* zeros_;
  PerWorker<float> offsets_, values_[kMaxEdgeLayers] = {};
  // The first matrix has padded rows, and the others are panels.
  float *matrices_[kMaxEdgeLayers] = {}, *biases_[kMaxEdgeLayers] = {};
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_EDGE_MLP_EDGE_TILES_SIMD_H_
