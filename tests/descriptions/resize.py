"""Resizing images."""

import math
from functools import partial

import numpy as np

from tests.descriptions._examples import (
    CIN,
    LARGEST,
    NO_ROOM_FOR_OUTPUT,
    NO_ROOM_FOR_SCRATCH,
    UNADDRESSABLE,
    B,
    K,
    M,
    N,
    floats,
)
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import ANY_TYPES, FEATURE_TYPES, Redraw, odd_floats
from tests.inputs import normal


def _draw_resize(draw, gradient=False):
    method, first = draw.pick("nearest", "bilinear", "bicubic"), draw.chance(0.4)
    dtype = draw.pick(*(ANY_TYPES if method == "nearest" and not gradient else FEATURE_TYPES))
    batch, channels = math.prod(draw.batch()), draw.size()
    before, after = ([draw.size(least=1) for _ in range(2)] for _ in range(2))
    draw.afford(batch or 1, channels or 1, *map(max, before, after), 4)
    by_scales = draw.chance(0.4)
    scales = [(new + draw.pick(0, 0.5, 0.99)) / old for old, new in zip(before, after, strict=True)]
    if by_scales:
        after = [math.floor(old * scale) for old, scale in zip(before, scales, strict=True)]
    if min(after) == 0 or max(after) >= 2**63:
        raise Redraw
    finite = odd_floats(np.float64)[np.isfinite(odd_floats(np.float64))]

    def number(usual):
        return draw.pick(usual, usual, draw.rng.normal(0, 3), draw.pick(*finite))

    def shape(lengths):
        return (batch, channels, *lengths) if first else (batch, *lengths, channels)

    inputs = {
        "size": np.array(after, np.int64 if max(after) >= 2**31 or draw.chance(0.5) else np.int32),
        "scales": np.array(scales),
        "offsets": np.array([number(0.0), number(0.0)]),
        "cubic_coeff": np.array(number(-0.75)),
    }
    if gradient:
        inputs["output_grad"] = draw.values(shape(after), dtype)
        inputs["images_shape"] = np.int64(shape(before))
    else:
        inputs["images"] = draw.values(shape(before), dtype)
    return inputs, {
        "by_scales": by_scales,
        "method": method,
        "coordinate_mode": draw.pick(
            *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
            *("align_corners", "asymmetric", "tf_half_pixel_for_nn"),
        ),
        "nearest_mode": draw.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "antialias": method != "nearest" and draw.chance(0.4),
        "exclude_outside": draw.chance(0.4),
        "data_format": "channels_first" if first else "channels_last",
    }


def _inputs(rng, n, dtype, shape=(1, 4, 2)):
    return {"images": normal(rng, (shape[0], n, *shape[1:]), dtype)}


_PIXEL = np.zeros((1, 1, 1, 1), np.float32)
_RESIZING = {
    "size": np.int32([M, K]),
    "scales": None,
    "offsets": np.zeros(2),
    "cubic_coeff": np.array(-0.75),
}
_ATTRIBUTES = (
    "by_scales=False method=bilinear coordinate_mode=half_pixel nearest_mode=round_prefer_ceil "
    "antialias=False exclude_outside=False data_format=channels_last S T"
)

DESCRIPTIONS = [
    Function(
        "resize",
        cases={
            "resize": Case(_inputs, {"size": (5, 7)}, typical=True),
            "resize-nearest": Case(_inputs, {"scales": (1.5, 0.6), "method": "nearest"}),
            "resize-bicubic-channels-first": Case(
                partial(_inputs, shape=(2, 5, 3)),
                {
                    "size": (2, 4),
                    "method": "bicubic",
                    "antialias": True,
                    "data_format": "channels_first",
                },
            ),
        },
        absurd={
            "size": ({"images": _PIXEL, "size": (10**9, 10**9)}, UNADDRESSABLE),
            "addressable size": ({"images": _PIXEL, "size": (10**5, 10**5)}, NO_ROOM_FOR_OUTPUT),
            "scales": ({"images": _PIXEL, "scales": (1e9, 1e9)}, UNADDRESSABLE),
            "scratch": (
                {"images": _PIXEL > 0, "size": (LARGEST, 1), "method": "nearest"},
                NO_ROOM_FOR_SCRATCH,
            ),
        },
    ),
    RawOp(
        "Flexops>Resize",
        inputs="images:T size:S scales:float64 offsets:float64 cubic_coeff:float64",
        outputs="output:T",
        attributes=_ATTRIBUTES,
        host_memory="size scales offsets cubic_coeff",
        size_inputs="size scales",
        draw=_draw_resize,
        examples={
            "": Example(
                {"images": floats(B, N, M, CIN)} | _RESIZING,
                free_axes="images:0 images:1 images:2 images:3",
            )
        },
    ),
    RawOp(
        "Flexops>ResizeGrad",
        inputs="output_grad:T size:S scales:float64 offsets:float64 cubic_coeff:float64 "
        "images_shape:int64",
        outputs="images_grad:T",
        attributes=_ATTRIBUTES,
        host_memory="size scales offsets cubic_coeff images_shape",
        size_inputs="size scales images_shape",
        draw=partial(_draw_resize, gradient=True),
        examples={
            "": Example(
                {"output_grad": floats(B, M, K, CIN), "images_shape": np.int64([B, N, M, CIN])}
                | _RESIZING
            )
        },
    ),
]
