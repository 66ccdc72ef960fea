// Ops that thin a cloud out: samplers and voxels.
#include <numeric>

#include "cc/kernels/sample/sample.h"
#include "cc/kernels/voxel/voxel.h"
#include "cc/ops/adapter.h"
#include "cc/ops/cloud_inputs.h"

namespace flexops {
namespace {

int64_t CheckedCount(ShapeRule& rule, const char* name, int64_t count) {
  if (count >= 0 && count <= INT32_MAX) return count;
  rule.Fail(InvalidArgument(name, " must be 0 or more and below 2^31, got ", count));
  return 0;
}

struct Sampler {
  enum { kPoints, kNumSamples, kRowSplits };

  template <typename Source>
  absl::Status ReadAttributes(Source* source) {
    return source->GetAttr("packed", &packed);
  }

  bool CountsEachCloud(const ShapeRule& rule) const { return packed && rule.Rank(kNumSamples) > 0; }

  void SampleShapes(ShapeRule& rule) const {
    if (packed) rule.Input(kRowSplits, "row_splits", {"B+1"});
    const bool each = CountsEachCloud(rule);
    rule.Input(kNumSamples, "num_samples", each ? Dims{"B"} : Dims{});
    const int64_t* const counts = rule.Values<int64_t>(kNumSamples);
    if (counts || (each && rule["B"] == 0)) {  // an empty tensor has no data
      int64_t sum = 0;
      for (int64_t i = 0; i < (each ? rule["B"] : 1); ++i) {
        sum += CheckedCount(rule, "num_samples", counts[i]);
      }
      rule.Set("S", sum);
    }
    if (packed) rule.SetProduct("total", each ? Dims{"S"} : Dims{"B", "S"});
    rule.Output(packed ? Dims{"total"} : Dims{"B?", "S"});
  }

  // Calls sample(clouds, samples).
  template <typename T, typename Sample>
  Status WithClouds(const Call& call, Sample sample) const {
    Clouds<T> clouds;
    FLEXOPS_RETURN_IF_ERROR(
        ReadClouds(call, packed, kPoints, kRowSplits, "row_splits", "N", clouds));
    if (!CountsEachCloud(call.rule)) return sample(clouds, {call.Out<int32_t>(0), call["S"], {}});
    std::vector<int64_t> splits(clouds.count + 1);
    const int64_t* const counts = call.In<int64_t>(kNumSamples);
    std::partial_sum(counts, counts + clouds.count, splits.begin() + 1);
    return sample(clouds, {call.Out<int32_t>(0), 0, splits.data()});
  }

  bool packed;
};

struct FarthestPointSampleOp : Sampler {
  void Shapes(ShapeRule& rule) const {
    rule.Input(kPoints, packed ? "points with row_splits" : "points",
               CloudDims(packed, {"N", "D"}));
    SampleShapes(rule);
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    // Without a point nothing bounds D, and a GPU keeps a box even for an empty cloud.
    const int64_t dims = call["N"] == 0 ? 1 : call["D"];
    return WithClouds<T>(call, [&](const Clouds<T>& points, const Samples& samples) {
      return FarthestPoints<Device, T>()(device, {points, dims, samples});
    });
  }
};

// Without `packed`, `row_splits` is not read.
REGISTER_OP("Flexops>FarthestPointSample")
    .Input("points: T")
    .Input("num_samples: int64")
    .Input("row_splits: int64")
    .Output("indices: int32")
    .Attr("packed: bool = false")
    .Attr("T: {float, double}")
    .SetShapeFn(ShapeFunction<FarthestPointSampleOp>);
FLEXOPS_REGISTER_POSITION_KERNELS(
    Name("Flexops>FarthestPointSample").HostMemory("num_samples").HostMemory("row_splits"),
    FarthestPointSampleOp);

struct HighestScoresOp : Sampler {
  void Shapes(ShapeRule& rule) const {
    rule.Input(kPoints, "scores", CloudDims(packed, {"N"}));
    SampleShapes(rule);
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return WithClouds<T>(call, [&](const Clouds<T>& scores, const Samples& samples) {
      return HighestScores<Device, T>()(device, {scores, samples});
    });
  }
};

// The random samplers' last step.
REGISTER_OP("Flexops>HighestScores")
    .Input("scores: double")
    .Input("num_samples: int64")
    .Input("row_splits: int64")
    .Output("indices: int32")
    .Attr("packed: bool = false")
    .SetShapeFn(ShapeFunction<HighestScoresOp>);
FLEXOPS_REGISTER_KERNELS(
    Name("Flexops>HighestScores").HostMemory("num_samples").HostMemory("row_splits"),
    HighestScoresOp, double);

struct VoxelizeOp : NoAttributes {
  enum { kPoints, kVoxelSize, kRowSplits };

