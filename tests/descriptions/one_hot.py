"""One-hot codes."""

import numpy as np

from tests.descriptions._examples import (
    LARGEST,
    NEIGHBORS,
    NO_ROOM_FOR_OUTPUT,
    UNADDRESSABLE,
    N,
)
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import ANY_TYPES
from tests.inputs import normal, random_lists


def _draw_one_hot(draw):
    dtype, shape, depth = draw.pick(*ANY_TYPES), draw.sizes(draw.below(4)), draw.size(least=1)
    draw.afford(*shape, depth, 4)
    labels = draw.array(
        shape,
        draw.pick(np.int32, np.int64),
        lambda: draw.rng.integers(-2, min(depth, 2**62) + 2, shape),
    )
    inputs = {name: draw.values((), dtype) for name in ("on_value", "off_value")}
    inputs |= {"indices": labels, "depth": np.array(depth)}
    return inputs, {"axis": draw.below(2 * len(shape) + 2) - len(shape) - 1}


def _inputs(rng, n, dtype):
    values = {name: normal(rng, (), dtype) for name in ("on_value", "off_value")}
    return values | {"indices": random_lists(rng, (n, 2), 3)}


_VALUES = {"on_value": np.ones((), np.float32), "off_value": np.zeros((), np.float32)}

DESCRIPTIONS = [
    Function(
        "one_hot",
        cases={"one_hot": Case(_inputs, {"depth": 3, "axis": 1}, typical=True)},
        call=lambda one_hot, **x: one_hot(**x, dtype=x["on_value"].dtype),
        absurd={
            "depth": ({"indices": [0], "depth": LARGEST}, NO_ROOM_FOR_OUTPUT),
            "depth of 2^62": ({"indices": [0], "depth": 2**62}, UNADDRESSABLE),
        },
    ),
    RawOp(
        "Flexops>OneHot",
        inputs="indices:I depth:int64 on_value:T off_value:T",
        outputs="output:T",
        attributes="axis=-1 T I",
        host_memory="depth on_value off_value",
        size_inputs="depth",
        draw=_draw_one_hot,
        examples={
            "": Example(
                {"indices": NEIGHBORS, "depth": np.array(N)} | _VALUES,
                {"axis": 1},
                free_axes="indices:0 indices:1 indices:2",
                any_rank="indices",
                unchecked="indices",
                refusals=[
                    ({"axis": -5}, r"axis must be in \[-4, 4\)"),
                    ({"axis": 2**32}, "axis must be in"),
                    ({"depth": -(2**63)}, "depth must be at least 1"),
                    ({"depth": 2**63 - 1}, UNADDRESSABLE),
                ],
            )
        },
    ),
]
