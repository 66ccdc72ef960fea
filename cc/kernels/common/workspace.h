#ifndef CC_KERNELS_COMMON_WORKSPACE_H_
#define CC_KERNELS_COMMON_WORKSPACE_H_

#include <cstdint>
#include <new>

namespace flexops {

// Scratch memory on a device, which lives until the op ends. Not thread-safe.
class Workspace {
 public:
  virtual ~Workspace() = default;

  // An uninitialised, 64-byte aligned array of rows * columns values. Throws std::bad_alloc.
  template <typename T>
  T* Allocate(int64_t rows, int64_t columns = 1) {
    int64_t bytes;
    if (__builtin_mul_overflow(rows, columns, &bytes) ||
        __builtin_mul_overflow(bytes, sizeof(T), &bytes)) {
      throw std::bad_alloc();
    }
    return static_cast<T*>(AllocateBytes(bytes));
  }

 private:
  virtual void* AllocateBytes(int64_t bytes) = 0;
};

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_WORKSPACE_H_
