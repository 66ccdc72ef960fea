#include <chrono>

#include "cc/kernels/knn/knn.h"
#include "cc/kernels/permute/permute.h"
#include "cc/ops/adapter.h"
#include "cc/ops/cloud_inputs.h"
#include "cc/ops/list_inputs.h"

namespace flexops {
namespace {

struct KnnOp {
  enum { kPoints, kQueries, kRadius, kRowSplits, kQueryRowSplits };

  template <typename Source>
  absl::Status ReadAttributes(Source* source) {
    std::string name;
    TF_RETURN_IF_ERROR(source->GetAttr("method", &name));
    method = name == "tree"    ? KnnMethod::kTree
             : name == "brute" ? KnnMethod::kBrute
                               : KnnMethod::kAuto;
    TF_RETURN_IF_ERROR(source->GetAttr("k", &k));
    TF_RETURN_IF_ERROR(source->GetAttr("packed", &packed));
    return source->GetAttr("self_query", &self_query);
  }

  void Shapes(ShapeRule& rule) const {
    if (k < 1 || k > INT32_MAX) rule.Fail(InvalidArgument("k must be in [1, 2^31), got ", k));
    rule.Set("k", k);
    rule.Input(kPoints, packed ? "points with row_splits" : "points",
               CloudDims(packed, {"N", "D"}));
    if (!self_query) rule.Input(kQueries, "queries", CloudDims(packed, {"M", "D"}));
    rule.Input(kRadius, "radius", {});
    if (packed) rule.Input(kRowSplits, "row_splits", {"B+1"});
    if (packed && !self_query) rule.Input(kQueryRowSplits, "query_row_splits", {"B+1"});
    rule.Output(CloudDims(packed, {self_query ? "N" : "M", "k"}));
    rule.Output(CloudDims(packed, {self_query ? "N" : "M", "k"}));
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    const T radius = *call.In<T>(kRadius);
    if (!(radius >= 0)) return InvalidArgument("radius must be 0 or more, got ", radius);
    Clouds<T> points, queries;
    FLEXOPS_RETURN_IF_ERROR(
        ReadClouds(call, packed, kPoints, kRowSplits, "row_splits", "N", points));
    queries = points;
    if (!self_query) {
      FLEXOPS_RETURN_IF_ERROR(
          ReadClouds(call, packed, kQueries, kQueryRowSplits, "query_row_splits", "M", queries));
    }
    return Knn<Device, T>()(device, {points, queries, self_query, call["D"], k, radius, method,
                                     call.Out<int32_t>(0), call.Out<T>(1)});
  }

  int64_t k;
  KnnMethod method;
  bool packed, self_query;
};

// With `self_query`, `queries` and its splits are not read; without `packed`, no splits are.
REGISTER_OP("Flexops>Knn")
    .Input("points: T")
    .Input("queries: T")
    .Input("radius: T")
    .Input("row_splits: int64")
    .Input("query_row_splits: int64")
    .Output("indices: int32")
    .Output("distances: T")
    .Attr("k: int >= 1")
    .Attr("self_query: bool = false")
    .Attr("packed: bool = false")
    .Attr("method: {'auto', 'tree', 'brute'} = 'auto'")
    .Attr("T: {float, double}")
    .SetShapeFn(ShapeFunction<KnnOp>);
FLEXOPS_REGISTER_POSITION_KERNELS(Name("Flexops>Knn")
                                      .HostMemory("radius")
                                      .HostMemory("row_splits")
                                      .HostMemory("query_row_splits"),
                                  KnnOp);

struct KnnGradOp : NoAttributes {
  enum { kPoints, kQueries, kNeighbors, kInverse, kInverseSplits, kDistances, kDistancesGrad };

  void Shapes(ShapeRule& rule) const {
    rule.Input(kPoints, "points", {"B?", "N", "D"});
    rule.Input(kQueries, "queries", {"B?", "M", "D"});
    DenseListShapes(rule, kNeighbors);
    InverseListShapes(rule, kInverse);
    rule.Input(kDistances, "distances", {"B?", "M", "K"});
    rule.Input(kDistancesGrad, "distances_grad", {"B?", "M", "K"});
    rule.SetProduct("slots", {"M", "K"});
    LimitSlots(rule);
    rule.Output({"B?", "N", "D"});
    rule.Output({"B?", "M", "D"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    Lists slots = InverseLists(call, kInverse);
    slots.sources = call["slots"];
    return KnnGrad<Device, T>()(
        device,
        {call.In<T>(kPoints), call.In<T>(kQueries), call["D"], DenseLists(call, kNeighbors), slots,
         call.In<T>(kDistances), call.In<T>(kDistancesGrad), call.Out<T>(0), call.Out<T>(1)});
  }
};

// `inverse` is InvertNeighbors of `neighbors`, by slot.
REGISTER_OP("Flexops>KnnGrad")
    .Input("points: T")
    .Input("queries: T")
    .Input("neighbors: int32")
    .Input("inverse: int32")
    .Input("inverse_splits: int64")
    .Input("distances: T")
    .Input("distances_grad: T")
    .Output("points_grad: T")
    .Output("queries_grad: T")
    .Attr("T: {float, double}")
    .SetShapeFn(ShapeFunction<KnnGradOp>);
FLEXOPS_REGISTER_POSITION_KERNELS(Name("Flexops>KnnGrad"), KnnGradOp);

struct KnnBruteforceOp {
  template <typename Source>
  absl::Status ReadAttributes(Source* source) {
    TF_RETURN_IF_ERROR(source->GetAttr("return_timings", &timed));
    return source->GetAttr("K", &k);
  }

  void Shapes(ShapeRule& rule) const {
    if (k < 1 || k > INT32_MAX) rule.Fail(InvalidArgument("K must be in [1, 2^31), got ", k));
    rule.Set("K", k);
    rule.Input(0, "position", {"B", "D", "N"});
    rule.Output({"B", "N", "K"});
    rule.Output({"B", "N", "K"});
    rule.OutputSizes(std::vector<int64_t>{1});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    T& milliseconds = *call.Out<T>(2);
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
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    const int64_t batch = call["B"], dims = call["D"], size = call["N"];
    if (batch == 0 || size == 0) return {};
    void* const points = device.template Allocate<T>(batch * size, dims);
    FLEXOPS_RETURN_IF_ERROR(Permute<Device, Bits>()(
        device,
        {{{1, batch, dims, size}, {0, 1, 3, 2}}, call.In<Bits>(0), static_cast<Bits*>(points)}));
    const Clouds<T> clouds = {static_cast<T*>(points), batch, size, nullptr};
    return Knn<Device, T>()(device, {clouds, clouds, true, dims, k, kInfinity<T>, KnnMethod::kAuto,
                                     call.Out<int32_t>(0), call.Out<T>(1)});
  }

  int64_t k;
  bool timed;
};

// Flex-Convolution's op, under its own name and with channels first. It searches as Knn does.
REGISTER_OP("KnnBruteforce")
    .Input("position: T")
    .Output("indices: int32")
    .Output("distances: T")
    .Output("timings: T")
    .Attr("K: int >= 1")
    .Attr("return_timings: bool = false")
    .Attr("T: {float, double}")
    .SetShapeFn(ShapeFunction<KnnBruteforceOp>);
FLEXOPS_REGISTER_POSITION_KERNELS(Name("KnnBruteforce").HostMemory("timings"), KnnBruteforceOp);

}  // namespace
}  // namespace flexops
