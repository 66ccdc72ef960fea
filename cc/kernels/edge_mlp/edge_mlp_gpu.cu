// A thread finds one value. Hidden layers are stored for all edges, one layer after another; these
// kernels serve graphs that were traced without a GPU, since beside one the layers use TensorFlow's
// matrix products. A single layer stores nothing for each edge and channel.
#include "cc/kernels/common/invert.h"
#include "cc/kernels/common/launch.cuh"
#include "cc/kernels/common/reduce_lists.cuh"
#include "cc/kernels/edge_mlp/edge_mlp.h"

namespace flexops {
namespace {

FLEXOPS_DEVICE float Activate(Rectifier activation, float sum) {
  if (sum < 0) sum *= activation.leak;
  if (sum < activation.floor) return activation.floor;
  return sum > activation.ceiling ? activation.ceiling : sum;
}

FLEXOPS_DEVICE float ThroughActivation(Rectifier activation, float result, float grad) {
  if (result <= activation.floor || result >= activation.ceiling) return 0;
  return result > 0 ? grad : grad * activation.leak;
}

// Rows and sources are numbered through the batch. An edge that does not count has the source -1.
struct Edges {
  int32_t *rows, *sources;
  float* offsets;  // [edges, dims]
};

struct DescribeEdge {
  FLEXOPS_DEVICE void operator()(int64_t edge) const {
    const int64_t row = RowOfEntry(network.lists, edge), dims = network.mlp.dims;
    const int32_t index = network.lists.indices[edge];
    edges.rows[edge] = row;
    edges.sources[edge] = -1;
    if (row < 0 || !IsSource(network.lists, index)) return;
    const int64_t source = row / network.lists.rows * network.lists.sources + index;
    if (!network.row_mask[row] || !network.source_mask[source]) return;
    edges.sources[edge] = source;
    const Positions points = network.points, queries = network.queries;
    for (int64_t i = 0; i < dims; ++i) {
      const int64_t from = row * dims + i, to = source * dims + i;
      edges.offsets[edge * dims + i] =
          points.is_double
              ? static_cast<float>(points.As<double>()[to] - queries.As<double>()[from])
              : points.As<float>()[to] - queries.As<float>()[from];
    }
  }

  EdgeNetwork<float> network;
  Edges edges;
};

struct Layer {
  // The part of a sum that differs between a row's edges, and the rest.
  FLEXOPS_DEVICE float EdgeSum(int64_t edge, int64_t column) const {
    float sum = source_terms ? source_terms[edges.sources[edge] * width + column] : 0;
    for (int64_t i = 0; i < depth; ++i)
      sum += inputs[edge * depth + i] * matrix[i * width + column];
    return sum;
  }
  FLEXOPS_DEVICE float RowSum(int64_t row, int64_t column) const {
    return matrix[depth * width + column] + (row_terms ? row_terms[row * width + column] : 0);
  }

  Edges edges;
  int64_t depth, width;
  const float* inputs;  // [edges, depth]
  const float* matrix;  // with the bias as one more row
  const float *source_terms, *row_terms;
  Rectifier activation;
};

struct FindHidden {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t edge = i / layer.width, column = i % layer.width;
    if (layer.edges.sources[edge] < 0) return;
    const float sum = layer.EdgeSum(edge, column) + layer.RowSum(layer.edges.rows[edge], column);
    values[i] = Activate(layer.activation, sum);
  }

  Layer layer;
  float* values;
};

// Fills `layers`, and finds the inputs of each.
Status FindLayers(const Gpu& gpu, const EdgeNetwork<float>& network, Layer* layers) {
  const Lists& lists = network.lists;
  const Mlp& mlp = network.mlp;
  if (Max(lists.size, lists.batch * Max(lists.rows, lists.sources)) > INT32_MAX) {
    return InvalidArgument("on a GPU, a batch must have fewer than 2^31 points and edges");
  }
  const Edges edges = {gpu.Allocate<int32_t>(lists.size), gpu.Allocate<int32_t>(lists.size),
                       gpu.Allocate<float>(lists.size, mlp.dims)};
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, lists.size, DescribeEdge{network, edges}));
  const float* inputs = edges.offsets;
  for (int i = 0; i < mlp.layers; ++i) {
    layers[i] = {edges,
                 mlp.Inputs(i),
                 mlp.widths[i],
                 inputs,
                 network.weights + mlp.MatrixAt(i),
                 i == 0 ? network.source_terms : nullptr,
                 i == 0 ? network.row_terms : nullptr,
                 mlp.activation};
    if (i == mlp.last()) break;
    float* const values = gpu.Allocate<float>(lists.size, mlp.widths[i]);
    FLEXOPS_RETURN_IF_ERROR(
        ForEach(gpu, lists.size * mlp.widths[i], FindHidden{layers[i], values}));
    inputs = values;
  }
  return {};
}

