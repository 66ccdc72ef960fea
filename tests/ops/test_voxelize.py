"""`fx.voxelize` beside NumPy, and beside `fx.voxel_downsample`."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.cells import PADDING
from tests.helpers import assert_same, normal, position_types, traced, with_gradients

Invalid = tf.errors.InvalidArgumentError


@position_types
def test_packed_clouds_get_the_voxels_of_voxel_downsample(device, rng, position_type):
    points, features = normal(rng, (300, 3), position_type), normal(rng, (300, 2))
    points[5, 0], points[9, 2], features[5] = np.nan, np.inf, np.nan
    real, splits = np.isfinite(points).all(1), np.int64([0, 100, 100, 300])
    grid = fx.voxelize(points, 0.7, features=features, row_splits=splits)
    assert_same(grid[1:], fx.voxel_downsample(points, 0.7, features=features, row_splits=splits)[:])
    assert grid.cells.dtype == tf.int32
    assert_array_equal(fx.group(grid.cells, grid.inverse)[real], np.floor(points[real] / 0.7))
    assert_same(
        fx.voxelize(tf.RaggedTensor.from_row_splits(points, splits), 0.7, features=features), grid
    )
    graph = traced(
        lambda **x: fx.voxelize(voxel_size=0.7, **x),
        inputs := {"points": points, "features": features, "row_splits": splits},
        "rank",
    )
    assert_same(graph(tf.nest.map_structure(tf.constant, inputs)), grid)


def test_one_cloud_has_no_row_splits_and_may_be_empty(device):
    grid = fx.voxelize(np.zeros((0, 3)), 1)
    assert (grid.cells.shape, grid.features, grid.row_splits) == ((0, 3), None, None)
    for shape in [(0, 4, 3), (2, 0, 3)]:
        assert fx.voxelize(np.zeros(shape), 1).cells.shape == shape


@pytest.mark.parametrize("shape", [(30, 2), (2, 15, 2)])
def test_a_graph_that_does_not_know_the_rank(rng, shape):
    inputs = {"points": tf.constant(normal(rng, shape))}
    graph = traced(lambda points: fx.voxelize(points, 1)[:2], inputs, "nothing")
    assert_same(graph(inputs), fx.voxelize(inputs["points"], 1)[:2])


def test_a_dense_batch_is_padded(device, rng):
    points, features = normal(rng, (3, 40, 2)), normal(rng, (3, 40, 4))
    points[0, 30:] = points[1] = features[0, 30:] = np.nan
    grid = fx.voxelize(points, 0.8, features=features)
    assert grid.row_splits is None
    for b in range(3):
        own = fx.voxelize(points[b], 0.8, features=features[b])
        assert_array_equal(grid.inverse[b], own.inverse)
        for padded, rows, fill in zip(grid, own, (PADDING, np.nan, 0), strict=False):
            assert_array_equal(padded[b, : len(rows)], rows)
            assert_array_equal(padded[b, len(rows) :], fill)


def test_gradients_are_those_of_voxel_downsample(rng):
    inputs = {"points": normal(rng, (50, 2)), "features": normal(rng, (50, 2))}

    def gradients(function):
        def both(**inputs):
            merged = function(voxel_size=0.9, **inputs)
            return tf.reduce_sum(merged.points * merged.features)

        return with_gradients(both, inputs, np.float32(1))

    assert_same(gradients(fx.voxelize), gradients(fx.voxel_downsample))


@pytest.mark.parametrize("stride", [1, 2, 3, 49, 2**31 - 1])
def test_cells_become_coarser_exactly(device, stride):
    cells = np.int32(
        [[PADDING + 1], [-50], [-49], [-1], [0], [49], [2**31 - 2], [2**31 - 1], [PADDING]]
    )
    grid = fx.voxelize(cells, stride)
    assert_array_equal(grid.cells, np.unique(cells[:-1] // stride, axis=0))
    assert_array_equal(
        fx.group(grid.cells, grid.inverse, PADDING), [*cells[:-1] // stride, [PADDING]]
    )


@pytest.mark.parametrize("jit", [False, True])
def test_points_on_borders_keep_their_cells_in_a_graph(jit):
    points = np.float32(np.arange(-500, 500) * 0.3).reshape(1, -1, 1)
    size = np.float32(0.3)
    assert (np.floor(points / size) != np.floor(points * (1 / size))).any()
    with tf.device("/CPU:0"):
        grid = tf.function(lambda x: fx.voxelize(x, 0.3), jit_compile=jit, autograph=False)(points)
    assert_array_equal(fx.group(grid.cells, grid.inverse), np.floor(points / size))
    assert_array_equal(grid.cells, fx.voxelize(points, 0.3).cells)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"points": [[2.0**31]]}, Invalid, r"fewer than 2\*\*31 cells from the origin"),
        ({"points": [[-(2.0**31)]]}, Invalid, r"fewer than 2\*\*31 cells from the origin"),
        ({"points": [[1e30]], "voxel_size": 1e-30}, Invalid, r"fewer than 2\*\*31 cells"),
        ({"points": [[2**31]]}, Invalid, "points must fit in int32"),
        ({"points": [0.0]}, ValueError, r"points must have shape \[N, D\] or \[B, N, D\]"),
        ({"points": [[[0.0]]], "row_splits": [0, 1]}, ValueError, r"\[N, D\] with row_splits"),
        ({"voxel_size": 0}, ValueError, "voxel_size must be above 0"),
        ({"features": [[1.0], [2.0]]}, ValueError, "features must have a row for each of points"),
        ({"row_splits": [0, 2]}, Invalid, "row_splits must end at"),
    ],
)
def test_bad_argument(arguments, error, message):
    with pytest.raises(error, match=message):
        fx.voxelize(**{"points": [[0.0]], "voxel_size": 1} | arguments)
