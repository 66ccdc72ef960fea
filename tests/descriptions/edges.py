"""The ops behind EdgeConv and SetAbstraction. They have no public function."""

import math

import numpy as np

from tests.descriptions._examples import (
    AT_POINTS,
    AT_QUERIES,
    CIN,
    COUT,
    DENSE_LISTS,
    POINTS,
    QUERIES,
    RAGGED_LISTS,
    B,
    D,
    K,
    M,
    N,
    floats,
)
from tests.descriptions._recipes import drawn_lists
from tests.descriptions._schema import Example, RawOp
from tests.fuzz.draws import POSITION_TYPES

_INPUTS = (
    "points:P queries:P neighbors:int32 neighbor_splits:int64 source_mask:bool row_mask:bool "
    "source_terms:T row_terms:T weights:T"
)
_ATTRIBUTES = "widths activation=linear has_source_terms=False has_row_terms=False ragged=False T P"


def _count_weights(dims, widths):
    return sum((inputs + 1) * width for inputs, width in zip([dims, *widths], widths, strict=False))


def _draw_network(draw):
    batch, (n, m), dims = draw.batch(), draw.sizes(2), draw.pick(0, 3, draw.dims())
    widths = [min(draw.size(1), 300) for _ in range(draw.pick(1, 1, 2, 3, 4))]
    size, position_type = _count_weights(dims, widths), draw.pick(*POSITION_TYPES)
    attributes = {
        name: draw.chance(0.5) for name in ("has_source_terms", "has_row_terms", "ragged")
    }
    attributes |= {"widths": widths}
    attributes |= {"activation": draw.pick("linear", "relu", "relu6", "leaky_relu")}
    inputs = drawn_lists(draw, batch, m, n, attributes["ragged"])
    draw.afford(math.prod(inputs["neighbors"].shape) + 8, size)
    for points, end, rows in [("points", "source", (*batch, n)), ("queries", "row", (*batch, m))]:
        draw.afford(math.prod(rows) + 8, max(widths))
        inputs[points] = draw.values((*rows, dims), position_type)
        inputs[f"{end}_mask"] = draw.array(rows, bool, lambda s=rows: draw.rng.random(s) < 0.9)
        inputs[f"{end}_terms"] = draw.values((*rows, widths[0]), np.float32)
    return inputs | {"weights": draw.values((size,), np.float32)}, attributes


def _draw_gradient(draw):
    inputs, attributes = _draw_network(draw)
    shape = (*inputs["row_mask"].shape, attributes["widths"][-1])
    inputs |= {name: draw.values(shape, np.float32) for name in ("output", "output_grad")}
    inputs["winners"] = draw.indices(shape, draw.pick(2, 20, 200))
    attributes |= {name: draw.chance(0.7) for name in ("has_source_grad", "has_row_grad")}
    return inputs, attributes


def _examples(**more):
    shared = {"points": POINTS, "queries": QUERIES} | more
    shared |= {"source_mask": floats(B, N) > -1, "row_mask": floats(B, M) > -1}
    deep, terms = [CIN, 9, COUT], {"source_terms": AT_POINTS, "row_terms": AT_QUERIES}
    return {
        "": Example(
            shared | DENSE_LISTS | terms | {"weights": floats(_count_weights(D, deep))},
            {"widths": deep, "activation": "relu", "has_source_terms": True, "has_row_terms": True},
            free_axes="neighbors:2",
            refusals=[
                ({"widths": []}, "widths must have from 1 to 8 entries, got 0"),
                ({"widths": [CIN] * 9}, "widths must have from 1 to 8 entries, got 9"),
                ({"widths": [CIN, 0, COUT]}, r"widths must be from 1 to 2\^24, got 0"),
                ({"widths": [CIN, 10, COUT]}, r"weights must have shape \[W\]"),
            ],
        ),
        "ragged": Example(
            shared | RAGGED_LISTS | dict.fromkeys(terms) | {"weights": floats((D + 1) * COUT)},
            {"widths": [COUT], "ragged": True},
            free_axes="neighbors:0",
        ),
    }


DESCRIPTIONS = [
    RawOp(
        "Flexops>EdgeMlp",
        inputs=_INPUTS,
        outputs="output:T winners:int32",
        attributes=_ATTRIBUTES,
        draw=_draw_network,
        examples=_examples(),
    ),
    RawOp(
        "Flexops>EdgeMlpGrad",
        inputs=f"{_INPUTS} output:T winners:int32 output_grad:T",
        outputs="source_terms_grad:T row_terms_grad:T weights_grad:T",
        attributes=f"{_ATTRIBUTES} has_source_grad=True has_row_grad=True",
        draw=_draw_gradient,
        examples=_examples(
            output=floats(B, M, COUT),
            # Some lie outside their lists, and are skipped.
            winners=np.random.default_rng(0).integers(-2, K + 2, (B, M, COUT), np.int32),
            output_grad=floats(B, M, COUT),
        ),
    ),
]
