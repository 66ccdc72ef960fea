"""Gathering rows by index."""

from functools import partial

from tests.descriptions._examples import (
    AT_POINTS,
    NEIGHBORS,
    floats,
    ragged_lists,
    with_ragged_clouds,
)
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import ANY_TYPES
from tests.inputs import normal, random_lists


def _draw_group(draw):
    dtype, batch, n = draw.pick(*ANY_TYPES), draw.batch(), draw.size()
    row, slots = draw.sizes(bool(batch) or draw.chance(0.7)), draw.sizes(draw.pick(1, 2))
    draw.afford(*batch, *slots, *row, 4)
    inputs = {
        "values": draw.values((*batch, n, *row), dtype),
        "indices": draw.indices((*batch, *slots), n),
        "fill_value": draw.values((), dtype),
    }
    return inputs, {}


def _inputs(rng, n, dtype, batch=(), row=(3,), slots=(4,)):
    return {
        "values": normal(rng, (*batch, n, *row), dtype),
        "indices": random_lists(rng, (*batch, n - 2, *slots), n),
    }


def _ragged(rng, n, dtype, row=(3,)):
    return {"values": normal(rng, (n, *row), dtype), "indices": ragged_lists(rng, n - 2, n)}


DESCRIPTIONS = [
    Function(
        "group",
        cases={
            "group": Case(_inputs),
            "group-rows": Case(partial(_inputs, slots=())),
            "group-labels": Case(partial(_inputs, row=())),
            "group-label-rows": Case(partial(_inputs, row=(), slots=())),
            "group-batch": Case(partial(_inputs, batch=(2,)), typical=True),
            "group-batch-rows": Case(partial(_inputs, batch=(2,), slots=())),
            "group-ragged-labels": Case(partial(_ragged, row=())),
            "group-ragged-clouds": Case(with_ragged_clouds(_ragged, "values"), typical=True),
        },
    ),
    RawOp(
        "Flexops>Group",
        inputs="values:T indices:int32 fill_value:T",
        outputs="output:T",
        attributes="T",
        host_memory="fill_value",
        draw=_draw_group,
        examples={
            "": Example(
                {"values": AT_POINTS, "indices": NEIGHBORS, "fill_value": floats()},
                free_axes="values:1 values:2 indices:1 indices:2",
            )
        },
    ),
]
