"""Attention over neighbours, and the steps that it is made of."""

from functools import partial

import numpy as np
import tensorflow as tf

from tests.descriptions._examples import (
    CIN,
    COUT,
    DENSE_LISTS,
    INVERSE_BY_SLOT,
    NEIGHBORS,
    ONE_CLOUD_OF_LISTS,
    B,
    D,
    K,
    M,
    N,
    floats,
    ragged_lists,
    with_ragged_clouds,
)
from tests.descriptions._recipes import drawn_inverse, drawn_lists
from tests.descriptions._schema import Case, Example, Function, Ragged, RawOp
from tests.fuzz.draws import FEATURE_TYPES, POSITION_TYPES, inverse_of
from tests.inputs import normal, random_lists

# The axes of each float input. Those that begin with "e" have a row for each edge.
_AXES = {
    "values": "n g c",
    "rows": "m g c",
    "points": "n none",
    "matrices": "m p g",
    "left": "e p",
} | dict.fromkeys(["weights", "weights_grad", "logits", "right"], "e g")


def _shape(name, sizes, batch, edges):
    first, *others = _AXES[name].split()
    leading = edges if first == "e" else (*batch, sizes[first])
    return (*leading, *(sizes[axis] for axis in others))


def _draw(names, draw, grouped=False, transposed=False):
    ragged = draw.chance(0.4)
    batch = () if ragged else draw.batch()
    sizes = dict(zip("nmgcp", draw.sizes(5), strict=True), none=draw.pick(0, 0, 1))
    inputs = drawn_lists(draw, batch, sizes["m"], sizes["n"], ragged)
    edges, used = inputs["neighbors"].shape, " ".join(_AXES[name] for name in names).split()
    width = [sizes["g"], sizes["c"] if "c" in used else sizes["p"] if "p" in used else 1]
    draw.afford(*edges, *width)
    draw.afford(*batch, sizes["m"] + sizes["n"], *width)
    dtype = draw.pick(*(FEATURE_TYPES if grouped else POSITION_TYPES))
    wide = np.float64 if dtype == np.float64 else np.float32
    for name in names:
        own = {"values": dtype, "points": np.float32}.get(name, wide)
        inputs[name] = draw.values(_shape(name, sizes, batch, edges), own)
    if not transposed:
        return inputs, {"ragged": ragged}
    splits = inputs["neighbor_splits"] if ragged else None
    inputs |= drawn_inverse(draw, inputs["neighbors"], sizes["n"], True, splits)
    draw.afford(*inputs["inverse"].shape, *width)
    return inputs, {"ragged": ragged, "T": np.dtype(dtype).name}


def _step(name, inputs, outputs, free_axes, ragged_free_axes):
    """`inputs` are those beside the lists, which come after the first."""
    first, *others = inputs.split()
    names = [text.partition(":")[0] for text in inputs.split() if "inverse" not in text]
    grouped, transposed = "Grouped" in name, "inverse" in inputs
    sizes = {"n": N, "m": M, "g": D, "c": CIN, "p": COUT, "none": 1}

    def example(lists, inverse, batch, free):
        edges = lists["neighbors"].shape
        arrays = {key: floats(*_shape(key, sizes, batch, edges)) for key in names}
        values = np.zeros((*batch, N, D, CIN), np.float64)
        mismatch = {"T": tf.float64} if transposed else {"values": values}
        return Example(
            arrays | lists | (inverse if transposed else {}),
            {"ragged": not batch} | ({"T": tf.float32} if transposed else {}),
            free_axes=free,
            index_ends={"inverse": M * K},
            refusals=[(mismatch, "W must be float64 if T is")] if grouped and batch else [],
        )

    one_inverse = dict(zip(INVERSE_BY_SLOT, inverse_of(NEIGHBORS[0], N, True), strict=True))
    return RawOp(
        f"Flexops>{name}",
        inputs=" ".join([first, "neighbors:int32 neighbor_splits:int64", *others]),
        outputs=outputs,
        attributes="T W ragged=False" if grouped else "ragged=False T",
        draw=partial(_draw, names, grouped=grouped, transposed=transposed),
        examples={
            "": example(DENSE_LISTS, INVERSE_BY_SLOT, (B,), free_axes),
            "ragged": example(ONE_CLOUD_OF_LISTS, one_inverse, (), ragged_free_axes),
        },
    )


