#include "cc/kernels/radius/radius.h"
#include "cc/ops/cloud_inputs.h"
#include "cc/ops/registration.h"

namespace flexops {
namespace {

// With `self_query`, `queries` and its splits are not read; without `packed`, no splits are.
struct RadiusSearchOp : Declaration {
  using Declaration::Declaration;
  const InputArg points = Input("points: T");
  const InputArg queries = Input("queries: T");
  const InputArg radius = Input("radius: T");
  const InputArg row_splits = HostInput("row_splits: int64");
  const InputArg query_row_splits = HostInput("query_row_splits: int64");
  const OutputArg indices = LateOutput("indices: int32");
  const OutputArg distances = LateOutput("distances: T");
  const OutputArg neighbor_splits = Output("neighbor_splits: int64");
  const bool self_query = Attr<bool>("self_query: bool = false");
  const bool packed = Attr<bool>("packed: bool = false");
  const PositionTypes types{*this};

  const char* Rows() const { return self_query ? "N" : "M"; }

  void Shapes(ShapeRule& rule) const {
    rule.Input(points, {"N", "D"});
    if (!self_query) rule.Input(queries, {"M", "D"});
    if (rule.Rank(radius) > 0) rule.Input(radius, {Rows()});
    if (packed) rule.Input(row_splits, {"B+1"});
    if (packed && !self_query) rule.Input(query_row_splits, {"B+1"});
    rule.Output(neighbor_splits, {self_query ? "N+1" : "M+1"});
  }

  template <typename T, typename Device>
  Status Run(const Device& device, const Call& call) const {
    Clouds<T> clouds;
    FLEXOPS_RETURN_IF_ERROR(ReadClouds(call, packed, points, row_splits, "N", clouds));
    Clouds<T> query_clouds = clouds;
    if (!self_query) {
      FLEXOPS_RETURN_IF_ERROR(
          ReadClouds(call, packed, queries, query_row_splits, "M", query_clouds));
    }
    const auto allocate = [&](int64_t edges) {
      call.late->Allocate(edges, "or more neighbours");
      return Edges<T>{call.Out<int32_t>(indices), call.Out<T>(distances)};
    };
    return RadiusSearch<Device, T>()(
        device, {.points = clouds,
                 .queries = query_clouds,
                 .self_query = self_query,
                 .dims = call["D"],
                 .radii = call.In<T>(radius),
                 .radius_per_query = call.rule.Rank(radius) > 0,
                 .splits = call.Out<int64_t>(neighbor_splits),
                 .allocate = allocate,
                 .max_edges = call.late->MostThatFit(call["N"] * call[Rows()])});
  }
};
FLEXOPS_REGISTER_OP("Flexops>RadiusSearch", RadiusSearchOp);

}  // namespace
}  // namespace flexops
