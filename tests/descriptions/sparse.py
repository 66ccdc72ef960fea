"""Sparse convolution, and the op of its gradients."""

import math
from functools import partial

from tests.descriptions._examples import (
    AT_POINTS,
    CIN,
    COUT,
    INVERSE_BY_SLOT,
    NEIGHBORS,
    B,
    K,
    M,
    floats,
    ragged_lists,
    with_ragged_clouds,
)
from tests.descriptions._recipes import drawn_inverse
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import FEATURE_TYPES
from tests.inputs import normal, random_lists


def _draw(draw, gradient=False):
    dtype, batch, (n, m, p, cin, cout) = draw.pick(*FEATURE_TYPES), draw.batch(), draw.sizes(5)
    draw.afford(math.prod(batch) * m + 8, p, cin + 1, cout + 1)
    inputs = {
        "features": draw.values((*batch, n, cin), dtype),
        "neighbors": draw.indices((*batch, m, p), n),
        "weights": draw.values((p, cout, cin) if gradient else (p, cin, cout), dtype),
    }
    if gradient:
        inputs["output_grad"] = draw.values((*batch, m, cout), dtype)
        inputs |= drawn_inverse(draw, inputs["neighbors"], n, by_slot=True)
        draw.afford(*inputs["inverse"].shape, cin + 1, cout + 1)
    return inputs, {}


def _inputs(rng, n, dtype, batch=(), ragged=False):
    slots = 9 if ragged else 4
    table = random_lists(rng, (*batch, n - 2, slots), n)
    table[..., 0] = 0  # one very long inverse list
    return {
        "features": normal(rng, (*batch, n, 2), dtype),
        "neighbors": ragged_lists(rng, n - 2, n) if ragged else table,
        "weights": normal(rng, (slots, 2, 3), dtype),
    }


_CLOUD = {"features": AT_POINTS, "neighbors": NEIGHBORS}
_BACKWARDS = {"weights": floats(K, COUT, CIN), "output_grad": floats(B, M, COUT)}

DESCRIPTIONS = [
    Function(
        "sparse_conv",
        cases={
            "sparse_conv": Case(_inputs),
            "sparse_conv-batch": Case(partial(_inputs, batch=(2,)), native=True),
            "sparse_conv-ragged-clouds": Case(
                with_ragged_clouds(partial(_inputs, ragged=True), "features")
            ),
        },
    ),
    RawOp(
        "Flexops>SparseConv",
        inputs="features:T neighbors:int32 weights:T",
        outputs="output:T",
        attributes="T",
        draw=_draw,
        examples={
            "": Example(
                _CLOUD | {"weights": floats(K, CIN, COUT)},
                free_axes="features:1 neighbors:1 weights:2",
            )
        },
    ),
    RawOp(
        "Flexops>SparseConvGrad",
        inputs="features:T neighbors:int32 weights:T output_grad:T inverse:int32 "
        "inverse_splits:int64",
        outputs="features_grad:T weights_grad:T",
        attributes="T",
        draw=partial(_draw, gradient=True),
        examples={
            "": Example(
                _CLOUD | _BACKWARDS | INVERSE_BY_SLOT,
                free_axes="inverse:0",
                index_ends={"inverse": M * K},
                unchecked="neighbors",  # it reads only their inverse
            )
        },
    ),
]