  void Shapes(ShapeRule& rule) const {
    rule.Input(kPoints, "points", {"N", "D"});
    rule.Input(kVoxelSize, "voxel_size", {});
    rule.Input(kRowSplits, "row_splits", {"B+1"});
    rule.Output({"N"});
    rule.Output({"B+1"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const T size = *call.In<T>(kVoxelSize);
    if (!(size >= std::numeric_limits<T>::min())) {
      return InvalidArgument("voxel_size must be above 0 in the points' type, got ", size);
    }
    Clouds<T> points;
    FLEXOPS_RETURN_IF_ERROR(ReadClouds(call, true, kPoints, kRowSplits, "row_splits", "N", points));
    return Voxelize<Device, T>()(
        device, {points, call["D"], size, call.Out<int32_t>(0), call.Out<int64_t>(1)});
  }
};

// No output's shape depends on the number of voxels, so a GPU kernel need not wait to learn it.
// TensorFlow brings it to the host between this op and VoxelMeans.
REGISTER_OP("Flexops>Voxelize")
    .Input("points: T")
    .Input("voxel_size: T")
    .Input("row_splits: int64")
    .Output("voxels: int32")
    .Output("voxel_splits: int64")
    .Attr("T: {float, double}")
    .SetShapeFn(ShapeFunction<VoxelizeOp>);
FLEXOPS_REGISTER_POSITION_KERNELS(
    Name("Flexops>Voxelize").HostMemory("voxel_size").HostMemory("row_splits"), VoxelizeOp);

struct VoxelMeansOp : NoAttributes {
  enum { kValues, kVoxels, kNumVoxels };

  void Shapes(ShapeRule& rule) const {
    rule.Input(kVoxels, "voxels", {"N"});
    rule.Input(kValues, "features", {"N", "C"});
    rule.Input(kNumVoxels, "num_voxels", {});
    if (const int64_t* const count = rule.Values<int64_t>(kNumVoxels)) {
      rule.Set("V", CheckedCount(rule, "num_voxels", *count));
    }
    rule.Output({"V", "C"});
    rule.Output({"V"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists voxels = {"voxels",  1,     call["N"], call["V"], call.In<int32_t>(kVoxels),
                          call["N"], false, 1,         nullptr};
    return VoxelMeans<Device, T>()(
        device, {voxels, call["C"], call.In<T>(kValues), call.Out<T>(0), call.Out<int32_t>(1)});
  }
};

REGISTER_OP("Flexops>VoxelMeans")
    .Input("features: T")
    .Input("voxels: int32")
    .Input("num_voxels: int64")
    .Output("means: T")
    .Output("counts: int32")
    .Attr(kFeatureTypes)
    .SetShapeFn(ShapeFunction<VoxelMeansOp>);
FLEXOPS_REGISTER_FEATURE_KERNELS(Name("Flexops>VoxelMeans").HostMemory("num_voxels"), VoxelMeansOp);

}  // namespace
}  // namespace flexops
