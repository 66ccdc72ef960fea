// An empty slot is a vector of zeros in the band.
#include "cc/kernels/flex_conv/slots.cuh"
#include "cc/kernels/flex_conv/sparse_conv.h"

namespace flexops {
namespace {

template <typename T>
struct SparseReducer : SlotReducer<T> {
  using Term = typename SlotReducer<T>::Term;

  FLEXOPS_DEVICE auto Reader(const Place& place) const {
    const QuadColumn<T> column(features + place.cloud * sources * channels, channels,
                               4 * this->QuadOf(place));
    const int64_t first_slot = this->FirstOrder(place), begin = place.begin;
    return [=, is_inverse = is_inverse, slots = slots](int64_t entry, uint32_t index) {
      const int64_t slot = (is_inverse ? slots.Remainder(index) : entry - begin) - first_slot;
      Term term = {{}, {}, true};
      if (slot >= 0 && slot < 4) term.values = column[is_inverse ? slots.Quotient(index) : index];
#pragma unroll
      for (int i = 0; i < 4; ++i) term.factors[i] = slot == i;
      return term;
    };
  }

  const T* features;
  int64_t sources, channels;
  Divisor slots;
  bool is_inverse;
};

template <typename T>
Status Convolve(const Gpu& gpu, const SparseConvArgs<T>& args) {
  const int64_t columns = args.out_channels, channels = args.slots == 0 ? 0 : args.channels;
  if (columns == 0) return {};
  Bands<Accumulator<T>> bands = {
      args.lists.total_rows(), channels == 0 ? 1 : args.slots, channels, {}};
  const SparseReducer<T> reducer = {{Divisor(MomentQuads(channels))},
                                    args.features,
                                    channels == 0 ? 0 : args.sources(),
                                    channels,
                                    Divisor(args.slots),
                                    args.lists.ragged};
  FLEXOPS_RETURN_IF_ERROR(FillBy(gpu, args.lists, reducer, bands));
  return MultiplyBands<T>(
      gpu, bands,
      {columns, StackOf(args.weights, channels * columns), /*negate_others=*/false,
       /*normalize=*/false, args.output, nullptr, args.output_grad,
       StackOf(args.weights_grad, channels * columns)});
}

}  // namespace

FLEXOPS_DEFINE_FEATURE_FUNCTORS(SparseConv, Gpu, Convolve)

}  // namespace flexops
