"""Running sums."""

from functools import partial

import numpy as np

from tests.descriptions._examples import (
    POINTS,
    ROW_SPLITS,
    three_clouds,
    with_ragged_clouds,
)
from tests.descriptions._recipes import UNREAD
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import FEATURE_TYPES
from tests.inputs import normal


def _draw_cumsum(draw):
    shape = draw.sizes(draw.pick(1, 1, 2, 2, 3, 5))
    attributes = {name: draw.chance(0.5) for name in ("exclusive", "reverse", "packed")}
    axis, clouds = draw.below(2 * len(shape)) - len(shape), draw.size()
    draw.afford(*shape[: axis % len(shape)], clouds)
    inputs = {
        "x": draw.values(shape, draw.pick(*FEATURE_TYPES, np.int32, np.int64)),
        "row_splits": draw.row_splits(clouds, shape[axis]) if attributes["packed"] else UNREAD,
    }
    return inputs, attributes | {"axis": axis}


def _inputs(rng, n, dtype, row=(), packed=False):
    inputs = {"x": normal(rng, (n, *row) if row else 4 * n, dtype)}
    # In a long input these cancel, so that the order of additions shows even in float32 results.
    inputs["x"][300::50], inputs["x"][325::50] = 1e12, -1e12
    if packed:
        inputs["row_splits"] = three_clouds(n)
    return inputs


DESCRIPTIONS = [
    Function(
        "cumsum",
        cases={
            "cumsum": Case(_inputs),
            "cumsum-ragged-clouds": Case(with_ragged_clouds(partial(_inputs, row=(3,)), "x")),
            "cumsum-packed": Case(
                partial(_inputs, row=(3,), packed=True),
                {"exclusive": True, "reverse": True},
                typical=True,
            ),
        },
    ),
    RawOp(
        "Flexops>Cumsum",
        inputs="x:T row_splits:int64",
        outputs="output:T",
        attributes="axis=0 exclusive=False reverse=False packed=False T",
        host_memory="row_splits",
        draw=_draw_cumsum,
        examples={
            "": Example(
                {"x": POINTS, "row_splits": None},
                {"axis": -1},
                free_axes="x:0 x:1 x:2",
                any_rank="x",
                refusals=[
                    ({"axis": 3}, r"axis must be in \[-3, 3\) for x of shape \[2, 6, 3\], got 3"),
                    ({"axis": -(2**63)}, "axis must be in"),
                    ({"packed": True}, "row_splits must have shape"),
                ],
            ),
            "packed": Example(
                {"x": POINTS[0], "row_splits": ROW_SPLITS},
                {"packed": True},
                free_axes="x:1 row_splits:0",
                any_rank="x",
            ),
        },
    ),
]
