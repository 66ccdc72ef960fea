// Compares the spatial order on both devices.
#ifndef TESTS_GPU_ORDER_TRIAL_H_
#define TESTS_GPU_ORDER_TRIAL_H_

#include "cc/kernels/order/order.h"
#include "tests/gpu/geometry_trial.h"

namespace flexops {

template <typename T>
void CheckOrder(const std::vector<T>& values, const Shares& clouds) {
  Trial trial;
  const auto points = trial.Input(values);
  const auto order = trial.Output<int32_t>("order", clouds.total());
  const auto ranks = trial.Output<int32_t>("ranks", clouds.total());
  trial.Compare([&](const auto& device) {
    return Call<SpatialOrder, T>(
        device, SpatialOrderArgs<T>{clouds.Of(points[device]), order[device], ranks[device]});
  });
}

}  // namespace flexops

#endif  // TESTS_GPU_ORDER_TRIAL_H_
