"""Choosing some of a cloud's points."""

from functools import partial

import numpy as np

from tests.descriptions._examples import (
    LARGEST,
    NO_ROOM_FOR_OUTPUT,
    POINT,
    POINTS,
    ROW_SPLITS,
    B,
    K,
    N,
    two_sets,
)
from tests.descriptions._recipes import UNREAD
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import POSITION_TYPES


def _draw_sampler(draw, name, row, dtype):
    packed = draw.chance(0.5)
    batch, (n, clouds, count) = () if packed else draw.batch(), draw.sizes(3)
    if draw.scale == "large" and draw.chance(0.1):  # where samples are taken in sweeps
        n, clouds, count = draw.chosen(2**18 + n), 1, 2000 + count
    draw.afford(*batch, clouds if packed else 1, count, 8)
    if row and row[0] > 3:  # where a tree prunes little
        draw.afford(*batch, n, min(n, count), *row)
    counts = np.array(count)
    if packed and draw.chance(0.5):
        choices = [count, min(count, 1), 0]
        counts = draw.array((clouds,), np.int64, lambda: draw.rng.choice(choices, clouds))
    inputs = {
        name: draw.values((*batch, n, *row), dtype),
        "num_samples": counts,
        "row_splits": draw.row_splits(clouds, n) if packed else UNREAD,
    }
    return inputs, {"packed": packed}


def _draw_farthest_point_sample(draw):
    return _draw_sampler(draw, "points", [draw.dims()], draw.pick(*POSITION_TYPES))


def _draw_highest_scores(draw):
    return _draw_sampler(draw, "scores", [], np.float64)


_batch = partial(two_sets, names=["points"], batch=(2,))
_packed = partial(two_sets, names=["points"], splits=["row_splits"])
_SAMPLES = {"num_samples": np.array(K), "row_splits": None}
_TOO_MANY = {"points": POINT, "num_samples": LARGEST}

DESCRIPTIONS = [
    Function(
        "farthest_point_sample",
        cases={
            "farthest_point_sample": Case(_batch, {"num_samples": 5}),
            "farthest_point_sample-packed": Case(_packed, {"num_samples": [1, 0, 5]}),
            # In a large cloud, these are enough for threads to share.
            "farthest_point_sample-many": Case(
                partial(two_sets, names=["points"]), {"num_samples": 3000}
            ),
        },
        differentiable=False,
        absurd={"samples": (_TOO_MANY, NO_ROOM_FOR_OUTPUT)},
    ),
    Function(
        "inverse_density_sample",
        cases={
            "inverse_density_sample": Case(_batch, {"num_samples": 5, "seed": [1, 2]}),
            "inverse_density_sample-packed": Case(_packed, {"num_samples": 5, "seed": [1, 2]}),
        },
        differentiable=False,
        absurd={
            "samples": (_TOO_MANY | {"seed": [0, 0]}, NO_ROOM_FOR_OUTPUT),
            "k": (
                {"points": POINT, "num_samples": 1, "seed": [0, 0], "k": LARGEST},
                NO_ROOM_FOR_OUTPUT,
            ),
        },
    ),
    RawOp(
        "Flexops>FarthestPointSample",
        inputs="points:T num_samples:int64 row_splits:int64",
        outputs="indices:int32",
        attributes="packed=False T",
        host_memory="num_samples row_splits",
        size_inputs="num_samples",
        draw=_draw_farthest_point_sample,
        examples={
            "": Example({"points": POINTS} | _SAMPLES, free_axes="points:0 points:1 points:2"),
            "packed": Example(
                {"points": POINTS[0], "num_samples": np.int64([3, 1]), "row_splits": ROW_SPLITS},
                {"packed": True},
                free_axes="points:1",
                may_be_scalar="num_samples",
            ),
        },
    ),
    RawOp(
        "Flexops>HighestScores",
        inputs="scores:float64 num_samples:int64 row_splits:int64",
        outputs="indices:int32",
        attributes="packed=False",
        host_memory="num_samples row_splits",
        size_inputs="num_samples",
        draw=_draw_highest_scores,
        examples={
            "": Example(
                {"scores": np.random.default_rng(0).random((B, N))} | _SAMPLES,
                free_axes="scores:0 scores:1",
            )
        },
    ),
]
