"""Both convolutions, and the ops of their gradients."""

import math
from functools import partial

from tests.descriptions._examples import (
    AT_POINTS,
    AT_QUERIES,
    CIN,
    COUT,
    DENSE_LISTS,
    INVERSE,
    NEIGHBORS,
    POINTS,
    QUERIES,
    RAGGED_LISTS,
    B,
    D,
    M,
    floats,
    position_type,
    ragged_lists,
    with_ragged_clouds,
)
from tests.descriptions._recipes import drawn_inverse, drawn_lists
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import FEATURE_TYPES, POSITION_TYPES
from tests.inputs import conv_inputs


def _draw_convolution(draw, operands, transpose=False, ragged=False):
    dtype, position_type = draw.pick(*FEATURE_TYPES), draw.pick(*POSITION_TYPES)
    batch, dims, (n, m, cin, cout) = draw.batch(), draw.dims(), draw.sizes(4)
    draw.afford(math.prod(batch) * (n if transpose else m) + 8, dims, cin + 1, cout + 1)
    inputs = drawn_lists(draw, batch, m, n, ragged)
    draw.afford(*inputs["neighbors"].shape, dims, cin + 1)
    inputs["positions"] = draw.values((*batch, n, dims), position_type)
    inputs["query_positions"] = draw.values((*batch, m, dims), position_type)
    shapes = {
        "features": (*batch, m if transpose else n, cin),
        "theta": (dims, cin, cout),
        "bias": (cin, cout),
        "output_grad": (*batch, m, cout),
    }
    return inputs | {name: draw.values(shapes[name], dtype) for name in ("features", *operands)}


def _draw_flex_conv(draw, transpose=False, ragged=False):
    inputs = _draw_convolution(draw, ["theta", "bias"], transpose, ragged)
    if not ragged:
        del inputs["neighbor_splits"]
    if transpose:
        n, splits = inputs["positions"].shape[-2], inputs.get("neighbor_splits")
        inputs |= drawn_inverse(draw, inputs["neighbors"], n, ragged_splits=splits)
    return inputs, {"normalize": draw.chance(0.5)}


def _draw_flex_conv_weight_grad(draw, ragged=False):
    inputs = _draw_convolution(draw, ["output_grad"], ragged=ragged)
    if not ragged:
        del inputs["neighbor_splits"]
    return inputs, {}


def _draw_either_form(draw, operands):
    ragged = draw.chance(0.5)
    return _draw_convolution(draw, operands, ragged=ragged), {"ragged": ragged}


def _inputs(rng, n, dtype, strided=False, ragged=False, **options):
    inputs = conv_inputs(
        rng, n, n // 2 if strided else None, 4, channels=(2, 3), dtype=dtype,
        position_type=position_type(dtype), **options,
    )  # fmt: skip
    inputs["neighbors"][..., 0] = 0  # one very long inverse list
    if ragged:
        inputs["neighbors"] = ragged_lists(rng, len(inputs["neighbors"]), n)
    return inputs


def _convolution(name, transpose):
    inputs = partial(_inputs, transpose=transpose)
    strided = partial(inputs, strided=True)
    ragged = partial(strided, ragged=True)
    cases = {
        name: Case(inputs),
        f"{name}-strided-normalized": Case(strided, {"normalize": True}, native=not transpose),
        f"{name}-batch-2d": Case(partial(strided, batch=(2,), dims=2), typical=transpose),
        f"{name}-ragged": Case(partial(inputs, ragged=True), typical=transpose),
        f"{name}-ragged-normalized": Case(ragged, {"normalize": True}, native=not transpose),
        f"{name}-ragged-clouds": Case(
            with_ragged_clouds(ragged, "features positions query_positions")
        ),
    }
    return Function(name, cases)


_CLOUDS = {"features": AT_POINTS, "positions": POINTS, "query_positions": QUERIES}
_CONV = _CLOUDS | {"neighbors": NEIGHBORS}
_WEIGHTS = {"theta": floats(D, CIN, COUT), "bias": floats(CIN, COUT)}
_UPSTREAM = {"output_grad": floats(B, M, COUT)}
_OFFSETS = _CLOUDS | _UPSTREAM | {"theta": _WEIGHTS["theta"]}

