"""Putting clouds in spatial order."""

from tests.descriptions._examples import POINTS, ROW_SPLITS
from tests.descriptions._recipes import UNREAD
from tests.descriptions._schema import Example, RawOp
from tests.fuzz.draws import POSITION_TYPES


def _draw_spatial_order(draw):
    packed = draw.chance(0.5)
    batch, (n, clouds) = () if packed else draw.batch(), draw.sizes(2)
    inputs = {
        "points": draw.values((*batch, n, 3), draw.pick(*POSITION_TYPES)),
        "row_splits": draw.row_splits(clouds, n) if packed else UNREAD,
    }
    return inputs, {"packed": packed}


DESCRIPTIONS = [
    RawOp(
        "Flexops>SpatialOrder",
        inputs="points:T row_splits:int64",
        outputs="order:int32 ranks:int32",
        attributes="packed=False T",
        host_memory="row_splits",
        draw=_draw_spatial_order,
        examples={
            "": Example({"points": POINTS, "row_splits": None}, free_axes="points:0 points:1"),
            "packed": Example(
                {"points": POINTS[0], "row_splits": ROW_SPLITS},
                {"packed": True},
                free_axes="row_splits:0",
            ),
        },
    )
]
