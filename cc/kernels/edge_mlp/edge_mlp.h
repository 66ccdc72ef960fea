// The maximum, over each list, of a small network that is applied to every edge. Only float has
// these functors.
#ifndef CC_KERNELS_EDGE_MLP_EDGE_MLP_H_
#define CC_KERNELS_EDGE_MLP_EDGE_MLP_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

// An activation that multiplies negative values by `leak`, and then clamps them. A missing bound is
// NaN, which no comparison meets. It never falls, so it can follow the maximum.
struct Rectifier {
  enum class Kind { kLinear, kRelu, kRelu6, kLeakyRelu };

  static constexpr Rectifier Of(Kind kind) {
    constexpr float kNone = std::numeric_limits<float>::quiet_NaN();
    return {kind == Kind::kLeakyRelu ? 0.2f : 1,
            kind == Kind::kRelu || kind == Kind::kRelu6 ? 0 : kNone,
            kind == Kind::kRelu6 ? 6 : kNone};
  }

  float leak, floor, ceiling;
};

constexpr int kMaxEdgeLayers = 8;

// Dense layers, each followed by the activation. All their weights are one vector, which holds
// each layer's matrix [inputs, width] and then its bias.
struct Mlp {
  constexpr int64_t Inputs(int layer) const { return layer == 0 ? dims : widths[layer - 1]; }
  constexpr int64_t MatrixAt(int layer) const {
    int64_t start = 0;
    for (int i = 0; i < layer; ++i) start += (Inputs(i) + 1) * widths[i];
    return start;
  }
  constexpr int64_t BiasAt(int layer) const {
    return MatrixAt(layer) + Inputs(layer) * widths[layer];
  }
  constexpr int64_t size() const { return MatrixAt(layers); }
  constexpr int last() const { return layers - 1; }
  constexpr int64_t outputs() const { return widths[layers - 1]; }

  int64_t dims;                    // may be 0
  int layers;                      // at least 1
  int64_t widths[kMaxEdgeLayers];  // each at least 1
  Rectifier activation;
};

// On the edge from row m to source j, the first layer's input is points[j] - queries[m], and
// source_terms[j] + row_terms[m] is added to its sums. An edge counts if both masks are set.
template <typename T>
struct EdgeNetwork {
  Lists lists;  // each shorter than 2^31
  Mlp mlp;
  const T* weights;
  Positions points;            // [batch, sources, dims]
  Positions queries;           // [batch, rows, dims], of the same type
  const uint8_t* source_mask;  // [batch, sources]
  const uint8_t* row_mask;     // [batch, rows]
  const T* source_terms;       // [batch, sources, widths[0]], or null
  const T* row_terms;          // [batch, rows, widths[0]], or null
};

// A winner is the place in its list of the edge with the first NaN, or else the first maximum. A
// row in which no edge counts has the output 0 and the winners -1.
template <typename T>
struct EdgeMlpArgs {
  EdgeNetwork<T> network;
  T* output;         // [batch, rows, outputs]
  int32_t* winners;  // likewise
};
FLEXOPS_DECLARE_FUNCTOR(EdgeMlp);

// The gradients of Σ output * output_grad. A winner that is no edge which counts is skipped.
template <typename T>
struct EdgeMlpGradArgs {
  EdgeNetwork<T> network;
  const T* output;
  const int32_t* winners;
  const T* output_grad;
  // These two are skipped where they are null, and exist even for terms that are null.
  T* source_terms_grad;
  T* row_terms_grad;
  T* weights_grad;
};
FLEXOPS_DECLARE_FUNCTOR(EdgeMlpGrad);

}  // namespace flexops

#endif  // CC_KERNELS_EDGE_MLP_EDGE_MLP_H_
