// The weights that multiply a tile's moments.
#ifndef CC_KERNELS_FLEX_CONV_FILTER_SIMD_H_
#define CC_KERNELS_FLEX_CONV_FILTER_SIMD_H_

#include "cc/kernels/common/matmul_parts_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/flex_conv.h"

FLEXOPS_SIMD_BEGIN

// A row of the weights, stacked as the moments are: theta above bias.
template <typename T, typename Weight>
Weight* StackedRow(const Terms<T>& terms, Weight* theta, Weight* bias, int64_t row,
                   int64_t columns) {
  const int64_t theta_rows = terms.dims * terms.channels;
  return row < theta_rows ? theta + row * columns : bias + (row - theta_rows) * columns;
}

// The stacked weights, as panels.
template <typename T, typename A = Accumulator<T>>
A* PackFilter(const Cpu& cpu, const Terms<T>& terms, const T* theta, const T* bias,
              int64_t columns) {
  const int64_t depth = (terms.dims + 1) * terms.channels;
  A* const panels = cpu.Allocate<A>(depth, RoundUp(columns, kPanel<A>));
  PackPanels(cpu, depth, columns, panels,
             [&](int64_t i) { return StackedRow(terms, theta, bias, i, columns); });
  return panels;
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_FLEX_CONV_FILTER_SIMD_H_
