"""The functions of 2018, whose channels come before their points."""

from functools import partial

from tests.descriptions._examples import (
    LARGEST,
    NO_ROOM_FOR_OUTPUT,
    POINT,
    B,
    D,
    K,
    N,
    floats,
)
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import POSITION_TYPES
from tests.inputs import normal, random_lists


def _draw_knn_bruteforce(draw):
    (batch, n), dims, k = draw.sizes(2), draw.dims(), draw.size(least=1)
    draw.afford(batch, n, n * dims + 8 * k)
    position = draw.values((batch, dims, n), draw.pick(*POSITION_TYPES))
    return {"position": position}, {"K": k, "return_timings": draw.chance(0.5)}


def _inputs(rng, n, dtype, names):
    shapes = {"features": (2, 2, n), "position": (2, 3, n), "theta": (3, 2, 4), "bias": (2, 4)}
    inputs = {name: normal(rng, shape, dtype) for name, shape in shapes.items()}
    inputs["neighborhood"] = random_lists(rng, (2, 4, n), n)
    return {name: inputs[name] for name in names}


_CONV = Case(
    partial(_inputs, names=["features", "position", "neighborhood", "theta", "bias"]), large=10_000
)

DESCRIPTIONS = [
    Function("compat.user_ops.flex_convolution", {"compat-conv": _CONV}),
    Function("compat.user_ops.flex_convolution_transpose", {"compat-transpose": _CONV}),
    Function(
        "compat.user_ops.flex_pooling",
        cases={
            "compat-pool": Case(partial(_inputs, names=["features", "neighborhood"]), large=10_000)
        },
        output=lambda pooled: pooled[0],
    ),
    Function(
        "compat.user_ops.knn_bruteforce",
        cases={
            "compat-knn": Case(
                partial(_inputs, names=["position"]), {"k": 3}, typical=True, large=5000
            )
        },
        output=lambda found: found.distances,
        non_finite_output=True,
        absurd={"k": ({"position": POINT[None], "k": LARGEST}, NO_ROOM_FOR_OUTPUT)},
    ),
    RawOp(
        "KnnBruteforce",
        inputs="position:T",
        outputs="indices:int32 distances:T timings:T",
        attributes="K return_timings=False T",
        host_memory="timings",
        draw=_draw_knn_bruteforce,
        examples={
            "": Example(
                {"position": floats(B, D, N)},
                {"K": K},
                free_axes="position:0 position:1 position:2",
                refusals=[({"K": 0}, "'K'"), ({"K": 2**31}, "K must be in")],
            )
        },
    ),
]