struct FindMaximum {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / layer.width;
    const Place place(lists, row / lists.rows, row, i % layer.width);
    float maximum = 0;
    int32_t winner = -1;
    for (int64_t edge = place.begin; edge < place.end; ++edge) {
      if (layer.edges.sources[edge] < 0) continue;
      const float sum = layer.EdgeSum(edge, place.column);
      if (winner >= 0 && (sum <= maximum || maximum != maximum)) continue;
      maximum = sum;
      winner = edge - place.begin;
    }
    output[i] =
        winner < 0 ? 0 : Activate(layer.activation, maximum + layer.RowSum(row, place.column));
    winners[i] = winner;
  }

  Lists lists;
  Layer layer;
  float* output;
  int32_t* winners;
};

Status Maximize(const Gpu& gpu, const EdgeMlpArgs<float>& args) {
  const Lists& lists = args.network.lists;
  Layer layers[kMaxEdgeLayers];
  FLEXOPS_RETURN_IF_ERROR(FindLayers(gpu, args.network, layers));
  const Layer& last = layers[args.network.mlp.last()];
  return ForEach(gpu, lists.total_rows() * last.width,
                 FindMaximum{lists, last, args.output, args.winners});
}

// The gradient of a layer's sums. The last layer has one term for each row, which belongs to the
// edge that `won` names. The others have one for each edge.
struct SumsGrad {
  // The edge that a term belongs to, or -1.
  FLEXOPS_DEVICE int64_t EdgeOf(int64_t term, int64_t column) const {
    if (won) return won[term * width + column];
    return edges.sources[term] < 0 ? -1 : term;
  }
  // For an edge that counts.
  FLEXOPS_DEVICE float At(int64_t edge, int64_t column) const {
    if (!won) return grads[edge * width + column];
    const int64_t i = edges.rows[edge] * width + column;
    return won[i] == edge ? grads[i] : 0;
  }

  Edges edges;
  int64_t terms, width;
  float* grads;  // [terms, width]
  int32_t* won;  // likewise, or null
};

struct FindWins {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / found.width;
    const Place place(lists, row / lists.rows, row, i % found.width);
    const int64_t edge = place.begin + winners[i];
    const bool counts = winners[i] >= 0 && edge < place.end && found.edges.sources[edge] >= 0;
    found.grads[i] = counts ? ThroughActivation(activation, output[i], output_grad[i]) : 0;
    found.won[i] = found.grads[i] != 0 ? edge : -1;
  }

  Lists lists;
  Rectifier activation;
  const float *output, *output_grad;
  const int32_t* winners;
  SumsGrad found;
};

// From the sums of `layer` to those of the layer before it.
struct GoBack {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t edge = i / layer.depth, input = i % layer.depth;
    if (layer.edges.sources[edge] < 0) return;
    float sum = 0;
    for (int64_t c = 0; c < layer.width; ++c) {
      const float grad = sums_grad.At(edge, c);
      if (grad != 0) sum += grad * layer.matrix[input * layer.width + c];
    }
    earlier[i] = ThroughActivation(layer.activation, layer.inputs[i], sum);
  }

  Layer layer;
  SumsGrad sums_grad;
  float* earlier;
};

// One part's share of the gradient of a weight, or of a bias.
struct SumPart {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t column = i % layer.width, input = i / layer.width % (layer.depth + 1);
    const int64_t first = i / layer.width / (layer.depth + 1) * part_terms;
    float sum = 0;
    for (int64_t term = first; term < Min(sums_grad.terms, first + part_terms); ++term) {
      const int64_t edge = sums_grad.EdgeOf(term, column);
      const float grad = edge < 0 ? 0 : sums_grad.grads[term * layer.width + column];
      if (grad == 0) continue;
      sum += input < layer.depth ? grad * layer.inputs[edge * layer.depth + input] : grad;
    }
    partials[i] = sum;
  }

  Layer layer;
  SumsGrad sums_grad;
  int64_t part_terms;
  float* partials;
};

