// Which point is the farthest from the samples.
#ifndef CC_KERNELS_SAMPLE_FARTHEST_CUH_
#define CC_KERNELS_SAMPLE_FARTHEST_CUH_

#include "cc/kernels/spatial/distance.cuh"

namespace flexops {

// A point and its squared distance to the samples, which is -1 once it is one.
template <typename T>
struct Farthest {
  FLEXOPS_DEVICE bool Beats(const Farthest& other) const {
    return distance > other.distance || (distance == other.distance && index < other.index);
  }
  FLEXOPS_DEVICE void Include(const Farthest& other) {
    if (other.Beats(*this)) *this = other;
  }

  T distance = -1;
  int32_t index = kMissing;
};

template <typename T>
FLEXOPS_DEVICE Farthest<T> OfWarp(Farthest<T> own) {
#pragma unroll
  for (int mask = kWarp / 2; mask > 0; mask /= 2) {
    own.Include({__shfl_xor_sync(kWholeWarp, own.distance, mask),
                 __shfl_xor_sync(kWholeWarp, own.index, mask)});
  }
  return own;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// These cards reduce integers in one instruction, and distances order as their bits do.
FLEXOPS_DEVICE Farthest<float> OfWarp(Farthest<float> own) {
  const int bits = __float_as_int(own.distance), highest = __reduce_max_sync(kWholeWarp, bits);
  return {__int_as_float(highest),
          __reduce_min_sync(kWholeWarp, bits == highest ? own.index : kMissing)};
}
#endif

// Finds the farthest of the warps' points, with one barrier.
template <typename T, int kWarps>
class BlockVote {
 public:
  // Two sets take turns, so that a warp can write the next while others still read this one.
  using Memory = Farthest<T>[2][kWarps];

  FLEXOPS_DEVICE Farthest<T> operator()(Farthest<T> of_warp) {
    Farthest<T>* const results = Shared<Memory>()[turn_ ^= 1];
    if (threadIdx.x % kWarp == 0) results[threadIdx.x / kWarp] = of_warp;
    __syncthreads();
    return OfWarp(results[threadIdx.x % kWarps]);
  }

 private:
  int turn_ = 0;
};

}  // namespace flexops

#endif  // CC_KERNELS_SAMPLE_FARTHEST_CUH_
