// Exact farthest points in rounds, each of which takes many samples all over a cloud.
//
// Distances only fall, so the serial order is that of the distances at which the points are taken.
// Say that q holds p back if q is the farther and p is within q's distance. If nothing holds p
// back, no earlier sample can lower its distance, and it lowers none of theirs. So it can be taken
// at once, and sorted into its place afterwards.
#ifndef CC_KERNELS_SAMPLE_FARTHEST_ROUNDS_CUH_
#define CC_KERNELS_SAMPLE_FARTHEST_ROUNDS_CUH_

#include "cc/kernels/sample/distance_trees.cuh"
#include "cc/kernels/sample/sample.h"

namespace flexops {

template <typename T>
struct Rounds {
  FLEXOPS_DEVICE bool Finished(int64_t cloud) const {
    return settled[cloud] >= samples.Size(cloud) || frontier[cloud].distance < 0;
  }

  DistanceTrees<T, 1> trees;
  Samples samples;
  int round;
  int32_t* last_rounds;    // [top + 1, slots]: the last in which a sample was taken below an item
  int32_t* last_lanes;     // [slots]: which point of a leaf that was
  int32_t* settled_below;  // [top + 1, slots]
  Farthest<T>* frontier;   // [clouds]: the farthest point that is left
  int32_t* settled;        // [clouds]: how many samples are known to come before it
};

// One warp's walk through a cloud's tree.
template <typename T>
struct TreeWalk {
  // Visits the items below `item` for which wants(slot) holds in their lane, and calls
  // enter(level, item, slot) for each. The walk passes a node by if that gives false, and ends with
  // the result true at a leaf for which it gives true.
  template <typename Wants, typename Enter>
  FLEXOPS_DEVICE bool Below(const int start, int item, Wants wants, Enter enter) const {
    const int lane = threadIdx.x % kWarp;
    const auto children = [&](int level, int parent) {
      const int child = parent * kWarp + lane;
      return __ballot_sync(kWholeWarp, trees.Exists(child, level - 1, size) &&
                                           wants(trees.Slot(first_slot, level - 1, child)));
    };
    unsigned pending = children(start, item), saved = 0;  // lane l saves what is pending at level l
    for (int level = start;;) {
      if (pending == 0) {
        if (level == start) return false;
        item /= kWarp;
        pending = __shfl_sync(kWholeWarp, saved, ++level);
        continue;
      }
      const int child = item * kWarp + __ffs(pending) - 1;
      pending &= pending - 1;
      if (!enter(level - 1, child, trees.Slot(first_slot, level - 1, child))) continue;
      if (level == 1) return true;
      if (lane == level) saved = pending;
      item = child;
      pending = children(--level, item);
    }
  }

  const DistanceTrees<T, 1>& trees;
  int64_t size, first_slot;  // of the cloud
};

// A warp marks its leaf's farthest point, unless another holds it back.
template <typename T>
struct ChooseInLeaf {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const auto& trees = rounds.trees;
    const auto leaf = trees.forest.leaves.At(i / kWarp);
    if (leaf.count == 0 || rounds.Finished(leaf.cloud)) return;
    const Farthest<T> candidate = trees.items[i / kWarp];
    if (candidate.distance < 0) return;
    const int lane = i % kWarp;
    const bool mine = lane < leaf.count && trees.forest.Index(leaf.begin + lane) == candidate.index;
    const int candidate_lane = __ffs(__ballot_sync(kWholeWarp, mine)) - 1;
    const Box<T> point = trees.Point(leaf.begin + candidate_lane);

    const TreeWalk<T> walk = {trees, trees.forest.leaves.clouds.Size(leaf.cloud),
                              i / kWarp - leaf.number};
    const auto holds_back = [&](Farthest<T> other, Box<T> box) {
      return other.Beats(candidate) &
             (SquaredBetween(point, box, trees.forest.quads) < other.distance);
    };
    const auto wants = [&](int64_t slot) {
      return holds_back(trees.items[slot], trees.BoxAt(slot));
    };
    const auto enter = [&](int level, int item, int64_t) -> bool {
      if (level > 0) return true;
      const int64_t number = Min(int64_t{item} * kWarp + lane, walk.size - 1);
      const int64_t position = leaf.begin - leaf.number * kWarp + number;
      return __any_sync(kWholeWarp, holds_back(trees.At(position), trees.Point(position)));
    };
    // Most candidates are held back from close by.
    if (walk.Below(1, leaf.number / kWarp, wants, enter)) return;
    if (trees.top > 1 && walk.Below(trees.top, 0, wants, enter)) return;

    if (lane == 0) rounds.last_lanes[i / kWarp] = candidate_lane;
    if (lane <= trees.top) {  // other warps may store the same value
      rounds.last_rounds[trees.Slot(walk.first_slot, lane, leaf.number >> 5 * lane)] = rounds.round;
    }
  }

  Rounds<T> rounds;
};

FLEXOPS_DEVICE int32_t SumOfWarp(int32_t own) {
#pragma unroll
  for (int mask = kWarp / 2; mask > 0; mask /= 2) own += __shfl_xor_sync(kWholeWarp, own, mask);
  return own;
}

// A warp measures its leaf's points against the marked points that can reach them.
template <typename T>
struct UpdateLeaf {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    const auto& trees = rounds.trees;
    const int64_t own_slot = i / kWarp, quads = trees.forest.quads;
    const auto leaf = trees.forest.leaves.At(own_slot);
    if (leaf.count == 0 || rounds.Finished(leaf.cloud)) return;
    const int lane = i % kWarp;
    const bool present = lane < leaf.count;
    const int64_t position = leaf.begin + (present ? lane : 0);
    Farthest<T> own, taken;
    if (present) own = trees.At(position), taken = {trees.taken_at[position], own.index};
    if (rounds.last_rounds[own_slot] == rounds.round && rounds.last_lanes[own_slot] == lane) {
      taken = own;
      trees.taken_at[position] = own.distance;
      own.distance = -1;
    }

