"""Arrays of more than 2**31 elements. A run of them needs up to 14 GB."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.helpers import both_convolutions, convolution, reductions

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("backend")]
C = 1024
N = 2**31 // C + 8
LAST = (np.arange(3 * C).reshape(3, C) % 7 + 1).astype(np.float16)
LAST_ROWS = np.arange(N - 3, N, dtype=np.int32)[:, None]


def large():
    """Zeros that end in the rows of LAST."""
    values = np.zeros((N, C), np.float16)
    values[-3:] = LAST
    return tf.convert_to_tensor(values)


def check_both_ways(function, expected=LAST):
    """For a function that picks the last rows, so that its gradient writes them."""
    values = large()
    with tf.GradientTape() as tape:
        tape.watch(values)
        output = function(values)
    assert_array_equal(output, expected)
    grad = memoryview(tape.gradient(output, values, tf.constant(expected)))
    assert_array_equal(np.asarray(grad)[-3:, : expected.shape[1]], expected)


@reductions
def test_pooling(reduction):
    check_both_ways(lambda features: fx.flex_pool(features, LAST_ROWS, reduction))


def test_group():
    check_both_ways(lambda values: fx.group(values, LAST_ROWS[:, 0]))


def test_group_into_a_large_output():
    assert_array_equal(fx.group(LAST, (np.arange(N) - N) % 3)[-3:], LAST)


def test_interpolation():
    positions = np.arange(N, dtype=np.float32)[:, None]
    check_both_ways(lambda features: fx.knn_interpolate(features, positions, positions[-3:]))


def test_voxel_means():
    points = np.full((N, 1), np.nan, np.float32)
    points[-3:, 0] = 0, 1, 2
    check_both_ways(lambda features: fx.voxel_downsample(points, 1.0, features=features).features)


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_resize(method):
    def last_row(values):
        images = tf.reshape(values, (1, N // 4, 4, C))
        return fx.resize(images, (2, 4), method=method, coordinate_mode="align_corners")[0, 1, 1:]

    check_both_ways(last_row)


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_resize_into_a_large_output(method):
    images = np.stack([0 * LAST, LAST])[None]
    output = fx.resize(images, (N // 3 + 1, 3), method=method, coordinate_mode="align_corners")
    assert_array_equal(output[0, -1], LAST)


@both_convolutions
def test_convolution(transpose):
    # Only the first two channels pass, which keeps the matrix product cheap.
    weights = np.zeros((1, C, 2), np.float16), np.eye(C, 2, dtype=np.float16)
    many, few = tf.zeros((N, 1)), tf.zeros((3, 1))
    positions, queries, neighbors = many, few, LAST_ROWS
    if transpose:
        positions, queries, neighbors = few, many, np.maximum(np.arange(N)[:, None] - N + 3, -1)
    check_both_ways(
        lambda features: convolution(transpose)(
            features, positions, neighbors, *weights, query_positions=queries
        ),
        LAST[:, :2],
    )
