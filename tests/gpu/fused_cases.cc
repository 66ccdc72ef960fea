// Several layers in one pass, and their gradients.
#include "tests/gpu/fused_trial.h"

namespace flexops {
namespace {

void Layers() {
  for (bool options : {false, true}) {
    CheckFused({2, 70, 30, 1}, {{8, 1, 3}, 7, Activation::kRelu, options});
    CheckFused({1, 50, 20, 4}, {{5}, 12, Activation::kRelu6, options});
    CheckFused({1, 9, 20, 1}, {{4, 2}, 3, Activation::kLinear, options});
  }
}

void EmptyLayers() {
  CheckFused({2, 0, 5, 3}, {{4}, 4, Activation::kRelu, true});
  CheckFused({2, 5, 0, 1}, {{4}, 4, Activation::kRelu, true});
  CheckFused({1, 5, 5, 2}, {{}, 4, Activation::kRelu, true});
  CheckFused({1, 5, 5, 2}, {{4}, 0, Activation::kRelu, true});
}

const Cases cases({{"fused_layers", Layers}, {"fused_empty", EmptyLayers}});

}  // namespace
}  // namespace flexops
