"""Chamfer distance and normals."""

from functools import partial

from tests.descriptions._examples import (
    LARGEST,
    NEIGHBORS,
    NO_ROOM_FOR_OUTPUT,
    POINT,
    POINTS,
    two_sets,
)
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import POSITION_TYPES


def _draw_normals(draw):
    batch, (n, m, k) = draw.batch(), draw.sizes(3)
    draw.afford(*batch, m, 64)
    points = draw.values((*batch, n, 3), draw.pick(*POSITION_TYPES))
    return {"points": points, "neighbors": draw.indices((*batch, m, k), n)}, {}


_pair = partial(two_sets, names=["a", "b"])
_points = partial(two_sets, names=["points"])

DESCRIPTIONS = [
    Function(
        "chamfer_distance",
        cases={
            "chamfer_distance": Case(partial(_pair, batch=(2,))),
            "chamfer_distance-packed": Case(
                partial(_pair, splits=["a_row_splits", "b_row_splits"]), typical=True
            ),
        },
    ),
    Function(
        "estimate_normals",
        cases={
            "estimate_normals": Case(partial(_points, batch=(2,)), {"k": 5}),
            "estimate_normals-packed": Case(partial(_points, splits=["row_splits"]), {"k": 5}),
        },
        differentiable=False,
        absurd={"k": ({"points": POINT, "k": LARGEST}, NO_ROOM_FOR_OUTPUT)},
    ),
    RawOp(
        "Flexops>Normals",
        inputs="points:T neighbors:int32",
        outputs="normals:T",
        attributes="T",
        draw=_draw_normals,
        examples={
            "": Example(
                {"points": POINTS, "neighbors": NEIGHBORS},
                free_axes="points:1 neighbors:1 neighbors:2",
            )
        },
    ),
]
