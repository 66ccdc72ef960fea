"""The cells of a sparse grid, and the search among them."""

import math

import numpy as np
import tensorflow as tf

from tests.cells import PADDING, distinct_cells
from tests.descriptions._examples import (
    NO_ROOM_FOR_OUTPUT,
    QUERY_ROW_SPLITS,
    ROW_SPLITS,
    UNADDRESSABLE,
    B,
    M,
    N,
    position_type,
    three_clouds,
    with_ragged_clouds,
)
from tests.descriptions._recipes import UNREAD
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.inputs import normal


def _drawn_cells(draw, shape, skip_padding, distinct):
    def make():
        *_, dims = shape
        count = math.prod(shape[:-1])
        cells = draw.rng.integers(-2, 3, (count, dims))
        if distinct:
            axes = min(dims, 3)
            cells[:, -axes:] = distinct_cells(draw.rng, count, axes, draw.pick(0.05, 0.5, 1))
        if draw.chance(0.4):  # to the ends of int32 and around them, which keeps cells distinct
            cells = cells * draw.pick(1, 1, 3, 2**20 + 1) + draw.pick(0, 2**31)
        if skip_padding:
            cells[draw.rng.random(count) < draw.pick(0, 0.2, 1), draw.below(dims)] = PADDING
        return cells.reshape(shape)

    return draw.array(shape, np.int32, make)


def _draw_voxel_neighbors(draw):
    packed, skip_padding, dims = draw.chance(0.4), draw.chance(0.5), draw.dims()
    batch, (n, m, clouds) = () if packed else draw.batch(), draw.sizes(3)
    size = draw.pick(1, 2, 3, 3, draw.size(least=1))
    slots = size ** min(dims, 32)
    draw.afford(slots)  # even in an empty batch
    draw.afford(*batch, max(n, m), slots, dims)
    inputs = {
        "cells": _drawn_cells(draw, (*batch, n, dims), skip_padding, distinct=True),
        "query_cells": _drawn_cells(draw, (*batch, m, dims), skip_padding, draw.chance(0.5)),
        "row_splits": draw.row_splits(clouds, n) if packed else UNREAD,
        "query_row_splits": draw.row_splits(clouds, m) if packed else UNREAD,
    }
    if draw.chance(0.4):
        inputs |= {"query_cells": inputs["cells"], "query_row_splits": inputs["row_splits"]}
    steps = {name: draw.pick(1, 1, 1, 2, 3, 2**20, 2**31 - 1) for name in ("stride", "dilation")}
    flags = {"transpose": draw.chance(0.5), "packed": packed, "skip_padding": skip_padding}
    return inputs, {"kernel_size": size} | steps | flags


def _padded(count):
    """The last row is padding, so that the raw-op tests may repeat it."""
    cells = distinct_cells(np.random.default_rng(count), B * count).reshape(B, count, 3)
    cells[:, -1] = PADDING
    return cells


def _packed(rng, n, _):
    return {"cells": distinct_cells(rng, n), "row_splits": three_clouds(n)}


def _with_queries(rng, n, _):
    return {"cells": distinct_cells(rng, n - 2, filled=1), "query_cells": distinct_cells(rng, n)}


def _batch(rng, n, dtype):
    points = normal(rng, (2, n, 2), position_type(dtype))
    return {"points": points, "features": normal(rng, (2, n, 3), dtype)}


def _means(grid):
    return tf.concat([tf.cast(grid.points, grid.features.dtype), grid.features], -1)


_CELLS, _QUERIES = _padded(N), _padded(M)

DESCRIPTIONS = [
    Function(
        "voxel_neighbors",
        cases={
            "voxel_neighbors-packed": Case(_packed),
            "voxel_neighbors-ragged-transposed": Case(
                with_ragged_clouds(_with_queries, "cells query_cells"),
                {"kernel_size": 2, "stride": 2, "transpose": True},
            ),
        },
        differentiable=False,
        absurd={
            "kernel": ({"cells": [[0, 0, 0]] * 2, "kernel_size": 1290}, NO_ROOM_FOR_OUTPUT),
            "slots": ({"cells": np.zeros((1, 1000), np.int32)}, r"fewer than 2\^31 slots"),
            "many cells": (
                {"cells": np.zeros((2**17, 3), np.int32), "kernel_size": 1290},
                UNADDRESSABLE,
            ),
        },
    ),
    # Only a dense batch has a result of known size. test_voxelize.py tries the other forms.
    Function(
        "voxelize",
        cases={"voxelize": Case(_batch, {"voxel_size": 4})},
        output=_means,
        non_finite_output=True,
    ),
    RawOp(
        "Flexops>VoxelNeighbors",
        inputs="cells:int32 query_cells:int32 row_splits:int64 query_row_splits:int64",
        outputs="neighbors:int32",
        attributes=(
            "kernel_size=3 stride=1 dilation=1 transpose=False packed=False skip_padding=False"
        ),
        host_memory="row_splits query_row_splits",
        draw=_draw_voxel_neighbors,
        examples={
            "": Example(
                {
                    "cells": _CELLS,
                    "query_cells": _QUERIES,
                    "row_splits": None,
                    "query_row_splits": None,
                },
                {"skip_padding": True},
                free_axes="cells:1 query_cells:1",
                refusals=[
                    ({"kernel_size": 0}, r"kernel_size must be in \[1, 2\^31\), got 0"),
                    ({"kernel_size": 1291}, r"fewer than 2\^31 slots, got 1291\^3"),
                    ({"stride": 2**31}, "stride must be in"),
                    ({"dilation": -1}, "dilation must be in"),
                ],
            ),
            "packed": Example(
                {
                    "cells": _CELLS[0],
                    "query_cells": _QUERIES[0],
                    "row_splits": ROW_SPLITS,
                    "query_row_splits": QUERY_ROW_SPLITS,
                },
                {"skip_padding": True, "packed": True},
            ),
        },
    ),
]
