// Reductions over lists of any length. -1 is skipped, and a list with nothing else gives 0.
#ifndef CC_KERNELS_FLEX_POOL_FLEX_POOL_H_
#define CC_KERNELS_FLEX_POOL_FLEX_POOL_H_

#include "cc/kernels/common/functor.h"
#include "cc/kernels/common/lists.h"

namespace flexops {

enum class Reduction { kMax, kMean, kSum };

// The maximum of anything and NaN is NaN.
template <typename T>
struct FlexPoolArgs {
  Lists lists;
  int64_t channels;
  Reduction reduction;
  const T* features;  // [batch, sources, channels]
  T* output;          // [batch, rows, channels]
  int32_t* counts;    // [batch, rows], the numbers of sources other than -1
};
FLEXOPS_DECLARE_FUNCTOR(FlexPool);

// The source that holds each list's first NaN or else its first maximum; -1 if there is none.
template <typename T>
struct FlexPoolWinnersArgs {
  Lists lists;
  int64_t channels;
  const T* features;  // [batch, sources, channels]
  int32_t* winners;   // [batch, rows, channels]
};
FLEXOPS_DECLARE_FUNCTOR(FlexPoolWinners);

// Gives each point the sum of output_grad over the maxima that it won.
template <typename T>
struct FlexPoolMaxGradArgs {
  Lists inverse;  // as InvertLists gives them
  int64_t channels;
  const T* output_grad;    // [batch, inverse.sources, channels]
  const int32_t* winners;  // likewise
  T* features_grad;        // [batch, inverse.rows, channels]
};
FLEXOPS_DECLARE_FUNCTOR(FlexPoolMaxGrad);

}  // namespace flexops

#endif  // CC_KERNELS_FLEX_POOL_FLEX_POOL_H_
