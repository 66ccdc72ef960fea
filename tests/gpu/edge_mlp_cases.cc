// The maximum of a network over edges, and its gradients.
#include "tests/gpu/edge_mlp_trial.h"

namespace flexops {
namespace {

using Kind = Rectifier::Kind;

// Over dense lists, and over their inverse, which is ragged.
template <typename P = float>
void Check(GraphSizes sizes, const Mlp& mlp, bool has_terms = true) {
  Trial trial;
  const Graph graph = RandomGraph(trial, sizes);
  CheckEdgeMlp<P>(trial, graph, mlp, has_terms);
  CheckEdgeMlp<P>(trial, Inverse(trial, graph), mlp, has_terms);
}

void Networks() {
  Check({2, 70, 30, 5}, {3, 1, {9}, Rectifier::Of(Kind::kRelu)});
  Check({1, 20, 30, 9}, {0, 1, {4}, Rectifier::Of(Kind::kLinear)});
  Check<double>({2, 20, 15, 4}, {2, 2, {5, 11}, Rectifier::Of(Kind::kRelu6)}, false);
  Check({1, 30, 20, 6}, {3, 3, {6, 9, 4}, Rectifier::Of(Kind::kLeakyRelu)});
}

void EmptyNetworks() {
  for (GraphSizes sizes : {GraphSizes{2, 0, 5, 3}, {2, 5, 0, 1}, {1, 5, 5, 0}, {0, 5, 5, 2}}) {
    Check(sizes, {3, 2, {4, 3}, Rectifier::Of(Kind::kRelu)});
  }
}

const Cases cases({{"edge_mlp", Networks}, {"edge_mlp_empty", EmptyNetworks}});

}  // namespace
}  // namespace flexops
