// Compares a resizing and its gradient on both devices.
#ifndef TESTS_GPU_RESIZE_TRIAL_H_
#define TESTS_GPU_RESIZE_TRIAL_H_

#include "cc/kernels/resize/resize.h"
#include "tests/gpu/harness.h"

namespace flexops {

inline int64_t InputValues(const Resizing& r) {
  return r.planes * r.rows.in * r.columns.in * r.channels;
}

inline int64_t OutputValues(const Resizing& r) {
  return r.planes * r.rows.out * r.columns.out * r.channels;
}

// With `holes`, some values are NaN, and the devices must agree on where those spread.
template <typename T>
void CheckResize(const Resizing& resizing, bool holes = false) {
  Trial trial;
  const auto values = [&](int64_t count) {
    std::vector<T> random = Uniform<T>(count, -1, 1);
    for (int64_t i = 5; holes && i < count; i += 37) random[i] = FromDouble<T>(NAN);
    return trial.Input(random);
  };
  const auto images = values(InputValues(resizing)), upstream = values(OutputValues(resizing));
  // The weights of an output add up to 1, and those of a pixel to about this.
  const double gain = std::max(resizing.rows.scale, 1.0) * std::max(resizing.columns.scale, 1.0);
  const auto output = trial.Output<T>("output", OutputValues(resizing), 2);
  const auto images_grad = trial.Output<T>("images_grad", InputValues(resizing), 2 * gain);
  trial.Compare([&](const auto& device) {
    FLEXOPS_RETURN_IF_ERROR(
        Call<Resize, T>(device, ResizeArgs<T>{resizing, images[device], output[device]}));
    return Call<ResizeGrad, T>(device,
                               ResizeGradArgs<T>{resizing, upstream[device], images_grad[device]});
  });
}

template <typename T>
void CheckResizeNearest(const Resizing& resizing) {
  Trial trial;
  const auto images = trial.Input(Uniform<T>(InputValues(resizing), 1, 255));
  const auto output = trial.Output<T>("output", OutputValues(resizing));
  trial.Compare([&](const auto& device) {
    return Call<ResizeNearest, T>(device,
                                  ResizeNearestArgs<T>{resizing, images[device], output[device]});
  });
}

}  // namespace flexops

#endif  // TESTS_GPU_RESIZE_TRIAL_H_
