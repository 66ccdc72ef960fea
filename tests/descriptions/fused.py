"""The ops that run several layers in one pass. They have no public function."""

import math

import numpy as np

from tests.descriptions._examples import (
    AT_POINTS,
    CIN,
    COUT,
    DENSE_LISTS,
    NEIGHBORS,
    POINTS,
    QUERIES,
    RAGGED_LISTS,
    B,
    D,
    M,
    floats,
)
from tests.descriptions._recipes import drawn_lists
from tests.descriptions._schema import Example, RawOp
from tests.fuzz.draws import POSITION_TYPES

_PRODUCTS = "values0:T values1:T values2:T weights0:T weights1:T weights2:T"
_ENDING = "feature_bias:T next_weights:T next_bias:T addend:T"
_LAYER_ATTRIBUTES = "num_values=1 activation=linear T"
_ATTRIBUTES = f"{_LAYER_ATTRIBUTES} has_next=False has_addend=False"


def _drawn_floats(draw, shapes):
    return {name: draw.values(shape, np.float32) for name, shape in shapes.items()}


def _draw_layer(draw, rows, width, fewest, first_rows=None):
    """The shapes of the products, and the attributes. An input that is not read is a vector."""
    count, shapes = fewest + draw.below(4 - fewest), {}
    for i in range(3):
        channels, own_rows = draw.size(), first_rows if i == 0 and first_rows else rows
        draw.afford(math.prod(rows) + 8, channels + 1, width + 1)
        shapes[f"values{i}"] = (*own_rows, channels) if i < count else (0,)
        shapes[f"weights{i}"] = (channels, width) if i < count else (0,)
    return shapes, {"num_values": count, "activation": draw.pick("linear", "relu", "relu6")}


def _draw_layers(draw, rows, width, fewest, first_rows=None):
    shapes, attributes = _draw_layer(draw, rows, width, fewest, first_rows)
    attributes |= {"has_next": draw.chance(0.5), "has_addend": draw.chance(0.5)}
    last = draw.size() if attributes["has_next"] else width
    draw.afford(math.prod(rows) + 8, width + 1, last + 1)
    shapes |= {
        "feature_bias": (width,),
        "next_weights": (width, last),
        "next_bias": (last,),
        "addend": (*rows, last),
    }
    return _drawn_floats(draw, shapes), attributes


def _draw_dense(draw):
    batch, (n, m, width), gathers = draw.batch(), draw.sizes(3), draw.chance(0.5)
    inputs, attributes = _draw_layers(draw, (*batch, m), width, 1, (*batch, n if gathers else m))
    return inputs | {"indices": draw.indices((*batch, m), n)}, attributes | {"has_indices": gathers}


def _draw_flex_conv(draw):
    batch, dims, (n, m, cin, width) = draw.batch(), draw.dims(), draw.sizes(4)
    ragged, position_type = draw.chance(0.5), draw.pick(*POSITION_TYPES)
    draw.afford(math.prod(batch) * m + 8, dims, cin + 1, width + 1)
    inputs, attributes = _draw_layers(draw, (*batch, m), width, 0)
    inputs |= drawn_lists(draw, batch, m, n, ragged)
    draw.afford(*inputs["neighbors"].shape, dims, cin + 1)
    inputs["positions"] = draw.values((*batch, n, dims), position_type)
    inputs["query_positions"] = draw.values((*batch, m, dims), position_type)
    shapes = {"features": (*batch, n, cin), "theta": (dims, cin, width), "bias": (cin, width)}
    attributes |= {"ragged": ragged, "normalize": draw.chance(0.5)}
    return inputs | _drawn_floats(draw, shapes), attributes


def _draw_dense_grad(draw):
    rows, width = (*draw.batch(), draw.size()), draw.size()
    draw.afford(math.prod(rows) + 8, width + 1)
    shapes, attributes = _draw_layer(draw, rows, width, 0)
    inputs = _drawn_floats(draw, shapes | dict.fromkeys(("result", "result_grad"), (*rows, width)))
    attributes["num_values_grads"] = draw.below(attributes["num_values"] + 1)
    attributes |= {"has_sums_grad": draw.chance(0.5), "has_counts": draw.chance(0.5)}
    return inputs | {"counts": draw.indices(rows, 20)}, attributes


