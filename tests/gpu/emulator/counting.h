// For cases that count work.
#ifndef TESTS_GPU_EMULATOR_COUNTING_H_
#define TESTS_GPU_EMULATOR_COUNTING_H_

#include <cstdio>
#include <stdexcept>
#include <string>

#include "tests/gpu/emulator/emulator.h"

namespace emulator {

// By how much the work raises one of the counters.
inline int64_t Counted(const int64_t& counter, const std::function<void()>& work) {
  const int64_t before = counter;
  work();
  return counter - before;
}

inline void ExpectCount(const std::string& what, int64_t count, int64_t least, int64_t most) {
  const std::string report = what + ": " + std::to_string(count) + ", expected from " +
                             std::to_string(least) + " to " + std::to_string(most);
  if (count < least || count > most) throw std::runtime_error(report);
  std::printf("  %s\n", report.c_str());
}

}  // namespace emulator

#endif  // TESTS_GPU_EMULATOR_COUNTING_H_
