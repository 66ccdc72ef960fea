"""The search for the k nearest points."""

from functools import partial

import numpy as np

from tests.descriptions._examples import (
    INVERSE_BY_SLOT,
    LARGEST,
    NEIGHBORS,
    NO_ROOM_FOR_OUTPUT,
    ONE_CLOUD_OF_LISTS,
    POINT,
    POINTS,
    QUERIES,
    QUERY_ROW_SPLITS,
    ROW_SPLITS,
    UNADDRESSABLE,
    B,
    K,
    M,
    N,
    floats,
    two_sets,
    with_ragged_clouds,
)
from tests.descriptions._recipes import UNREAD, drawn_inverse, drawn_lists, drawn_magnitude
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import POSITION_TYPES, inverse_of


def _draw_knn(draw):
    dtype, dims = draw.pick(*POSITION_TYPES), draw.dims()
    packed, self_query = draw.chance(0.4), draw.chance(0.5)
    batch, n, k = () if packed else draw.batch(), draw.size(), draw.size(least=1)
    m, clouds = n if self_query else draw.size(), draw.size()
    method = draw.pick("auto", "tree", "brute")
    draw.afford(*batch, m, k, 8)
    draw.afford(*batch, m, dims, min(n, 16) if method == "tree" and dims <= 3 else n)
    inputs = {
        "points": draw.values((*batch, n, dims), dtype),
        "queries": draw.values((0,) if self_query else (*batch, m, dims), dtype),
        "radius": np.array(
            draw.pick(np.inf, np.inf, 0, 1e-40, drawn_magnitude(draw, dtype)), dtype
        ),
        "row_splits": draw.row_splits(clouds, n) if packed else UNREAD,
        "query_row_splits": draw.row_splits(clouds, m) if packed and not self_query else UNREAD,
    }
    return inputs, {"k": k, "self_query": self_query, "packed": packed, "method": method}


def _draw_knn_grad(draw):
    dtype = draw.pick(*POSITION_TYPES)
    batch, dims, (n, m, k) = draw.batch(), draw.dims(), draw.sizes(3)
    draw.afford(*batch, m, k, dims)
    inputs = {
        "points": draw.values((*batch, n, dims), dtype),
        "queries": draw.values((*batch, m, dims), dtype),
        "neighbors": draw.indices((*batch, m, k), n),
        "distances": draw.values((*batch, m, k), dtype),
        "distances_grad": draw.values((*batch, m, k), dtype),
    }
    return inputs | drawn_inverse(draw, inputs["neighbors"], n, by_slot=True), {}


def _draw_ragged_knn_grad(draw):
    dtype, dims, (n, m) = draw.pick(*POSITION_TYPES), draw.dims(), draw.sizes(2)
    inputs = drawn_lists(draw, (), m, n, ragged=True)
    neighbors, splits = inputs.values()
    draw.afford(*neighbors.shape, dims)
    shapes = {"points": (n, dims), "queries": (m, dims)}
    shapes |= dict.fromkeys(["distances", "distances_grad"], neighbors.shape)
    inputs |= {name: draw.values(shape, dtype) for name, shape in shapes.items()}
    return inputs | drawn_inverse(draw, neighbors, n, by_slot=True, ragged_splits=splits), {}


_points = partial(two_sets, names=["points"])
_with_queries = partial(two_sets, names=["points", "queries"])
_SEARCH = {"points": POINTS, "queries": QUERIES, "radius": np.array(9, np.float32)}
_PACKED = {
    "points": POINTS[0],
    "queries": QUERIES[0],
    "row_splits": ROW_SPLITS,
    "query_row_splits": QUERY_ROW_SPLITS,
}

_SLOTS, _SLOT_SPLITS = inverse_of(NEIGHBORS[0], N, by_slot=True)

DESCRIPTIONS = [
    Function(
        "knn",
        cases={
            "knn": Case(_points, {"k": 4}),
            "knn-radius": Case(_points, {"k": 4, "radius": 1.5}, native=True),
            "knn-9d": Case(partial(_points, dims=9), {"k": 4}, large=5000),
            "knn-batch-queries": Case(partial(_with_queries, batch=(2,)), {"k": 4}),
            "knn-packed": Case(partial(_points, splits=["row_splits"]), {"k": 4}),
            "knn-packed-queries": Case(
                partial(_with_queries, splits=["row_splits", "query_row_splits"]), {"k": 4}
            ),
            "knn-ragged-clouds": Case(
                with_ragged_clouds(_with_queries, "points queries"), {"k": 4}
            ),
        },
        output=lambda found: found.distances,
        non_finite_output=True,
        absurd={
            "k": ({"points": POINT, "k": LARGEST}, NO_ROOM_FOR_OUTPUT),
            "two outputs": (
                {"points": POINT, "k": 11 * 10**8},
                "beside the call's other 4400000000,",
            ),
            "many points": ({"points": np.zeros((2**17, 3)), "k": LARGEST}, UNADDRESSABLE),
        },
    ),
    RawOp(
        "Flexops>Knn",
        inputs="points:T queries:T radius:T row_splits:int64 query_row_splits:int64",
        outputs="indices:int32 distances:T",
        attributes="k self_query=False packed=False method=auto T",
        host_memory="radius row_splits query_row_splits",
        draw=_draw_knn,
        examples={
            "": Example(
                _SEARCH | {"row_splits": None, "query_row_splits": None},
                {"k": K},
                free_axes="points:1 queries:1",
                refusals=[
                    ({"k": 0}, "'k'"),
                    ({"k": 2**31}, "k must be in"),
                    ({"method": "fast"}, "'method'"),
                    ({"radius": -1.0}, "radius must be 0 or more"),
                    ({"packed": True}, "points with row_splits must have shape"),
                ],
            ),
            "packed": Example(_SEARCH | _PACKED, {"k": K, "packed": True}),
        },
    ),
    RawOp(
        "Flexops>KnnGrad",
        inputs="points:T queries:T neighbors:int32 inverse:int32 inverse_splits:int64 "
        "distances:T distances_grad:T",
        outputs="points_grad:T queries_grad:T",
        attributes="T",
        draw=_draw_knn_grad,
        examples={
            "": Example(
                {
                    "points": POINTS,
                    "queries": QUERIES,
                    "neighbors": NEIGHBORS,
                    **INVERSE_BY_SLOT,
                    "distances": np.ones((B, M, K), np.float32),
                    "distances_grad": floats(B, M, K),
                },
                free_axes="inverse:0",
                index_ends={"inverse": M * K},
            ),
        },
    ),
    RawOp(
        "Flexops>RaggedKnnGrad",
        inputs="points:T queries:T neighbors:int32 neighbor_splits:int64 inverse:int32 "
        "inverse_splits:int64 distances:T distances_grad:T",
        outputs="points_grad:T queries_grad:T",
        attributes="T",
        draw=_draw_ragged_knn_grad,
        examples={
            "": Example(
                {
                    "points": POINTS[0],
                    "queries": QUERIES[0],
                    **ONE_CLOUD_OF_LISTS,
                    "inverse": _SLOTS,
                    "inverse_splits": _SLOT_SPLITS,
                    "distances": np.ones(M * K, np.float32),
                    "distances_grad": floats(M * K),
                },
                index_ends={"inverse": M * K},
                refusals=[
                    (
                        {
                            "points": POINTS,
                            "queries": QUERIES,
                            "neighbor_splits": np.zeros((B, M + 1), np.int64),
                            "inverse_splits": INVERSE_BY_SLOT["inverse_splits"],
                        },
                        "points must have no batch axis",
                    )
                ],
            )
        },
    ),
]
