// Ops that thin a cloud out: samplers and voxels.
#include <numeric>

#include "cc/kernels/sample/sample.h"
#include "cc/kernels/voxel/voxel.h"
#include "cc/ops/cloud_inputs.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

int64_t CheckedCount(ShapeRule& rule, InputArg input, int64_t count) {
  if (count >= 0 && count <= INT32_MAX) return count;
  rule.Fail(InvalidArgument(input.name, " must be 0 or more and below 2^31, got ", count));
  return 0;
}

// Without `packed`, `row_splits` is not read.
struct Sampler : Declaration {
  Sampler(const tf::AttrSlice* attributes, const char* first_input)
      : Declaration(attributes), points(Input(first_input)) {}

  const InputArg points;
  const InputArg num_samples = SizeInput("num_samples: int64");
  const InputArg row_splits = HostInput("row_splits: int64");
  const OutputArg indices = Output("indices: int32");
  const bool packed = Attr<bool>("packed: bool = false");

  bool CountsEachCloud(const ShapeRule& rule) const { return packed && rule.Rank(num_samples) > 0; }

  void SampleShapes(ShapeRule& rule) const {
    if (packed) rule.Input(row_splits, {"B+1"});
    const bool each = CountsEachCloud(rule);
    rule.Input(num_samples, each ? Dims{"B"} : Dims{});
    const int64_t* const counts = rule.Values<int64_t>(num_samples);
    if (counts || (each && rule["B"] == 0)) {  // an empty tensor has no data
      int64_t sum = 0;
      for (int64_t i = 0; i < (each ? rule["B"] : 1); ++i) {
        sum += CheckedCount(rule, num_samples, counts[i]);
      }
      rule.Set("S", sum);
    }
    if (packed) rule.SetProduct("total", each ? Dims{"S"} : Dims{"B", "S"});
    rule.Output(indices, packed ? Dims{"total"} : Dims{"B?", "S"});
  }

  // Calls sample(clouds, samples).
  template <typename T, typename Sample>
  Status WithClouds(const Call& call, Sample sample) const {
    Clouds<T> clouds;
    FLEXOPS_RETURN_IF_ERROR(ReadClouds(call, packed, points, row_splits, "N", clouds));
    int32_t* const chosen = call.Out<int32_t>(indices);
    if (!CountsEachCloud(call.rule)) {
      return sample(clouds, {.indices = chosen, .size = call["S"], .splits = nullptr});
    }
    std::vector<int64_t> splits(clouds.count + 1);
    const int64_t* const counts = call.In<int64_t>(num_samples);
    std::partial_sum(counts, counts + clouds.count, splits.begin() + 1);
    return sample(clouds, {.indices = chosen, .size = 0, .splits = splits.data()});
  }
};

struct FarthestPointSampleOp : Sampler {
  explicit FarthestPointSampleOp(const tf::AttrSlice* attributes)
      : Sampler(attributes, "points: T") {}

  const PositionTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    rule.Input(packed ? points.Called("points with row_splits") : points,
               CloudDims(packed, {"N", "D"}));
    SampleShapes(rule);
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    // Without a point nothing bounds D, and a GPU keeps a box even for an empty cloud.
    const int64_t dims = call["N"] == 0 ? 1 : call["D"];
    return WithClouds<T>(call, [&](const Clouds<T>& clouds, const Samples& samples) {
      return FarthestPoints<Device, T>()(device,
                                         {.points = clouds, .dims = dims, .samples = samples});
    });
  }
};
FLEXOPS_REGISTER_OP("Flexops>FarthestPointSample", FarthestPointSampleOp);

// The random samplers' last step.
struct HighestScoresOp : Sampler {
  explicit HighestScoresOp(const tf::AttrSlice* attributes)
      : Sampler(attributes, "scores: double") {}

  const OneKernel<double> types{};

  void Shapes(ShapeRule& rule) const {
    rule.Input(points, CloudDims(packed, {"N"}));
    SampleShapes(rule);
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return WithClouds<T>(call, [&](const Clouds<T>& scores, const Samples& samples) {
      return HighestScores<Device, T>()(device, {.scores = scores, .samples = samples});
    });
  }
};
FLEXOPS_REGISTER_OP("Flexops>HighestScores", HighestScoresOp);

// No output's shape depends on the number of voxels, so a GPU kernel need not wait to learn it.
// TensorFlow brings it to the host between this op and VoxelMeans.
struct VoxelizeOp : Declaration {
  using Declaration::Declaration;
  const InputArg points = Input("points: T");
  const InputArg voxel_size = HostInput("voxel_size: T");
  const InputArg row_splits = HostInput("row_splits: int64");
  const OutputArg voxels = Output("voxels: int32");
  const OutputArg voxel_splits = Output("voxel_splits: int64");
  const PositionTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    rule.Input(points, {"N", "D"});
    rule.Input(voxel_size, {});
    rule.Input(row_splits, {"B+1"});
    rule.Output(voxels, {"N"});
    rule.Output(voxel_splits, {"B+1"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const T size = *call.In<T>(voxel_size);
    if (!(size >= std::numeric_limits<T>::min())) {
      return InvalidArgument("voxel_size must be above 0 in the points' type, got ", size);
    }
    Clouds<T> clouds;
    FLEXOPS_RETURN_IF_ERROR(ReadClouds(call, true, points, row_splits, "N", clouds));
    return Voxelize<Device, T>()(device, {.points = clouds,
                                          .dims = call["D"],
                                          .size = size,
                                          .voxels = call.Out<int32_t>(voxels),
                                          .voxel_splits = call.Out<int64_t>(voxel_splits)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>Voxelize", VoxelizeOp);

struct VoxelMeansOp : Declaration {
  using Declaration::Declaration;
  const InputArg features = Input("features: T");
  const InputArg voxels = Input("voxels: int32");
  const InputArg num_voxels = SizeInput("num_voxels: int64");
  const OutputArg means = Output("means: T");
  const OutputArg counts = Output("counts: int32");
  const FeatureTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    rule.Input(voxels, {"N"});
    rule.Input(features, {"N", "C"});
    rule.Input(num_voxels, {});
    if (const int64_t* const count = rule.Values<int64_t>(num_voxels)) {
      rule.Set("V", CheckedCount(rule, num_voxels, *count));
    }
    rule.Output(means, {"V", "C"});
    rule.Output(counts, {"V"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const Lists lists =
        ListsOfWidth("voxels", 1, call["N"], 1, call["V"], call.In<int32_t>(voxels));
    return VoxelMeans<Device, T>()(device, {.voxels = lists,
                                            .channels = call["C"],
                                            .values = call.In<T>(features),
                                            .means = call.Out<T>(means),
                                            .counts = call.Out<int32_t>(counts)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>VoxelMeans", VoxelMeansOp);

}  // namespace
}  // namespace flexops
