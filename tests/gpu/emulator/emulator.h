// Runs a CUDA grid on one host thread: a block at a time, each of its threads as a fiber that
// runs until it reaches a barrier, shuffle or vote. The order of blocks, warps and lanes changes
// from launch to launch, so code that relies on one gives wrong or changing results.
#ifndef TESTS_GPU_EMULATOR_EMULATOR_H_
#define TESTS_GPU_EMULATOR_EMULATOR_H_

#include <cstddef>
#include <cstdint>
#include <functional>

namespace emulator {

struct Index {
  unsigned x;
};
inline Index threadIdx, blockIdx, gridDim;

struct Launch {
  int64_t blocks, threads;
  size_t shared_bytes, argument_bytes;
};

// False if a GPU would refuse the launch.
bool Run(const Launch& launch, const std::function<void()>& kernel);

void SyncBlock();

// Waits for the whole warp, and returns every lane's value.
const uint64_t* ExchangeInWarp(unsigned mask, uint64_t value);

[[noreturn]] void Fail(const char* message);

// Totals since the program began.
struct Counters {
  int64_t launches;
  int64_t exchanges;  // shuffles and votes, which measure the work of a tree search
  int64_t barriers;   // that a block has passed, which count its serial steps
  int64_t waits;      // of the host for a stream
  int64_t tied_keys;  // that a radix sort found equal to the one before
};
inline Counters counters;

}  // namespace emulator

#endif  // TESTS_GPU_EMULATOR_EMULATOR_H_
