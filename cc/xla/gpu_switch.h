// Whether XLA may compile the ops for a GPU.
#ifndef CC_XLA_GPU_SWITCH_H_
#define CC_XLA_GPU_SWITCH_H_

// Returns why it may not, or null. Python asks too, through ctypes.
extern "C" __attribute__((visibility("default"))) const char* flexops_gpu_xla_obstacle();

#endif  // CC_XLA_GPU_SWITCH_H_
