"""Packing clouds of different sizes."""

import numpy as np

from tests.descriptions._examples import (
    POINTS,
    ROW_SPLITS,
)
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import ANY_TYPES
from tests.inputs import normal


def _draw_check_row_splits(draw):
    n, channels, clouds = draw.sizes(3)
    values = draw.values((n, channels), draw.pick(*ANY_TYPES, np.complex128))
    return {"values": values, "row_splits": draw.row_splits(clouds, n)}, {}


def _inputs(rng, n, dtype):
    return {"a": normal(rng, (n, 3), dtype), "b": normal(rng, (2, 3), dtype)}


DESCRIPTIONS = [
    Function(
        "pack",
        cases={"pack": Case(_inputs)},
        call=lambda pack, a, b: pack([a, b]),
        output=lambda packed: packed[0],
        non_finite_output=True,
        calls_library=False,
    ),
    RawOp(
        "Flexops>CheckRowSplits",
        inputs="values:T row_splits:int64",
        outputs="checked:int64",
        attributes="T",
        host_memory="row_splits checked",
        draw=_draw_check_row_splits,
        examples={
            "": Example(
                {"values": POINTS[0], "row_splits": ROW_SPLITS}, free_axes="values:1 row_splits:0"
            )
        },
    ),
]
