"""`relative_positions` against a loop over the edges."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.helpers import assert_close, normal, position_types, random_lists, with_gradients


def naive(positions, query_positions, neighbors, output_grad):
    offsets = np.zeros_like(output_grad)
    grads = {
        "positions": np.zeros(positions.shape),
        "query_positions": np.zeros(query_positions.shape),
    }
    for (*cloud, m, k), j in np.ndenumerate(neighbors):
        point, query, edge = (*cloud, j), (*cloud, m), (*cloud, m, k)
        if j >= 0 and np.isfinite([positions[point], query_positions[query]]).all():
            offsets[edge] = positions[point] - query_positions[query]
            grads["positions"][point] += output_grad[edge]
            grads["query_positions"][query] -= output_grad[edge]
    return offsets, grads


@position_types
@pytest.mark.parametrize(("batch", "dims"), [((), 3), ((2,), 3), ((2,), 1), ((), 5)])
def test_offsets_and_gradients(backend, rng, position_type, batch, dims):
    clouds = {
        "positions": normal(rng, (*batch, 30, dims), position_type),
        "query_positions": normal(rng, (*batch, 40, dims), position_type),
    }
    clouds["positions"][..., 4:6, -1] = np.nan, np.inf
    clouds["query_positions"][..., 7, 0] = -np.inf
    neighbors = random_lists(rng, (*batch, 40, 3), 30)
    output_grad = normal(rng, (*neighbors.shape, dims), position_type)
    output_grad[np.isin(neighbors, [-1, 4, 5])] = np.nan
    expected, wanted = naive(**clouds, neighbors=neighbors, output_grad=output_grad)
    function = partial(fx.relative_positions, neighbors=neighbors)
    offsets, grads = with_gradients(function, clouds, output_grad)
    assert_array_equal(offsets, expected, strict=True)
    for key, grad in grads.items():
        assert_close(grad, wanted[key], position_type)


def test_ragged_lists_give_ragged_offsets(device, rng):
    positions = normal(rng, (200, 3))
    lists = fx.radius_search(positions, 0.7).indices
    offsets = fx.relative_positions(positions, lists)
    assert_array_equal(offsets.row_splits, lists.row_splits)
    assert_array_equal(offsets.values, positions[lists.values] - positions[lists.value_rowids()])


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_narrow_positions_are_widened_with_a_warning(dtype):
    with pytest.warns(UserWarning, match="widened to float32"):
        offsets = fx.relative_positions(tf.constant([[1], [4]], dtype), [[1], [0]])
    assert_array_equal(offsets, np.float32([[[3]], [[-3]]]), strict=True)


@pytest.mark.parametrize(("n", "m", "k"), [(0, 3, 2), (3, 0, 2), (3, 3, 0)])
def test_empty_inputs(device, n, m, k):
    clouds = {"positions": np.ones((n, 3)), "query_positions": np.ones((m, 3))}
    function = partial(fx.relative_positions, neighbors=np.full((m, k), -1))
    offsets, grads = with_gradients(function, clouds, np.ones((m, k, 3)))
    assert_array_equal(offsets, np.zeros((m, k, 3)), strict=True)
    for key, grad in grads.items():
        assert_array_equal(grad, 0 * clouds[key], strict=True)
