"""The search for every point within a radius."""

from functools import partial

import numpy as np
import tensorflow as tf

from tests.descriptions._examples import (
    CAP,
    POINTS,
    QUERIES,
    QUERY_ROW_SPLITS,
    ROW_SPLITS,
    M,
    two_sets,
)
from tests.descriptions._recipes import UNREAD, drawn_magnitude
from tests.descriptions._schema import Case, Example, Function, Ragged, RawOp
from tests.fuzz.draws import POSITION_TYPES

_XLA_REFUSAL = "XLA cannot compile Flexops>RadiusSearch: the shape of its result depends on data"
_NO_ROOM = rf"a result with \d+ or more neighbours needs \d+ bytes.* limited to {CAP} "


def _draw_radius_search(draw):
    dtype, packed, self_query = draw.pick(*POSITION_TYPES), draw.chance(0.4), draw.chance(0.5)
    dims, (n, m, clouds) = draw.dims(), draw.sizes(3)
    m = n if self_query else m
    radius = np.array(draw.pick(np.inf, 0, 1e-40, *[drawn_magnitude(draw, dtype)] * 4), dtype)
    if draw.chance(0.3):
        radius = draw.array((m,), dtype, lambda: draw.rng.choice([radius, radius / 2, 0], m))
    draw.afford(m, n, dims)
    inputs = {"points": draw.values((n, dims), dtype), "radius": radius}
    inputs["queries"] = draw.values((0,) if self_query else (m, dims), dtype)
    for name, total, read in ("row_splits", n, True), ("query_row_splits", m, not self_query):
        inputs[name] = draw.row_splits(clouds, total) if packed and read else UNREAD
    return inputs, {"self_query": self_query, "packed": packed}


def _call(function, *, radius, varying=False, **arguments):
    """Radii have no gradient, so they cannot be among a case's inputs."""
    if varying:
        radius = tf.linspace(radius / 2, radius, tf.shape(arguments["queries"])[0])
    return function(radius=radius, **arguments)


def _ragged(rng, n, dtype):
    return {"points": Ragged(*_points(rng, n, dtype, splits=["row_splits"]).values())}


_points = partial(two_sets, names=["points"])
_with_queries = partial(two_sets, names=["points", "queries"])
_case = partial(Case, options={"radius": 1.5}, large=1500)
_SEARCH = {"points": POINTS[0], "queries": QUERIES[0], "radius": np.full(M, 9, np.float32)}
_LINE = np.arange(10**6, dtype=np.float32)[:, np.newaxis]

DESCRIPTIONS = [
    Function(
        "radius_search",
        cases={
            "radius_search": _case(_points, native=True),
            "radius_search-5d": _case(partial(_points, dims=5), options={"radius": 3.0}),
            "radius_search-radii": _case(_with_queries, options={"radius": 2.0, "varying": True}),
            "radius_search-ragged": _case(_ragged, options={"radius": 2.0}),
            "radius_search-packed-queries": _case(
                partial(_with_queries, splits=["row_splits", "query_row_splits"])
            ),
        },
        call=_call,
        output=lambda found: found.distances,
        run_time_length=True,
        xla_refusal=_XLA_REFUSAL,
        absurd={
            "infinite": ({"points": _LINE, "radius": np.inf}, _NO_ROOM),
            "huge": ({"points": _LINE, "radius": 1e5}, _NO_ROOM),
            "equal points": ({"points": np.zeros((10**6, 3)), "radius": 0}, _NO_ROOM),
        },
    ),
    RawOp(
        "Flexops>RadiusSearch",
        inputs="points:T queries:T radius:T row_splits:int64 query_row_splits:int64",
        outputs="indices:int32 distances:T neighbor_splits:int64",
        attributes="self_query=False packed=False T",
        host_memory="row_splits query_row_splits",
        run_time_lengths="indices distances",
        xla_refusal=_XLA_REFUSAL,
        draw=_draw_radius_search,
        examples={
            "": Example(
                _SEARCH | {"row_splits": None, "query_row_splits": None},
                free_axes="points:0",
                may_be_scalar="radius",
                refusals=[({"self_query": True}, r"radius must have shape \[N\]")],
            ),
            "packed": Example(
                _SEARCH | {"row_splits": ROW_SPLITS, "query_row_splits": QUERY_ROW_SPLITS},
                {"packed": True},
                may_be_scalar="radius",
            ),
        },
    ),
]
