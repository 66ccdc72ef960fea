"""The raw ops that make the features of the labeller's network."""

import numpy as np

from tests.descriptions._examples import CIN, COUT, NEIGHBORS, POINTS, K, M, N, floats
from tests.descriptions._schema import Example, RawOp


def _draw_shapes(draw):
    batch, (n, k) = draw.batch(), draw.sizes(2)
    draw.afford(*batch, n, 64)
    points = draw.values((*batch, n, 3), "float32")
    return {"points": points, "neighbors": draw.indices((*batch, n, k), n)}, {}


def _draw_relief(draw):
    n, m, estimates, shared, own = draw.sizes(5)
    draw.afford(m, 1 + estimates + shared + own)
    inputs = {
        "positions": draw.values((m, 3), "float64"),
        "cells": draw.indices((m,), n),
        "anchors": draw.values((n, 3), "float64"),
        "gradients": draw.values((n, 2), "float32"),
        "heights": draw.values((n, estimates), "float32"),
        "cell_features": draw.values((n, shared), "float32"),
        "own_features": draw.values((own, m), "float32"),
    }
    return inputs, {}


DESCRIPTIONS = [
    RawOp(
        "Flexops>LocalShapes",
        inputs="points:float32 neighbors:int32",
        outputs="shapes:float32",
        attributes="",
        draw=_draw_shapes,
        examples={
            "": Example(
                {"points": POINTS, "neighbors": NEIGHBORS.take(range(N), 1, mode="wrap")},
                free_axes="neighbors:2",
            )
        },
    ),
    RawOp(
        "Flexops>ReliefFeatures",
        inputs="positions:float64 cells:int32 anchors:float64 gradients:float32 heights:float32 "
        "cell_features:float32 own_features:float32",
        outputs="features:float32",
        attributes="",
        draw=_draw_relief,
        examples={
            "": Example(
                {
                    "positions": np.float64(floats(M, 3)),
                    "cells": NEIGHBORS[0, :, 0],
                    "anchors": np.float64(floats(N, 3)),
                    "gradients": floats(N, 2),
                    "heights": floats(N, CIN),
                    "cell_features": floats(N, COUT),
                    "own_features": floats(K, M),
                },
                free_axes="heights:1 cell_features:1 own_features:0",
                index_ends={"cells": N},
            )
        },
    ),
]
