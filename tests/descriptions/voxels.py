"""Merging the points of each voxel."""

import numpy as np
import tensorflow as tf

from tests.descriptions._examples import (
    AT_QUERIES,
    LARGEST,
    NEIGHBORS,
    NO_ROOM_FOR_OUTPUT,
    POINT,
    POINTS,
    ROW_SPLITS,
    N,
)
from tests.descriptions._recipes import drawn_magnitude
from tests.descriptions._schema import Case, Example, Function, RawOp
from tests.fuzz.draws import FEATURE_TYPES, POSITION_TYPES
from tests.inputs import normal


def _draw_voxelize(draw):
    dtype, (n, clouds) = draw.pick(*POSITION_TYPES), draw.sizes(2)
    inputs = {
        "points": draw.values((n, draw.dims()), dtype),
        "voxel_size": drawn_magnitude(draw, dtype),
        "row_splits": draw.row_splits(clouds, n),
    }
    return inputs, {}


def _draw_voxel_means(draw):
    n, channels, voxels = draw.sizes(3)
    draw.afford(voxels, channels + 1, 8)
    features = draw.values((n, channels), draw.pick(*FEATURE_TYPES))
    inputs = {"features": features, "voxels": draw.indices((n,), voxels)}
    return inputs | {"num_voxels": np.array(voxels)}, {}


def _inputs(rng, n, dtype):
    return {"points": normal(rng, (n, 2), dtype), "features": normal(rng, (n, 3), dtype)}


DESCRIPTIONS = [
    Function(
        "voxel_downsample",
        cases={"voxel_downsample": Case(_inputs, {"voxel_size": 4}, typical=True)},
        output=lambda voxels: tf.concat([voxels.points, voxels.features], -1),
        run_time_length=True,
        xla_refusal="XLA cannot compile .*VoxelMeans: .* data, through num_voxels",
    ),
    RawOp(
        "Flexops>Voxelize",
        inputs="points:T voxel_size:T row_splits:int64",
        outputs="voxels:int32 voxel_splits:int64",
        attributes="T",
        host_memory="voxel_size row_splits",
        draw=_draw_voxelize,
        examples={
            "": Example(
                {
                    "points": POINTS[0],
                    "voxel_size": np.ones((), np.float32),
                    "row_splits": ROW_SPLITS,
                },
                free_axes="points:1 row_splits:0",
            )
        },
    ),
    RawOp(
        "Flexops>VoxelMeans",
        inputs="features:T voxels:int32 num_voxels:int64",
        outputs="means:T counts:int32",
        attributes="T",
        host_memory="num_voxels",
        size_inputs="num_voxels",
        draw=_draw_voxel_means,
        examples={
            "": Example(
                {
                    "features": AT_QUERIES[0],
                    "voxels": NEIGHBORS[0, :, 0],
                    "num_voxels": np.array(N),
                },
                free_axes="features:1",
            )
        },
        absurd={
            "means": ({"features": POINT, "voxels": [0], "num_voxels": LARGEST}, NO_ROOM_FOR_OUTPUT)
        },
    ),
]
