"""Turning neighbour lists around, which the gradients need."""

from tests.descriptions._examples import (
    DENSE_LISTS,
    ONE_CLOUD_OF_LISTS,
    POINTS,
    RAGGED_LISTS,
)
from tests.descriptions._recipes import drawn_lists
from tests.descriptions._schema import Example, RawOp
from tests.fuzz.draws import FEATURE_TYPES


def _draw_invert_neighbors(draw):
    ragged, by_slot, (n, m) = draw.chance(0.4), draw.chance(0.5), draw.sizes(2)
    batch = () if ragged and by_slot else draw.batch()
    draw.afford(*batch, n, 8)
    inputs = drawn_lists(draw, batch, m, n, ragged)
    if by_slot and not ragged and draw.chance(0.3):
        inputs["neighbors"] = draw.indices((*batch, m), n)
    inputs["points"] = draw.values((*batch, n, draw.pick(0, 1)), draw.pick(*FEATURE_TYPES))
    return inputs, {"ragged": ragged, "by_slot": by_slot}


_DENSE = {"points": POINTS} | DENSE_LISTS
_FREE_AXES = "points:1 points:2 neighbors:1 neighbors:2"

DESCRIPTIONS = [
    RawOp(
        "Flexops>InvertNeighbors",
        inputs="points:T neighbors:int32 neighbor_splits:int64",
        outputs="inverse:int32 inverse_splits:int64",
        attributes="ragged=False by_slot=False T",
        draw=_draw_invert_neighbors,
        examples={
            "": Example(_DENSE, free_axes=_FREE_AXES),
            "by_slot": Example(_DENSE, {"by_slot": True}, free_axes=_FREE_AXES),
            "ragged": Example(
                {"points": POINTS} | RAGGED_LISTS,
                {"ragged": True},
                free_axes="points:1 points:2 neighbors:0 neighbor_splits:1",
                refusals=[({"by_slot": True}, "must have no batch axis")],
            ),
            "ragged-by_slot": Example(
                {"points": POINTS[0]} | ONE_CLOUD_OF_LISTS,
                {"ragged": True, "by_slot": True},
                free_axes="points:0 points:1 neighbors:0 neighbor_splits:0",
            ),
        },
    ),
]
