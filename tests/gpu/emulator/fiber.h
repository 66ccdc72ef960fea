// A stack to switch to. swapcontext would make two system calls for each switch.
#ifndef TESTS_GPU_EMULATOR_FIBER_H_
#define TESTS_GPU_EMULATOR_FIBER_H_

#include <cstddef>

namespace emulator {

class Fiber {
 public:
  // `body` must not return.
  explicit Fiber(void (*body)());

  // Runs the fiber until it calls Yield.
  void Resume();
  static void Yield();

 private:
  static void Start();

  void (*body_)();
  char* stack_;
  void* saved_;
};

}  // namespace emulator

#endif  // TESTS_GPU_EMULATOR_FIBER_H_
