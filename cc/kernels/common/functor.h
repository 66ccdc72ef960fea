#ifndef CC_KERNELS_COMMON_FUNCTOR_H_
#define CC_KERNELS_COMMON_FUNCTOR_H_

#include "cc/kernels/common/status.h"
#include "cc/kernels/common/types.h"

// Declares the functor Name<Device, T>, which takes a Name##Args<T>. All arrays are
// row-major and in the device's memory unless the arguments say otherwise.
#define FLEXOPS_DECLARE_FUNCTOR(Name)                                         \
  template <typename Device, typename T>                                      \
  struct Name {                                                               \
    Status operator()(const Device& device, const Name##Args<T>& args) const; \
  }

// Gives one device and type its implementation.
#define FLEXOPS_DEFINE_FUNCTOR(Name, Device, T, implementation)                               \
  template <>                                                                                 \
  Status Name<Device, T>::operator()(const Device& device, const Name##Args<T>& args) const { \
    return implementation(device, args);                                                      \
  }

#define FLEXOPS_DEFINE_POSITION_FUNCTORS(Name, Device, implementation) \
  FLEXOPS_DEFINE_FUNCTOR(Name, Device, float, implementation)          \
  FLEXOPS_DEFINE_FUNCTOR(Name, Device, double, implementation)

#define FLEXOPS_DEFINE_FEATURE_FUNCTORS(Name, Device, implementation) \
  FLEXOPS_DEFINE_POSITION_FUNCTORS(Name, Device, implementation)      \
  FLEXOPS_DEFINE_FUNCTOR(Name, Device, Float16, implementation)       \
  FLEXOPS_DEFINE_FUNCTOR(Name, Device, BFloat16, implementation)

// For ops that only move data, by the values' width.
#define FLEXOPS_DEFINE_WIDTH_FUNCTORS(Name, Device, implementation) \
  FLEXOPS_DEFINE_FUNCTOR(Name, Device, uint8_t, implementation)     \
  FLEXOPS_DEFINE_FUNCTOR(Name, Device, uint16_t, implementation)    \
  FLEXOPS_DEFINE_FUNCTOR(Name, Device, uint32_t, implementation)    \
  FLEXOPS_DEFINE_FUNCTOR(Name, Device, uint64_t, implementation)

#endif  // CC_KERNELS_COMMON_FUNCTOR_H_
