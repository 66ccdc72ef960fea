// The steps of attention over neighbour lists. Their derivatives are these same steps.
//
// Edge e belongs to the list of row m(e) and names point j(e). An edge that is -1, or that lies in
// no list, is skipped: nothing that it holds is used, and its results are 0. Ragged lists are those
// of one cloud.
#ifndef CC_KERNELS_ATTENTION_ATTENTION_H_
#define CC_KERNELS_ATTENTION_ATTENTION_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

// In the next three, a row of channels is `groups` runs of `width` channels. Only what belongs to
// the points has the type T, so that no step between others rounds to 16 bits.

// dots[e, g] = Σ_c rows[m(e), g, c] * values[j(e), g, c]
template <typename T>
struct GroupedDotsArgs {
  Lists lists;
  int64_t groups, width;
  const T* values;             // [batch, lists.sources, groups, width]
  const Accumulator<T>* rows;  // [batch, lists.rows, groups, width]
  Accumulator<T>* dots;        // [lists.size, groups]
};
FLEXOPS_DECLARE_FUNCTOR(GroupedDots);

// rows[m, g, c] = Σ weights[e, g] * values[j(e), g, c], over the edges of row m.
template <typename T>
struct GroupedSumArgs {
  Lists lists;
  int64_t groups, width;
  const T* values;
  const Accumulator<T>* weights;  // [lists.size, groups]
  Accumulator<T>* rows;
};
FLEXOPS_DECLARE_FUNCTOR(GroupedSum);

// values[j, g, c] = Σ weights[e, g] * rows[m(e), g, c], over the edges that name point j.
template <typename T>
struct GroupedSumTransposeArgs {
  Lists lists;
  Lists inverse;  // of `lists`, by slot
  int64_t groups, width;
  const Accumulator<T>* rows;
  const Accumulator<T>* weights;
  T* values;
};
FLEXOPS_DECLARE_FUNCTOR(GroupedSumTranspose);

// The others take float and double.

// The softmax over each list, for each group. A logit of -inf has the weight 0, even if the list
// has no other. NaN or +inf makes the group's weights NaN throughout the list.
template <typename T>
struct ListSoftmaxArgs {
  Lists lists;
  int64_t groups;
  const T* logits;  // [lists.size, groups]
  T* weights;       // [lists.size, groups]
};
FLEXOPS_DECLARE_FUNCTOR(ListSoftmax);

// logits_grad = weights * (weights_grad - the list's sum of weights * weights_grad)
template <typename T>
struct ListSoftmaxGradArgs {
  Lists lists;
  int64_t groups;
  const T* weights;
  const T* weights_grad;
  T* logits_grad;
};
FLEXOPS_DECLARE_FUNCTOR(ListSoftmaxGrad);

// matrices[m, p, q] = Σ left[e, p] * right[e, q], over the edges of row m.
template <typename T>
struct ListOuterArgs {
  Lists lists;
  int64_t height, width;
  const T* left;   // [lists.size, height]
  const T* right;  // [lists.size, width]
  T* matrices;     // [batch, lists.rows, height, width]
};
FLEXOPS_DECLARE_FUNCTOR(ListOuter);

// right[e, q] = Σ_p left[e, p] * matrices[m(e), p, q]
template <typename T>
struct ListProductArgs {
  Lists lists;
  int64_t height, width;
  const T* left;
  const T* matrices;
  T* right;
};
FLEXOPS_DECLARE_FUNCTOR(ListProduct);

}  // namespace flexops

#endif  // CC_KERNELS_ATTENTION_ATTENTION_H_