    const T reach = OfWarp(own).distance;
    const TreeWalk<T> walk = {trees, trees.forest.leaves.clouds.Size(leaf.cloud),
                              own_slot - leaf.number};
    const auto wants = [&](int64_t slot) {
      return rounds.last_rounds[slot] == rounds.round &&
             SquaredBetween(trees.BoxAt(own_slot), trees.BoxAt(slot), quads) < reach;
    };
    const auto enter = [&](int level, int item, int64_t slot) -> bool {
      // A leaf can have a long box with little in it, so its points are asked too.
      if (level > 0) {
        return __any_sync(kWholeWarp, SquaredBetween(trees.Point(position), trees.BoxAt(slot),
                                                     quads) < own.distance);
      }
      const int64_t sample = leaf.begin + (item - leaf.number) * kWarp + rounds.last_lanes[slot];
      own.distance =
          Min(own.distance, SquaredBetween(trees.Point(position), trees.Point(sample), quads));
      return false;
    };
    walk.Below(trees.top, 0, wants, enter);

    if (present) trees.values[position] = own.distance;
    const Farthest<T> farthest = OfWarp(own);
    const int settled = __popc(__ballot_sync(kWholeWarp, taken.Beats(rounds.frontier[leaf.cloud])));
    if (lane == 0) trees.items[own_slot] = farthest, rounds.settled_below[own_slot] = settled;
  }

  Rounds<T> rounds;
};

constexpr int kRaiseWarps = 32;

// A block brings one cloud's nodes up to date with its leaves.
template <typename T>
__global__ void __launch_bounds__(kRaiseWarps* kWarp, 1)
    RaiseKernel(const __grid_constant__ Rounds<T> rounds) {
  const auto& trees = rounds.trees;
  const Clouds<T>& clouds = trees.forest.leaves.clouds;
  const int lane = threadIdx.x % kWarp;
  for (int64_t cloud = blockIdx.x; cloud < clouds.count; cloud += gridDim.x) {
    const bool finished = rounds.Finished(cloud);
    const int64_t size = clouds.Size(cloud), first_slot = trees.forest.leaves.FirstSlot(cloud);
    for (int level = 1; level <= trees.top && !finished; ++level) {
      __syncthreads();
      for (int item = threadIdx.x / kWarp; trees.Exists(item, level, size); item += kRaiseWarps) {
        Farthest<T> farthest;
        int32_t settled = 0;
        if (trees.Exists(trees.Child(item, lane), level - 1, size)) {
          const int64_t child = trees.Slot(first_slot, level - 1, trees.Child(item, lane));
          farthest = trees.items[child], settled = rounds.settled_below[child];
        }
        farthest = OfWarp(farthest), settled = SumOfWarp(settled);
        if (lane != 0) continue;
        const int64_t slot = trees.Slot(first_slot, level, item);
        trees.items[slot] = farthest, rounds.settled_below[slot] = settled;
        if (level == trees.top) rounds.frontier[cloud] = farthest, rounds.settled[cloud] = settled;
      }
    }
  }
}

template <typename T>
struct StartRounds {
  FLEXOPS_DEVICE void operator()(int64_t i) const {
    rounds.last_rounds[i] = -1;
    if (i >= rounds.trees.forest.leaves.clouds.count) return;
    const bool empty = rounds.trees.forest.leaves.clouds.Size(i) == 0;
    rounds.frontier[i] = {empty ? -1 : kInfinity<T>, -1};
    rounds.settled[i] = 0;
  }

  Rounds<T> rounds;
};

// Runs `count` rounds; those that a cloud does not need do nothing. Gives, for each cloud, how many
// of its first samples are certainly among those taken. The batch must have points.
template <typename T>
Status SampleInRounds(const Gpu& gpu, const Distances<T>& distances, int64_t largest_cloud,
                      const Samples& samples, int count, const int32_t** settled) {
  Rounds<T> rounds = {};
  rounds.samples = samples;
  FLEXOPS_RETURN_IF_ERROR(BuildTrees(gpu, distances, largest_cloud, rounds.trees));
  const int64_t clouds = distances.forest.leaves.clouds.count;
  const int64_t leaves = distances.forest.leaves.slots, items = (rounds.trees.top + 1) * leaves;
  rounds.last_rounds = gpu.Allocate<int32_t>(items);
  rounds.last_lanes = gpu.Allocate<int32_t>(leaves);
  rounds.settled_below = gpu.Allocate<int32_t>(items);
  rounds.frontier = gpu.Allocate<Farthest<T>>(clouds);
  *settled = rounds.settled = gpu.Allocate<int32_t>(clouds);
  FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, items, StartRounds<T>{rounds}));
  for (int round = 0; round < count; ++round) {
    rounds.round = round;
    FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, leaves * kWarp, ChooseInLeaf<T>{rounds}));
    FLEXOPS_RETURN_IF_ERROR(ForEach(gpu, leaves * kWarp, UpdateLeaf<T>{rounds}));
    FLEXOPS_RETURN_IF_ERROR(Launch(gpu, RaiseKernel<T>, {clouds, kRaiseWarps * kWarp}, rounds));
  }
  return {};
}

}  // namespace flexops

#endif  // CC_KERNELS_SAMPLE_FARTHEST_ROUNDS_CUH_
