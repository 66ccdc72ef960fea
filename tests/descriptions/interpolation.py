"""Interpolation, and the weighted sums that it is made of."""

from functools import partial

import tensorflow as tf

from tests.descriptions._examples import (
    AT_POINTS,
    AT_QUERIES,
    INVERSE_BY_SLOT,
    LARGEST,
    NEIGHBORS,
    NO_ROOM_FOR_OUTPUT,
    POINT,
    B,
    K,
    M,
    floats,
    two_sets,
    with_ragged_clouds,
)
from tests.descriptions._recipes import drawn_inverse
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import FEATURE_TYPES, POSITION_TYPES
from tests.inputs import normal


def _draw_weighted(draw, transpose):
    batch, (n, m, k, channels) = draw.batch(), draw.sizes(4)
    draw.afford(*batch, m * (k + 4) + 4 * n, channels)
    shape = (*batch, m if transpose else n, channels)
    return n, {
        "features": draw.values(shape, draw.pick(*FEATURE_TYPES)),
        "neighbors": draw.indices((*batch, m, k), n),
    }


def _draw_weighted_sum(draw, transpose=False):
    n, inputs = _draw_weighted(draw, transpose)
    inputs["weights"] = draw.values(inputs["neighbors"].shape, draw.pick(*POSITION_TYPES))
    if transpose:
        inputs |= drawn_inverse(draw, inputs["neighbors"], n, by_slot=True)
    return inputs, {}


def _draw_neighbor_dots(draw):
    _, inputs = _draw_weighted(draw, transpose=False)
    features = inputs["features"]
    shape = (*inputs["neighbors"].shape[:-1], features.shape[-1])
    inputs["rows"] = draw.values(shape, features.dtype.type)
    return inputs, {"W": draw.pick("float32", "float64")}


def _inputs(rng, n, dtype, batch=(), splits=()):
    inputs = two_sets(rng, n, dtype, ["positions", "query_positions"], splits, batch)
    return inputs | {"features": normal(rng, (*batch, n, 2), dtype)}


_WEIGHTED = {"neighbors": NEIGHBORS, "weights": floats(B, M, K)}

DESCRIPTIONS = [
    Function(
        "knn_interpolate",
        cases={
            "knn_interpolate": Case(partial(_inputs, batch=(2,)), native=True),
            "knn_interpolate-ragged-clouds": Case(
                with_ragged_clouds(_inputs, "features positions query_positions")
            ),
            "knn_interpolate-packed": Case(
                partial(_inputs, splits=["row_splits", "query_row_splits"])
            ),
        },
        absurd={
            "k": (
                {"features": POINT, "positions": POINT, "query_positions": POINT, "k": LARGEST},
                NO_ROOM_FOR_OUTPUT,
            )
        },
    ),
    RawOp(
        "Flexops>WeightedSum",
        inputs="features:T neighbors:int32 weights:W",
        outputs="output:T",
        attributes="T W",
        draw=_draw_weighted_sum,
        examples={
            "": Example({"features": AT_POINTS} | _WEIGHTED, free_axes="features:1 features:2")
        },
    ),
    RawOp(
        "Flexops>WeightedSumTranspose",
        inputs="features:T neighbors:int32 weights:W inverse:int32 inverse_splits:int64",
        outputs="output:T",
        attributes="T W",
        draw=partial(_draw_weighted_sum, transpose=True),
        examples={
            "": Example(
                {"features": AT_QUERIES} | _WEIGHTED | INVERSE_BY_SLOT,
                free_axes="features:2 inverse:0 inverse_splits:1",
                index_ends={"inverse": M * K},
                unchecked="neighbors",
            )
        },
    ),
    RawOp(
        "Flexops>NeighborDots",
        inputs="features:T neighbors:int32 rows:T",
        outputs="dots:W",
        attributes="T W",
        draw=_draw_neighbor_dots,
        examples={
            "": Example(
                {"features": AT_POINTS, "neighbors": NEIGHBORS, "rows": AT_QUERIES},
                {"W": tf.float32},
                free_axes="features:1 neighbors:2",
            )
        },
    ),
]