def _products(count):
    inputs = {}
    for i, channels in enumerate([9, 10, 11]):
        inputs[f"values{i}"] = floats(B, M, channels) if i < count else None
        inputs[f"weights{i}"] = floats(channels, COUT) if i < count else None
    return inputs


_ONE_LAYER = {"feature_bias": floats(COUT), "next_weights": None, "next_bias": None, "addend": None}
_TWO_LAYERS = _ONE_LAYER | {
    "next_weights": floats(COUT, 12),
    "next_bias": floats(12),
    "addend": floats(B, M, 12),
}
_EVERYTHING = {"num_values": 3, "activation": "relu6", "has_next": True, "has_addend": True}
_CONVOLUTION = {
    "features": AT_POINTS,
    "positions": POINTS,
    "query_positions": QUERIES,
    "theta": floats(D, CIN, COUT),
    "bias": floats(CIN, COUT),
}
_RESULTS = dict.fromkeys(("result", "result_grad"), floats(B, M, COUT))
_TOO_MANY = ({"num_values": 4}, "num_values must be from . to 3, got 4")

DESCRIPTIONS = [
    RawOp(
        "Flexops>FusedDense",
        inputs=f"{_PRODUCTS} {_ENDING} indices:int32",
        outputs="output:T",
        attributes=f"{_ATTRIBUTES} has_indices=False",
        draw=_draw_dense,
        examples={
            "": Example(
                _products(1) | _ONE_LAYER | {"indices": None},
                free_axes="values0:0 values0:1",
                refusals=[_TOO_MANY, ({"num_values": 0}, "num_values must be from 1 to 3, got 0")],
            ),
            "gathered": Example(
                _products(3)
                | _TWO_LAYERS
                | {"values0": AT_POINTS, "weights0": floats(CIN, COUT)}
                | {"indices": NEIGHBORS[..., 0]},
                _EVERYTHING | {"has_indices": True},
                free_axes="values0:1",
            ),
        },
    ),
    RawOp(
        "Flexops>FusedFlexConv",
        inputs="features:T positions:P query_positions:P neighbors:int32 neighbor_splits:int64 "
        f"theta:T bias:T {_PRODUCTS} {_ENDING}",
        outputs="output:T counts:int32",
        attributes=f"{_ATTRIBUTES} ragged=False normalize=False P",
        draw=_draw_flex_conv,
        examples={
            "": Example(
                _CONVOLUTION | DENSE_LISTS | _products(3) | _TWO_LAYERS,
                _EVERYTHING | {"normalize": True},
                free_axes="neighbors:2",
                refusals=[_TOO_MANY],
            ),
            "ragged": Example(
                _CONVOLUTION | RAGGED_LISTS | _products(0) | _ONE_LAYER,
                {"num_values": 0, "ragged": True},
                free_axes="neighbors:0",
            ),
        },
    ),
    RawOp(
        "Flexops>FusedDenseGrad",
        inputs=f"{_PRODUCTS} result:T result_grad:T counts:int32",
        outputs="values0_grad:T values1_grad:T values2_grad:T weights0_grad:T weights1_grad:T "
        "weights2_grad:T feature_bias_grad:T sums_grad:T",
        attributes=f"{_LAYER_ATTRIBUTES} num_values_grads=0 has_sums_grad=False has_counts=False",
        draw=_draw_dense_grad,
        examples={
            "": Example(
                _products(2) | _RESULTS | {"counts": NEIGHBORS[..., 0]},
                {"num_values": 2, "num_values_grads": 1, "activation": "relu"}
                | {"has_sums_grad": True, "has_counts": True},
                refusals=[({"num_values_grads": 3}, "num_values_grads must be at most")],
            )
        },
    ),
]
