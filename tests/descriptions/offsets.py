"""The offsets of neighbours."""

from functools import partial

from tests.descriptions._examples import (
    DENSE_LISTS,
    ONE_CLOUD_OF_LISTS,
    POINTS,
    QUERIES,
    ragged_lists,
    two_sets,
    with_ragged_clouds,
)
from tests.descriptions._recipes import drawn_lists
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import POSITION_TYPES
from tests.inputs import random_lists


def _draw(draw):
    dtype, ragged, dims, (n, m) = (
        draw.pick(*POSITION_TYPES),
        draw.chance(0.5),
        draw.dims(),
        draw.sizes(2),
    )
    batch = () if ragged else draw.batch()
    inputs = drawn_lists(draw, batch, m, n, ragged)
    draw.afford(*inputs["neighbors"].shape, dims)
    inputs["positions"] = draw.values((*batch, n, dims), dtype)
    inputs["query_positions"] = draw.values((*batch, m, dims), dtype)
    return inputs, {"ragged": ragged}


def _inputs(rng, n, dtype, names=("positions", "query_positions"), batch=(), ragged=False):
    inputs = two_sets(rng, n, dtype, names, batch=batch)
    rows = inputs[names[-1]].shape[-2]
    lists = ragged_lists(rng, rows, n) if ragged else random_lists(rng, (*batch, rows, 4), n)
    return inputs | {"neighbors": lists}


DESCRIPTIONS = [
    Function(
        "relative_positions",
        cases={
            "relative_positions": Case(partial(_inputs, names=["positions"])),
            "relative_positions-batch": Case(partial(_inputs, batch=(2,)), typical=True),
            "relative_positions-ragged-clouds": Case(
                with_ragged_clouds(partial(_inputs, ragged=True), "positions query_positions")
            ),
        },
    ),
    RawOp(
        "Flexops>RelativePositions",
        inputs="positions:T query_positions:T neighbors:int32 neighbor_splits:int64",
        outputs="offsets:T slots:int32",
        attributes="ragged=False T",
        draw=_draw,
        examples={
            "": Example(
                {"positions": POINTS, "query_positions": QUERIES} | DENSE_LISTS,
                free_axes="positions:1 neighbors:2",
            ),
            "ragged": Example(
                {"positions": POINTS[0], "query_positions": QUERIES[0]} | ONE_CLOUD_OF_LISTS,
                {"ragged": True},
                free_axes="positions:0 neighbors:0",
            ),
        },
    ),
]
