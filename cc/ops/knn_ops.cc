#include <chrono>

#include "cc/kernels/knn/knn.h"
#include "cc/kernels/permute/permute.h"
#include "cc/ops/cloud_inputs.h"
#include "cc/ops/list_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

// With `self_query`, `queries` and its splits are not read; without `packed`, no splits are.
struct KnnOp : Declaration {
  using Declaration::Declaration;
  const InputArg points = Input("points: T");
  const InputArg queries = Input("queries: T");
  const InputArg radius = HostInput("radius: T");
  const InputArg row_splits = HostInput("row_splits: int64");
  const InputArg query_row_splits = HostInput("query_row_splits: int64");
  const OutputArg indices = Output("indices: int32");
  const OutputArg distances = Output("distances: T");
  const int64_t k = Attr<int64_t>("k: int >= 1");
  const bool self_query = Attr<bool>("self_query: bool = false");
  const bool packed = Attr<bool>("packed: bool = false");
  const KnnMethod method = Choice<KnnMethod>("method: {'auto', 'tree', 'brute'} = 'auto'");
  const PositionTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    if (k < 1 || k > INT32_MAX) rule.Fail(InvalidArgument("k must be in [1, 2^31), got ", k));
    rule.Set("k", k);
    rule.Input(packed ? points.Called("points with row_splits") : points,
               CloudDims(packed, {"N", "D"}));
    if (!self_query) rule.Input(queries, CloudDims(packed, {"M", "D"}));
    rule.Input(radius, {});
    if (packed) rule.Input(row_splits, {"B+1"});
    if (packed && !self_query) rule.Input(query_row_splits, {"B+1"});
    const Dims found = CloudDims(packed, {self_query ? "N" : "M", "k"});
    rule.Output(indices, found);
    rule.Output(distances, found);
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const T reach = *call.In<T>(radius);
    if (!(reach >= 0)) return InvalidArgument("radius must be 0 or more, got ", reach);
    Clouds<T> clouds;
    FLEXOPS_RETURN_IF_ERROR(ReadClouds(call, packed, points, row_splits, "N", clouds));
    Clouds<T> query_clouds = clouds;
    if (!self_query) {
      FLEXOPS_RETURN_IF_ERROR(
          ReadClouds(call, packed, queries, query_row_splits, "M", query_clouds));
    }
    return Knn<Device, T>()(device, {.points = clouds,
                                     .queries = query_clouds,
                                     .self_query = self_query,
                                     .dims = call["D"],
                                     .k = k,
                                     .radius = reach,
                                     .method = method,
                                     .indices = call.Out<int32_t>(indices),
                                     .distances = call.Out<T>(distances)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>Knn", KnnOp);

// `inverse` is InvertNeighbors of `neighbors`, by slot.
template <bool kRagged>
struct KnnGradOp : Declaration {
  using Declaration::Declaration;
  const InputArg points = Input("points: T");
  const InputArg queries = Input("queries: T");
  const InputArg neighbors = Input("neighbors: int32");
  const InputArg neighbor_splits = InputIf(kRagged, "neighbor_splits: int64");
  const InputArg inverse = Input("inverse: int32");
  const InputArg inverse_splits = Input("inverse_splits: int64");
  const InputArg distances = Input("distances: T");
  const InputArg distances_grad = Input("distances_grad: T");
  const OutputArg points_grad = Output("points_grad: T");
  const OutputArg queries_grad = Output("queries_grad: T");
  const PositionTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    rule.Input(points, {"B?", "N", "D"});
    rule.Input(queries, {"B?", "M", "D"});
    ListShapes(rule, neighbors, neighbor_splits, kRagged);
    InverseListShapes(rule, inverse, inverse_splits);
    const Dims edges = kRagged ? Dims{"E"} : Dims{"B?", "M", "K"};
    rule.Input(distances, edges);
    rule.Input(distances_grad, edges);
    kRagged ? RaggedSlots(rule, points) : rule.SetProduct("slots", {"M", "K"});
    LimitSlots(rule);
    rule.Output(points_grad, {"B?", "N", "D"});
    rule.Output(queries_grad, {"B?", "M", "D"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    return KnnGrad<Device, T>()(device,
                                {.points = call.In<T>(points),
                                 .queries = call.In<T>(queries),
                                 .dims = call["D"],
                                 .neighbors = AnyLists(call, neighbors, neighbor_splits, kRagged),
                                 .slots = InverseLists(call, inverse, inverse_splits, "slots"),
                                 .distances = call.In<T>(distances),
                                 .distances_grad = call.In<T>(distances_grad),
                                 .points_grad = call.Out<T>(points_grad),
                                 .queries_grad = call.Out<T>(queries_grad)});
  }
};
FLEXOPS_REGISTER_OP("Flexops>KnnGrad", KnnGradOp<false>);
FLEXOPS_REGISTER_OP("Flexops>RaggedKnnGrad", KnnGradOp<true>);

// Flex-Convolution's op, under its own name and with channels first. It searches as Knn does.
struct KnnBruteforceOp : Declaration {
  using Declaration::Declaration;
  const InputArg position = Input("position: T");
  const OutputArg indices = Output("indices: int32");
  const OutputArg distances = Output("distances: T");
  const OutputArg timings = HostOutput("timings: T");
  const int64_t k = Attr<int64_t>("K: int >= 1");
  const bool timed = Attr<bool>("return_timings: bool = false");
  const PositionTypes types{*this};

  void Shapes(ShapeRule& rule) const {
    if (k < 1 || k > INT32_MAX) rule.Fail(InvalidArgument("K must be in [1, 2^31), got ", k));
    rule.Set("K", k);
    rule.Input(position, {"B", "D", "N"});
    rule.Output(indices, {"B", "N", "K"});
    rule.Output(distances, {"B", "N", "K"});
    rule.OutputSizes(timings, std::vector<int64_t>{1});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    T& milliseconds = *call.Out<T>(timings);
    milliseconds = 0;
    if (!timed) return Search<T>(device, call);
    FLEXOPS_RETURN_IF_ERROR(call.wait_for_device());
    const auto start = std::chrono::steady_clock::now();
    FLEXOPS_RETURN_IF_ERROR(Search<T>(device, call));
    FLEXOPS_RETURN_IF_ERROR(call.wait_for_device());
    const std::chrono::duration<T, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    milliseconds = elapsed.count();
    return {};
  }

  template <typename T, typename Device>
  Status Search(const Device& device, const Call& call) const {
    using Bits = SameWidth<T>;
    const int64_t batch = call["B"], dims = call["D"], size = call["N"];
    if (batch == 0 || size == 0) return {};
    void* const points = device.template Allocate<T>(batch * size, dims);
    FLEXOPS_RETURN_IF_ERROR(Permute<Device, Bits>()(
        device, {.permutation = {.sizes = {1, batch, dims, size}, .order = {0, 1, 3, 2}},
                 .input = call.In<Bits>(position),
                 .output = static_cast<Bits*>(points)}));
    const Clouds<T> clouds = {
        .coordinates = static_cast<T*>(points), .count = batch, .size = size, .splits = nullptr};
    return Knn<Device, T>()(device, {.points = clouds,
                                     .queries = clouds,
                                     .self_query = true,
                                     .dims = dims,
                                     .k = k,
                                     .radius = kInfinity<T>,
                                     .method = KnnMethod::kAuto,
                                     .indices = call.Out<int32_t>(indices),
                                     .distances = call.Out<T>(distances)});
  }
};
FLEXOPS_REGISTER_OP("KnnBruteforce", KnnBruteforceOp);

}  // namespace
}  // namespace flexops
