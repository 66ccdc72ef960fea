"""The layouts of filters."""

import numpy as np

from tests.descriptions._examples import (
    B,
    K,
    M,
    N,
    floats,
)
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import FEATURE_TYPES
from tests.inputs import normal


def _draw_permute(draw):
    shape = [1 if draw.chance(0.2) else draw.size() for _ in range(4)]
    x = draw.values(shape, draw.pick(*FEATURE_TYPES, np.int32, np.int8, np.uint8))
    return {"x": x}, {"layout": "OHWI", "output_layout": "".join(draw.rng.permutation([*"OHWI"]))}


def _inputs(rng, n, dtype):
    return {"x": normal(rng, (n, 2, 1, 3), dtype)}


DESCRIPTIONS = [
    Function("filter_encode", {"filter_encode": Case(_inputs, {"layout": "IOWH"}, typical=True)}),
    Function("filter_decode", {"filter_decode": Case(_inputs, {"layout": "HWIO"})}),
    RawOp(
        "Flexops>Permute",
        inputs="x:T",
        outputs="output:T",
        attributes="layout output_layout T",
        draw=_draw_permute,
        examples={
            "": Example(
                {"x": floats(B, N, M, K)},
                {"layout": "ABCD", "output_layout": "DBAC"},
                free_axes="x:0 x:1 x:2 x:3",
                refusals=[
                    ({"layout": ""}, "layout must be 4 different capital letters, got ''"),
                    ({"layout": "ABCDE"}, "layout must be 4 different"),
                    ({"layout": "AACD", "output_layout": "AACD"}, "layout must be 4 different"),
                    ({"layout": "abcd", "output_layout": "abcd"}, "layout must be 4 different"),
                    ({"output_layout": "ABC"}, "output_layout must be a permutation of ABCD"),
                    ({"output_layout": "ABCC"}, "output_layout must be a permutation"),
                ],
            )
        },
    ),
]
