// The neighbours of a sparse convolution.
#include "cc/kernels/voxel_neighbors/voxel_neighbors.h"
#include "cc/ops/cloud_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

// Without `packed`, no splits are read.
struct VoxelNeighborsOp : Declaration {
  using Declaration::Declaration;
  const InputArg cells = Input("cells: int32");
  const InputArg query_cells = Input("query_cells: int32");
  const InputArg row_splits = HostInput("row_splits: int64");
  const InputArg query_row_splits = HostInput("query_row_splits: int64");
  const OutputArg neighbors = Output("neighbors: int32");
  const int64_t kernel_size = Attr<int64_t>("kernel_size: int = 3");
  const int64_t stride = Attr<int64_t>("stride: int = 1");
  const int64_t dilation = Attr<int64_t>("dilation: int = 1");
  const bool transpose = Attr<bool>("transpose: bool = false");
  const bool packed = Attr<bool>("packed: bool = false");
  const bool skip_padding = Attr<bool>("skip_padding: bool = false");
  const OneKernel<int32_t> types{};

  void Shapes(ShapeRule& rule) const {
    for (const auto& [name, value] :
         {std::pair{"kernel_size", kernel_size}, {"stride", stride}, {"dilation", dilation}}) {
      if (value >= 1 && value <= INT32_MAX) continue;
      return rule.Fail(InvalidArgument(name, " must be in [1, 2^31), got ", value));
    }
    rule.Input(packed ? cells.Called("cells with row_splits") : cells,
               CloudDims(packed, {"N", "D"}));
    rule.Input(query_cells, CloudDims(packed, {"M", "D"}));
    if (packed) rule.Input(row_splits, {"B+1"});
    if (packed) rule.Input(query_row_splits, {"B+1"});
    int64_t slots = 1;
    for (int64_t axis = 0; kernel_size > 1 && axis < rule["D"]; ++axis) {
      if ((slots *= kernel_size) <= INT32_MAX) continue;
      return rule.Fail(InvalidArgument("kernel_size must give fewer than 2^31 slots, got ",
                                       kernel_size, "^", rule["D"]));
    }
    if (rule["D"] != kUnknown) rule.Set("slots", slots);
    rule.Output(neighbors, CloudDims(packed, {"M", "slots"}));
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    Clouds<T> clouds, queries;
    FLEXOPS_RETURN_IF_ERROR(ReadClouds(call, packed, cells, row_splits, "N", clouds));
    FLEXOPS_RETURN_IF_ERROR(ReadClouds(call, packed, query_cells, query_row_splits, "M", queries));
    if (const int64_t rows = std::max(clouds.total(), queries.total()); rows > INT32_MAX) {
      return InvalidArgument("a batch must have fewer than 2^31 cells, got ", rows);
    }
    return VoxelNeighbors<Device, T>()(device, {.cells = clouds,
                                                .queries = queries,
                                                .dims = call["D"],
                                                .kernel_size = kernel_size,
                                                .stride = stride,
                                                .dilation = dilation,
                                                .slots = call["slots"],
                                                .transpose = transpose,
                                                .skip_padding = skip_padding,
                                                .neighbors = call.Out<int32_t>(neighbors)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>VoxelNeighbors", VoxelNeighborsOp);

}  // namespace
}  // namespace flexops