DESCRIPTIONS = [
    _convolution("flex_conv", transpose=False),
    _convolution("flex_conv_transpose", transpose=True),
    RawOp(
        "Flexops>FlexConv",
        inputs="features:T positions:P query_positions:P neighbors:int32 theta:T bias:T",
        outputs="output:T counts:int32",
        attributes="normalize=False T P",
        draw=_draw_flex_conv,
        examples={"": Example(_CONV | _WEIGHTS, free_axes="neighbors:2")},
    ),
    RawOp(
        "Flexops>FlexConvTranspose",
        inputs="features:T positions:P query_positions:P neighbors:int32 theta:T bias:T "
        "inverse:int32 inverse_splits:int64",
        outputs="output:T counts:int32",
        attributes="normalize=False T P",
        draw=partial(_draw_flex_conv, transpose=True),
        examples={
            "": Example(
                _CONV | _WEIGHTS | INVERSE | {"features": AT_QUERIES},
                free_axes="neighbors:2 inverse:0",
                unchecked="neighbors",  # it reads only their inverse
            )
        },
    ),
    RawOp(
        "Flexops>FlexConvWeightGrad",
        inputs="features:T positions:P query_positions:P neighbors:int32 output_grad:T",
        outputs="theta_grad:T bias_grad:T",
        attributes="T P",
        draw=_draw_flex_conv_weight_grad,
        examples={"": Example(_CONV | _UPSTREAM, free_axes="features:2 neighbors:2 output_grad:2")},
    ),
    RawOp(
        "Flexops>RaggedFlexConv",
        inputs="features:T positions:P query_positions:P neighbors:int32 neighbor_splits:int64 "
        "theta:T bias:T",
        outputs="output:T counts:int32",
        attributes="normalize=False T P",
        draw=partial(_draw_flex_conv, ragged=True),
        examples={"": Example(_CLOUDS | RAGGED_LISTS | _WEIGHTS, free_axes="neighbors:0")},
    ),
    RawOp(
        "Flexops>RaggedFlexConvTranspose",
        inputs="features:T positions:P query_positions:P neighbors:int32 neighbor_splits:int64 "
        "theta:T bias:T inverse:int32 inverse_splits:int64",
        outputs="output:T counts:int32",
        attributes="normalize=False T P",
        draw=partial(_draw_flex_conv, transpose=True, ragged=True),
        examples={
            "": Example(
                _CLOUDS | RAGGED_LISTS | _WEIGHTS | INVERSE | {"features": AT_QUERIES},
                unchecked="neighbors neighbor_splits",
            )
        },
    ),
    RawOp(
        "Flexops>RaggedFlexConvWeightGrad",
        inputs="features:T positions:P query_positions:P neighbors:int32 neighbor_splits:int64 "
        "output_grad:T",
        outputs="theta_grad:T bias_grad:T",
        attributes="T P",
        draw=partial(_draw_flex_conv_weight_grad, ragged=True),
        examples={
            "": Example(
                _CLOUDS | RAGGED_LISTS | _UPSTREAM, free_axes="features:2 neighbors:0 output_grad:2"
            )
        },
    ),
    RawOp(
        "Flexops>FlexConvWithWeightGrad",
        inputs="features:T positions:P query_positions:P neighbors:int32 neighbor_splits:int64 "
        "theta:T bias:T output_grad:T",
        outputs="output:T theta_grad:T bias_grad:T",
        attributes="ragged=False T P",
        draw=partial(_draw_either_form, operands=["theta", "bias", "output_grad"]),
        examples={
            "": Example(_OFFSETS | _WEIGHTS | DENSE_LISTS, free_axes="neighbors:2"),
            "ragged": Example(
                _OFFSETS | _WEIGHTS | RAGGED_LISTS, {"ragged": True}, free_axes="neighbors:0"
            ),
        },
    ),
    RawOp(
        "Flexops>FlexConvOffsetGrad",
        inputs="features:T positions:P query_positions:P neighbors:int32 neighbor_splits:int64 "
        "theta:T output_grad:T",
        outputs="offsets_grad:P",
        attributes="ragged=False T P",
        draw=partial(_draw_either_form, operands=["theta", "output_grad"]),
        examples={
            "": Example(_OFFSETS | DENSE_LISTS, free_axes="neighbors:2"),
            "ragged": Example(_OFFSETS | RAGGED_LISTS, {"ragged": True}, free_axes="neighbors:0"),
        },
    ),
]
