// Kernels with known faults, to show that the emulator finds them. Each also has a sound form.
#include <numeric>

#include "cc/kernels/common/launch.cuh"
#include "tests/gpu/harness.h"

namespace flexops {
namespace {

constexpr int kThreads = 64;

enum class Fault {
  kNone,
  kMissingBarrier,
  kReadPastBuffer,
  kReadPastShared,
  kUnwrittenShared,
  kUnwrittenScratch,
  kDivergentBarrier,
  kDivergentVote,
  kMisalignedLoad,
  kBlockOrder,
};

// Reverses `in` by way of shared memory.
__global__ void Reverse(Fault fault, const int32_t* in, const int32_t* scratch, int32_t* out) {
  auto& staged = Shared<int32_t[2 * kThreads]>();
  const int i = threadIdx.x;
  if (fault != Fault::kUnwrittenShared || i > 0)
    staged[i] = in[i + (fault == Fault::kReadPastBuffer)];
  if (fault == Fault::kDivergentVote && i % 2) __any_sync(kWholeWarp, true);
  if (fault == Fault::kDivergentBarrier && i >= kWarp) return;
  if (fault != Fault::kMissingBarrier) __syncthreads();
  int32_t value = staged[kThreads - 1 - i + (fault == Fault::kReadPastShared)];
  if (fault == Fault::kUnwrittenScratch) value += *scratch;
  if (fault == Fault::kMisalignedLoad) value += *reinterpret_cast<const int64_t*>(in + 1) == 0;
  // Right only if the last block runs last.
  out[i] = fault == Fault::kBlockOrder ? value + gridDim.x - 1 - blockIdx.x : value;
}

void CheckReverse(Fault fault, Grid grid = {8, kThreads, kThreads * sizeof(int32_t)}) {
  for (int repeat = 0; repeat < 4; ++repeat) {
    Trial trial;
    std::vector<int32_t> values(kThreads);
    std::iota(values.begin(), values.end(), 1);
    const auto in = trial.Input(values);
    const auto out = trial.Output<int32_t>("reversed", kThreads);
    trial.Compare([&](const auto& device) -> Status {
      if constexpr (std::is_same_v<decltype(device), const Gpu&>) {
        Gpu uncapped = device;
        uncapped.max_blocks = INT64_MAX;
        return Launch(uncapped, Reverse, grid, fault, in[device],
                      device.template Allocate<int32_t>(1), out[device]);
      } else {
        std::reverse_copy(values.begin(), values.end(), out[device]);
        return {};
      }
    });
  }
}

void CheckRefused(cudaError_t error, int architecture = 75) {
  emulator::architecture = architecture;
  emulator::refusal = error;
  CheckReverse(Fault::kNone);
}

const Cases cases({
    {"sound", [] { CheckReverse(Fault::kNone); }},
    {"missing_barrier", [] { CheckReverse(Fault::kMissingBarrier); }},
    {"read_past_buffer", [] { CheckReverse(Fault::kReadPastBuffer); }},
    {"read_past_shared", [] { CheckReverse(Fault::kReadPastShared); }},
    {"unwritten_shared", [] { CheckReverse(Fault::kUnwrittenShared); }},
    {"unwritten_scratch", [] { CheckReverse(Fault::kUnwrittenScratch); }},
    {"divergent_barrier", [] { CheckReverse(Fault::kDivergentBarrier); }},
    {"divergent_vote", [] { CheckReverse(Fault::kDivergentVote); }},
    {"misaligned_load", [] { CheckReverse(Fault::kMisalignedLoad); }},
    {"block_order", [] { CheckReverse(Fault::kBlockOrder); }},
    {"too_many_blocks", [] { CheckReverse(Fault::kNone, {int64_t{1} << 31, kThreads, 256}); }},
    {"too_many_threads", [] { CheckReverse(Fault::kNone, {1, 2048, 256}); }},
    {"too_much_shared", [] { CheckReverse(Fault::kNone, {1, kThreads, 49 << 10}); }},
    {"other_card", [] { CheckRefused(cudaErrorNoKernelImageForDevice); }},
    {"old_card", [] { CheckRefused(cudaErrorNoKernelImageForDevice, 61); }},
    {"old_ptx_compiler", [] { CheckRefused(cudaErrorUnsupportedPtxVersion); }},
    {"old_driver", [] { CheckRefused(cudaErrorInsufficientDriver); }},
});

}  // namespace
}  // namespace flexops
