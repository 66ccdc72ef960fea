#include "cc/xla/gpu_switch.h"

#include <cstdlib>
#include <cstring>

const char* flexops_gpu_xla_obstacle() {
#ifdef FLEXOPS_CUDA
  const char* const choice = std::getenv("FLEXOPS_GPU_XLA");
  if (choice != nullptr && std::strcmp(choice, "1") == 0) return nullptr;
  return "that is untested, and off unless FLEXOPS_GPU_XLA=1";
#else
  return "tf_flexops was built without CUDA";
#endif
}
