// What Python asks the library about itself, through ctypes.
#include "cc/kernels/common/cpu.h"

// Returns the instruction set in use, or with `*ok` false, why there is none.
extern "C" __attribute__((visibility("default"))) const char* flexops_simd_level(bool* ok) {
  thread_local flexops::Status status;
  flexops::SimdLevel level;
  status = flexops::ChooseSimdLevel(&level);
  *ok = status.ok();
  return *ok ? flexops::SimdLevelName(level) : status.message.c_str();
}

extern "C" __attribute__((visibility("default"))) bool flexops_built_with_cuda() {
#ifdef FLEXOPS_CUDA
  return true;
#else
  return false;
#endif
}
