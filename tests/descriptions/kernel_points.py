"""Kernel point convolution, and the ops of its gradients."""

import math
from functools import partial

import numpy as np

from tests.descriptions._examples import (
    AT_POINTS,
    CIN,
    COUT,
    DENSE_LISTS,
    POINTS,
    QUERIES,
    RAGGED_LISTS,
    B,
    D,
    M,
    floats,
    position_type,
    ragged_lists,
    with_ragged_clouds,
)
from tests.descriptions._recipes import drawn_lists
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import FEATURE_TYPES, POSITION_TYPES
from tests.inputs import kernel_point_inputs


def _draw(draw, upstream):
    dtype, position_type = draw.pick(*FEATURE_TYPES), draw.pick(*POSITION_TYPES)
    batch, dims, (n, m, p, cin, cout) = draw.batch(), draw.dims(), draw.sizes(5)
    draw.afford(math.prod(batch) * m + 8, p, cin + 1, cout + 1)
    ragged = draw.chance(0.5)
    inputs = drawn_lists(draw, batch, m, n, ragged)
    draw.afford(*inputs["neighbors"].shape, p, dims + cin)
    inputs |= {
        "features": draw.values((*batch, n, cin), dtype),
        "positions": draw.values((*batch, n, dims), position_type),
        "query_positions": draw.values((*batch, m, dims), position_type),
        "kernel_points": draw.values((p, dims), position_type),
        "weights": draw.values((p, cin, cout), dtype),
        "extent": np.array(draw.pick(1e-30, 0.5, 1.5, 1.5, 3, 40, 1e30), np.float64),
    }
    if upstream:
        return inputs | {"output_grad": draw.values((*batch, m, cout), dtype)}, {"ragged": ragged}
    return inputs, {"ragged": ragged, "normalize": draw.chance(0.5)}


def _inputs(rng, n, dtype, strided=True, ragged=False, **options):
    inputs = kernel_point_inputs(
        rng, n, n // 2 if strided else None, 4, size=2, channels=(2, 3), dtype=dtype,
        position_type=position_type(dtype), **options,
    )  # fmt: skip
    inputs["neighbors"][..., 0] = 0  # one very long inverse list
    if ragged:
        inputs["neighbors"] = ragged_lists(rng, len(inputs["neighbors"]), n)
    return inputs


def _raw_op(name, outputs, upstream=True):
    inputs = {
        "features": AT_POINTS,
        "positions": POINTS,
        "query_positions": QUERIES,
        "kernel_points": floats(9, D),
        "weights": floats(9, CIN, COUT),
        "extent": np.array(2.0),
    } | ({"output_grad": floats(B, M, COUT)} if upstream else {})
    free = "" if upstream else " weights:2"
    refusals = [
        ({"extent": np.array(extent)}, "extent must be between 1e-30 and 1e30")
        for extent in (0.0, -1.0, np.nan, np.inf)
    ]
    return RawOp(
        f"Flexops>{name}",
        inputs="features:T positions:P query_positions:P neighbors:int32 neighbor_splits:int64 "
        "kernel_points:P weights:T extent:float64" + " output_grad:T" * upstream,
        outputs=outputs,
        attributes="ragged=False T P" + " normalize=False" * (not upstream),
        host_memory="extent",
        draw=partial(_draw, upstream=upstream),
        examples={
            "": Example(inputs | DENSE_LISTS, free_axes="neighbors:2" + free, refusals=refusals),
            "ragged": Example(inputs | RAGGED_LISTS, {"ragged": True}, "neighbors:0" + free),
        },
    )


DESCRIPTIONS = [
    Function(
        "kernel_point_conv",
        cases={
            "kernel_point_conv": Case(_inputs),
            "kernel_point_conv-batch-2d": Case(
                partial(_inputs, batch=(2,), dims=2), {"normalize": True}, native=True
            ),
            "kernel_point_conv-ragged-clouds": Case(
                with_ragged_clouds(
                    partial(_inputs, strided=False, ragged=True), "features positions"
                )
            ),
        },
    ),
    _raw_op("KernelPointConv", "output:T counts:int32", upstream=False),
    _raw_op("KernelPointConvWithWeightGrad", "output:T weights_grad:T"),
    _raw_op("KernelPointGrad", "kernel_grad:P"),
]