struct AddParts {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    float sum = 0;
    for (int64_t part = 0; part < parts; ++part) sum += partials[part * size + i];
    totals[i] = sum;
  }

  int64_t parts, size;
  const float* partials;
  float* totals;
};

// The parts depend on the shapes alone, and so does the order of the sum.
Status WeightsGrad(const Gpu& gpu, const Layer& layer, const SumsGrad& sums_grad, float* grad) {
  constexpr int64_t kThreads = 1 << 18, kFewestTerms = 64;
  const int64_t size = (layer.depth + 1) * layer.width;
  const int64_t part_terms = Max(CeilDiv(sums_grad.terms, CeilDiv(kThreads, size)), kFewestTerms);
  const int64_t parts = CeilDiv(sums_grad.terms, part_terms);
  float* const partials = gpu.Allocate<float>(parts, size);
  FLEXOPS_RETURN_IF_ERROR(
      ForEach(gpu, parts * size, SumPart{layer, sums_grad, part_terms, partials}));
  return ForEach(gpu, size, AddParts{parts, size, partials, grad});
}

// Sums over each list's edges. An inverse list holds edges, and any other list's entries are edges.
struct SumEdges {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / sums_grad.width;
    const Place place(lists, row / lists.rows, row, i % sums_grad.width);
    float sum = 0;
    for (int64_t entry = place.begin; entry < place.end; ++entry) {
      const int64_t edge = is_inverse ? lists.indices[entry] : entry;
      if (sums_grad.edges.sources[edge] >= 0) sum += sums_grad.At(edge, place.column);
    }
    totals[i] = sum;
  }

  Lists lists;
  bool is_inverse;
  SumsGrad sums_grad;
  float* totals;
};

Status SumAtSources(const Gpu& gpu, const Lists& lists, const SumsGrad& sums_grad, float* totals) {
  const int64_t edges = lists.size, sources = lists.batch * lists.sources;
  const Lists named = {lists.name, 1,     edges, sources, sums_grad.edges.sources,
                       edges,      false, 1,     nullptr};
  int32_t* const indices = gpu.Allocate<int32_t>(edges);
  int64_t* const splits = gpu.Allocate<int64_t>(sources + 1);
  FLEXOPS_RETURN_IF_ERROR(InvertLists<Gpu, int32_t>()(gpu, {named, indices, splits}));
  const Lists inverse = {"inverse", 1, sources, edges, indices, edges, true, 0, splits};
  return ForEach(gpu, sources * sums_grad.width, SumEdges{inverse, true, sums_grad, totals});
}

Status Gradients(const Gpu& gpu, const EdgeMlpGradArgs<float>& args) {
  const Lists& lists = args.network.lists;
  const Mlp& mlp = args.network.mlp;
  const int64_t rows = lists.total_rows(), width = mlp.outputs();
  Layer layers[kMaxEdgeLayers];
  FLEXOPS_RETURN_IF_ERROR(FindLayers(gpu, args.network, layers));
  SumsGrad sums_grad = {layers[0].edges, rows, width, gpu.Allocate<float>(rows, width),
                        gpu.Allocate<int32_t>(rows, width)};
  FLEXOPS_RETURN_IF_ERROR(ForEach(
      gpu, rows * width,
      FindWins{lists, mlp.activation, args.output, args.output_grad, args.winners, sums_grad}));
  for (int i = mlp.last(); i >= 0; --i) {
    const Layer& layer = layers[i];
    FLEXOPS_RETURN_IF_ERROR(
        WeightsGrad(gpu, layer, sums_grad, args.weights_grad + mlp.MatrixAt(i)));
    if (i == 0) break;
    float* const earlier = gpu.Allocate<float>(lists.size, layer.depth);
    FLEXOPS_RETURN_IF_ERROR(
        ForEach(gpu, lists.size * layer.depth, GoBack{layer, sums_grad, earlier}));
    sums_grad = {layer.edges, lists.size, layer.depth, earlier, nullptr};
  }
  if (args.row_terms_grad) {
    FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, rows * sums_grad.width,
                                    SumEdges{lists, false, sums_grad, args.row_terms_grad}));
  }
  if (!args.source_terms_grad) return {};
  return SumAtSources(gpu, lists, sums_grad, args.source_terms_grad);
}

}  // namespace

FLEXOPS_DEFINE_FUNCTOR(EdgeMlp, Gpu, float, Maximize)
FLEXOPS_DEFINE_FUNCTOR(EdgeMlpGrad, Gpu, float, Gradients)

}  // namespace flexops
