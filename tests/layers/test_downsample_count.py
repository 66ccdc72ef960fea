"""`Downsample` with a number of points."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.helpers import assert_same

methods = pytest.mark.parametrize("method", ["farthest", "inverse_density", "random"])


@methods
def test_a_dense_batch_is_padded_where_a_cloud_runs_out(method, rng):
    layer = fx.layers.Downsample(num_points=8, method=method)
    for size, real in [(20, [20, 5, 0]), (6, [6, 6, 1])]:
        clouds = rng.random((3, size, 3), np.float32)
        clouds[np.arange(size) >= np.array(real)[:, None]] = np.nan
        positions, indices = layer(clouds)
        assert_array_equal(indices >= 0, np.arange(8) < np.array(real)[:, None])
        assert_array_equal(positions, fx.group(clouds, indices, np.nan))
        assert [len(set(row) - {-1}) for row in indices.numpy()] == list(np.minimum(real, 8))


@methods
def test_packed_clouds_never_grow(method, rng):
    clouds = tf.RaggedTensor.from_row_lengths(rng.random((33, 3)), [20, 0, 5, 8])
    layer = fx.layers.Downsample(num_points=8, method=method)
    for outputs in (layer(clouds), layer(clouds.values, row_splits=clouds.row_splits)):
        positions, indices, row_splits = (output.numpy() for output in outputs)
        assert_array_equal(row_splits, [0, 8, 8, 13, 21])
        assert len(set(indices)) == 21
        assert_array_equal(clouds.value_rowids().numpy()[indices], np.repeat([0, 2, 3], [8, 5, 8]))
        assert_array_equal(positions, clouds.values.numpy()[indices])


def test_xla_compiles_one_packed_level_after_another(rng):
    first, second = fx.layers.Downsample(num_points=8), fx.layers.Downsample(0.5)

    def thin(positions, row_splits):
        positions, _, row_splits = first(positions, row_splits=row_splits)
        return second(positions, row_splits=row_splits)

    inputs = tf.constant(rng.random((33, 3))), tf.constant([0, 20, 20, 25, 33], tf.int64)
    with tf.device("/CPU:0"):
        assert_same(tf.function(thin, jit_compile=True, autograph=False)(*inputs), thin(*inputs))


def test_the_size_is_known_when_that_of_the_input_is_not():
    positions, indices = fx.layers.Downsample(num_points=8)(keras.Input((None, 3)))
    assert (positions.shape, indices.shape) == ((None, 8, 3), (None, 8))


def test_a_config_of_an_earlier_release_still_means_a_ratio():
    layer = fx.layers.Downsample.from_config({"ratio": 1, "method": "farthest", "seed": None})
    assert layer(tf.zeros((2, 7, 3)))[0].shape == (2, 7, 3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "either ratio or num_points, got neither"),
        ({"ratio": 0.5, "num_points": 4}, TypeError, "either ratio or num_points, got both"),
        ({"ratio": 512}, ValueError, "give a number of points as num_points"),
        ({"num_points": 0}, ValueError, "num_points must be at least 1"),
        ({"num_points": 0.5}, TypeError, "num_points must be a Python integer"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        fx.layers.Downsample(**options)
