"""Pooling over neighbours and over whole clouds."""

from functools import partial

import numpy as np

from tests.descriptions._examples import (
    AT_POINTS,
    AT_QUERIES,
    CIN,
    DENSE_LISTS,
    INVERSE,
    LARGEST,
    NO_ROOM_FOR_OUTPUT,
    POINT,
    RAGGED_LISTS,
    B,
    M,
    ragged_lists,
    three_clouds,
    with_ragged_clouds,
)
from tests.descriptions._recipes import drawn_inverse, drawn_lists
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import FEATURE_TYPES
from tests.inputs import normal, random_lists


def _draw_flex_pool_winners(draw):
    ragged, batch, (n, m, channels) = draw.chance(0.4), draw.batch(), draw.sizes(3)
    inputs = drawn_lists(draw, batch, m, n, ragged)
    draw.afford(*batch, m, channels + 1, 4)
    draw.afford(*inputs["neighbors"].shape, channels)
    inputs["features"] = draw.values((*batch, n, channels), draw.pick(*FEATURE_TYPES))
    return inputs, {"ragged": ragged}


def _draw_flex_pool(draw):
    inputs, attributes = _draw_flex_pool_winners(draw)
    return inputs, attributes | {"reduction": draw.pick("max", "mean", "sum")}


def _draw_flex_pool_max_grad(draw):
    batch, (n, m, k, channels) = draw.batch(), draw.sizes(4)
    draw.afford(*batch, m * k + 4 * n, channels)
    inputs = {
        "output_grad": draw.values((*batch, m, channels), draw.pick(*FEATURE_TYPES)),
        "winners": draw.indices((*batch, m, channels), n),
    }
    return inputs | drawn_inverse(draw, draw.indices((*batch, m, k), n), n), {}


def _lists(rng, n, dtype, batch=()):
    inputs = {
        "features": normal(rng, (*batch, n, 3), dtype),
        "neighbors": random_lists(rng, (*batch, n - 2, 4), n),
    }
    inputs["neighbors"][..., 0] = 0
    return inputs


def _ragged(rng, n, dtype):
    return {"features": normal(rng, (n, 3), dtype), "neighbors": ragged_lists(rng, n - 2, n)}


def _clouds(rng, n, dtype, batch=(), masked=False, packed=False):
    inputs = {"features": normal(rng, (*batch, n, 3), dtype)}
    if masked:
        inputs["mask"] = rng.random((*batch, n)) < 0.7
    if packed:
        inputs["row_splits"] = three_clouds(n)
    return inputs


def _examples(refusals):
    return {
        "": Example(
            {"features": AT_POINTS} | DENSE_LISTS,
            free_axes="features:1 features:2 neighbors:1 neighbors:2",
            refusals=[({"ragged": True}, "neighbors must have shape"), *refusals],
        ),
        "ragged": Example(
            {"features": AT_POINTS} | RAGGED_LISTS,
            {"ragged": True},
            free_axes="features:1 features:2 neighbors:0 neighbor_splits:1",
        ),
    }


_batch = partial(_lists, batch=(2,))
_packed = partial(_clouds, masked=True, packed=True)

DESCRIPTIONS = [
    Function(
        "flex_pool",
        cases={
            "flex_pool-max": Case(_batch, {"reduction": "max"}, native=True),
            "flex_pool-mean": Case(_batch, {"reduction": "mean"}),
            "flex_pool-sum": Case(_batch, {"reduction": "sum"}),
            "flex_pool-one-cloud": Case(_lists, {"reduction": "max"}),
            "flex_pool-max-ragged": Case(_ragged, {"reduction": "max"}, typical=True),
            "flex_pool-mean-ragged": Case(_ragged, {"reduction": "mean"}),
            "flex_pool-sum-ragged-clouds": Case(
                with_ragged_clouds(_ragged, "features"), {"reduction": "sum"}
            ),
        },
        absurd={
            "lists of width 0": (
                {"features": POINT, "neighbors": np.zeros((LARGEST, 0), np.int32)},
                NO_ROOM_FOR_OUTPUT,
            )
        },
    ),
    Function(
        "global_pool",
        cases={
            "global_pool-max-packed": Case(_packed, {"reduction": "max"}),
            "global_pool-mean-packed": Case(_packed, {"reduction": "mean"}, typical=True),
            "global_pool-sum-packed": Case(_packed, {"reduction": "sum"}),
            "global_pool-ragged-clouds": Case(
                with_ragged_clouds(partial(_clouds, masked=True), "features mask")
            ),
            "global_pool-one-cloud": Case(_clouds, {"reduction": "mean"}),
            "global_pool-batch": Case(
                partial(_clouds, batch=(2,), masked=True), {"reduction": "max"}
            ),
        },
    ),
    RawOp(
        "Flexops>FlexPool",
        inputs="features:T neighbors:int32 neighbor_splits:int64",
        outputs="output:T counts:int32",
        attributes="reduction=max ragged=False T",
        draw=_draw_flex_pool,
        examples=_examples(refusals=[({"reduction": "min"}, "'reduction'")]),
    ),
    RawOp(
        "Flexops>FlexPoolWinners",
        inputs="features:T neighbors:int32 neighbor_splits:int64",
        outputs="winners:int32",
        attributes="ragged=False T",
        draw=_draw_flex_pool_winners,
        examples=_examples(refusals=[]),
    ),
    RawOp(
        "Flexops>FlexPoolMaxGrad",
        inputs="output_grad:T winners:int32 inverse:int32 inverse_splits:int64",
        outputs="features_grad:T",
        attributes="T",
        draw=_draw_flex_pool_max_grad,
        examples={
            "": Example(
                {"output_grad": AT_QUERIES, "winners": np.zeros((B, M, CIN), np.int32)} | INVERSE,
                free_axes="inverse:0 inverse_splits:1",
            )
        },
    ),
]
