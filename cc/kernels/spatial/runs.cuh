// Finding one's way in a batch of clouds, on the device.
#ifndef CC_KERNELS_SPATIAL_RUNS_CUH_
#define CC_KERNELS_SPATIAL_RUNS_CUH_

#include "cc/kernels/common/launch.cuh"
#include "cc/kernels/common/splits.cuh"
#include "cc/kernels/spatial/clouds.h"

namespace flexops {

// Clouds whose splits are in device memory, each cut into runs of kLength points. Runs have
// numbered slots; in packed clouds some slots are empty, so that no scan is needed.
template <typename T, int kLength>
struct Runs {
  struct Run {
    int64_t cloud;
    int64_t number;  // within the cloud
    int64_t begin;   // in the whole batch
    int count;       // 0 in an empty slot
  };

  constexpr int64_t FirstSlot(int64_t cloud) const {
    return clouds.splits ? clouds.splits[cloud] / kLength + cloud
                         : cloud * CeilDiv(clouds.size, kLength);
  }

  FLEXOPS_DEVICE Run At(int64_t slot) const {
    const int64_t cloud =
        clouds.splits
            ? PartitionPoint(clouds.count, [&](int64_t i) { return FirstSlot(i + 1) <= slot; })
            : slot / CeilDiv(clouds.size, kLength);
    const int64_t number = slot - FirstSlot(cloud), rest = clouds.Size(cloud) - number * kLength;
    return {cloud, number, clouds.Begin(cloud) + number * kLength,
            static_cast<int>(Min<int64_t>(Max<int64_t>(rest, 0), kLength))};
  }

  Clouds<T> clouds;
  int64_t slots;
};

template <typename T, int kLength>
Status CutIntoRuns(const Gpu& gpu, const Clouds<T>& clouds, Runs<T, kLength>& runs) {
  runs.clouds = clouds;
  runs.slots = runs.FirstSlot(clouds.count);
  if (clouds.splits == nullptr) return {};
  return UploadSplits(gpu, clouds.splits, clouds.count + 1, &runs.clouds.splits);
}

}  // namespace flexops

#endif  // CC_KERNELS_SPATIAL_RUNS_CUH_