def _lists_and_edges(rng, n, dtype, batch, ragged, **widths):
    """Lists of n - 2 rows, and arrays that have so many values for each of their edges."""
    if not ragged:
        lists = random_lists(rng, (*batch, n - 2, 3), n)
        edges = {key: normal(rng, (*lists.shape, size), dtype) for key, size in widths.items()}
        return {"neighbors": lists} | edges
    lists = ragged_lists(rng, n - 2, n)
    return {"neighbors": lists} | {
        key: Ragged(normal(rng, (len(lists.values), size), dtype), lists.row_splits)
        for key, size in widths.items()
    }


def _attention(rng, n, dtype, batch=(), ragged=False, extras=False):
    heads, width = (2, 1) if extras else (1, 2)
    shapes = {"rows": (n - 2, heads, width), "keys": (n, heads, width), "values": (n, heads, 1)}
    inputs = {key: normal(rng, (*batch, *shape), dtype) for key, shape in shapes.items()}
    inputs |= _lists_and_edges(rng, n, dtype, batch, ragged, **({"bias": 2} if extras else {}))
    return inputs | ({"scale": normal(rng, (), dtype)} if extras else {})


def _pool(rng, n, dtype, batch=(), ragged=False, extras=False):
    widths = {"logits": 1, "edge_values": 2} if extras else {"logits": 2}
    values = normal(rng, (*batch, n, 2), dtype)
    return {"values": values} | _lists_and_edges(rng, n, dtype, batch, ragged, **widths)


_POINTS, _RAGGED_POINTS = "points:1 points:2", "points:0 points:1"

DESCRIPTIONS = [
    Function(
        "neighbor_attention",
        # The shared tests would take an input named `queries` for positions.
        call=lambda function, rows, **arguments: function(rows, **arguments),
        cases={
            "neighbor_attention": Case(partial(_attention, batch=(2,)), native=True),
            "neighbor_attention-ragged-bias-scale": Case(
                with_ragged_clouds(partial(_attention, ragged=True, extras=True), "keys values")
            ),
        },
    ),
    Function(
        "softmax_pool",
        cases={
            "softmax_pool": Case(partial(_pool, batch=(2,))),
            "softmax_pool-ragged-edge-values": Case(partial(_pool, ragged=True, extras=True)),
        },
    ),
    _step(
        "GroupedDots", "values:T rows:W", "dots:W", "values:1 neighbors:2", "values:0 neighbors:0"
    ),
    _step(
        "GroupedSum",
        "values:T weights:W",
        "rows:W",
        "values:1 values:3",
        "values:0 values:2 neighbor_splits:0",
    ),
    _step(
        "GroupedSumTranspose",
        "rows:W weights:W inverse:int32 inverse_splits:int64",
        "values:T",
        "rows:3 inverse:0 inverse_splits:1",
        "rows:2 inverse_splits:0",
    ),
    _step(
        "ListSoftmax",
        "points:float32 logits:T",
        "weights:T",
        f"{_POINTS} logits:3",
        f"{_RAGGED_POINTS} neighbor_splits:0 logits:1",
    ),
    _step(
        "ListSoftmaxGrad",
        "points:float32 weights:T weights_grad:T",
        "logits_grad:T",
        _POINTS,
        f"{_RAGGED_POINTS} neighbor_splits:0",
    ),
    _step(
        "ListOuter",
        "points:float32 left:T right:T",
        "matrices:T",
        f"{_POINTS} left:3 right:3",
        f"{_RAGGED_POINTS} neighbor_splits:0 left:1 right:1",
    ),
    _step(
        "ListProduct",
        "points:float32 left:T matrices:T",
        "right:T",
        f"{_POINTS} matrices:3",
        f"{_RAGGED_POINTS} matrices:2",
    ),
]
