"""One-hot codes, against NumPy and `tf.one_hot`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.helpers import FEATURE_TYPES, assert_same, cast

INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def check(indices, depth, axis=-1, dtype="float32", on=1, off=0):
    is_on = np.moveaxis(np.equal.outer(indices, np.arange(depth)), -1, axis)
    codes = fx.one_hot(indices, depth, on_value=on, off_value=off, axis=axis, dtype=dtype).numpy()
    assert codes.dtype == dtype
    assert np.array_equal(codes, np.where(is_on, cast(on, dtype), cast(off, dtype)))


@pytest.mark.parametrize("index_type", ["int32", "int64"])
@pytest.mark.parametrize("shape", [(), (6,), (2, 3, 1, 4, 5)], ids=len)
def test_every_axis_against_tensorflow(backend, rng, shape, index_type):
    """TFLite's GPU kernel reads one index for a whole item; here they all differ."""
    indices = rng.integers(-2, 9, shape, index_type)
    for axis in range(len(shape) + 1):
        expected = tf.one_hot(indices, 7, 0.75, -2.0, axis)
        for same in (axis, axis - len(shape) - 1):
            assert_same(fx.one_hot(indices, 7, on_value=0.75, off_value=-2, axis=same), expected)


def test_depths_that_are_no_multiple_of_4(backend):
    for depth in [*range(1, 10), 15, 17, 21]:
        for axis in (0, 1):
            check(np.arange(-1, depth + 2), depth, axis)


def test_every_result_type(backend, rng):
    indices = rng.integers(-1, 5, (7, 11))
    for dtype in (*FEATURE_TYPES, *INTEGER_TYPES):
        check(indices, 5, 1, dtype, on=100, off=3)
    check(indices, 5, dtype="bool")
    check(indices, 5, dtype="int64", on=2**63 - 1, off=-(2**63))
    check(indices, 5, dtype="float64", on=0.1, off=-np.inf)


@pytest.mark.parametrize("index_type", INTEGER_TYPES)
def test_an_index_out_of_range_turns_nothing_on(backend, index_type):
    limits = np.iinfo(index_type)
    # Cut to 32 bits, the last two would name class 1.
    candidates = [1, 3, -1, -3, limits.max, limits.min + 1, 2**32 + 1, 1 - 2**32]
    indices = np.array([i for i in candidates if limits.min <= i <= limits.max], index_type)
    check(indices, 3)


@pytest.mark.parametrize(
    ("shape", "depth", "axis"),
    [
        ((5000,), 20, 1),  # several items in a tile
        ((3,), 70_001, 1),  # several tiles in an item
        ((5000,), 20, 0),
        ((2, 1025), 70, 1),  # cut along the classes and within them
        ((3, 2), 20_000, 1),
    ],
)
def test_either_side_of_a_tile(backend, rng, shape, depth, axis):
    indices = rng.integers(-1, depth + 1, shape, np.int32)
    indices.flat[:2] = 0, depth - 1
    check(indices, depth, axis, off=2)


def test_empty(backend):
    check(np.zeros((2, 0), np.int32), 3, 1)
    assert fx.one_hot([], 3).shape == (0, 3)


def test_depth_may_be_a_tensor(backend):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def encode(labels):
        assert fx.one_hot(labels, tf.constant(4), axis=0).shape.as_list() == [4, None]
        codes = fx.one_hot(labels, tf.reduce_max(labels) + 1)
        assert codes.shape.as_list() == [None, None]
        return codes

    assert_array_equal(encode([2, 0]), [[0, 0, 1], [1, 0, 0]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="depth must be at least 1, got 0"):
        encode([-1])
    with pytest.raises(ValueError, match="depth must be at least 1, got -1"):
        fx.one_hot([0], tf.constant(-1))


def test_more_axes_than_tensorflow_has():
    with pytest.raises(ValueError, match="indices must have fewer than 254 axes, got 254"):
        tf.function(fx.one_hot).get_concrete_function(tf.TensorSpec([1] * 254, tf.int32), 2)


@pytest.mark.parametrize("dtype", ["int32", "bool", tf.uint8], ids=str)
def test_the_layer_gives_any_type(dtype):
    layer = fx.layers.OneHot(3, dtype=dtype)
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    assert_same(copy(np.int64([2, 0])), cast([[0, 0, 1], [1, 0, 0]], dtype))
