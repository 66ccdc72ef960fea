"""`filter_encode` and `filter_decode`, against NumPy and TensorFlow's convolutions."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.helpers import FEATURE_TYPES, assert_same, cast

pytestmark = pytest.mark.usefixtures("backend")


def check(x, layout, canonical="OHWI"):
    """Each direction is checked on its own, since two faults could cancel."""
    expected = np.einsum(f"{layout.upper()}->{canonical}", x.view(f"u{x.itemsize}")).view(x.dtype)
    for found, wanted in [
        (fx.filter_encode(x, layout), expected),
        (fx.filter_decode(expected, layout), x),
    ]:
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert found.numpy().tobytes() == wanted.tobytes(), (x.shape, layout)


def any_bits(rng, shape, dtype="float32"):
    """NaNs and subnormals too, which must arrive unchanged."""
    dtype = tf.as_dtype(dtype)
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.size), dtype.as_numpy_dtype).reshape(
        shape
    )


def permutations(canonical):
    return map("".join, itertools.permutations(canonical))


@pytest.mark.parametrize("canonical", ["OHWI", "HWCM", "NHWC"])
def test_every_permutation(rng, canonical):
    x = any_bits(rng, (2, 3, 17, 20))
    for layout in permutations(canonical):
        check(x, layout, canonical)


@pytest.mark.parametrize("shape", [(1, 70, 1, 3), (5, 1, 130, 2), (1, 1, 1, 1), (2, 0, 3, 4)])
def test_every_permutation_with_axes_of_0_or_1(rng, shape):
    for layout in permutations("OHWI"):
        check(any_bits(rng, shape), layout)


def test_either_letter_case(rng):
    check(any_bits(rng, (2, 3, 4, 5)), "oIhW")


@pytest.mark.parametrize("dtype", [*FEATURE_TYPES, "int32", "int8", "uint8"])
def test_every_type(rng, dtype):
    for layout in ("HWIO", "OIHW", "WHOI"):
        check(any_bits(rng, (19, 35, 3, 3), dtype), layout)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_either_side_of_a_block_and_a_tile(rng, dtype):
    for rows, columns in itertools.product((2, 7, 16, 17, 129), (3, 9, 64, 200)):
        check(any_bits(rng, (2, rows, 1, columns), dtype), "OIHW")


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((3, 3, 130, 200), "HWIO"),
        ((2, 3, 100, 151), "OIHW"),
        ((2, 150, 131, 3), "OWHI"),
        ((3, 2, 2, 5000), "HOWI"),
        ((3, 5, 100, 101), "OHWI"),
    ],
)
def test_several_tasks(rng, shape, layout):
    check(any_bits(rng, shape), layout)


def correlate(images, weights):
    """PyTorch's conv2d, of NCHW images and an OIHW filter."""
    windows = np.lib.stride_tricks.sliding_window_view(images, weights.shape[2:], (2, 3))
    return np.einsum("niyxhw,oihw->noyx", windows, weights)


def test_a_pytorch_filter_in_conv2d(rng):
    images, weights = (
        cast(rng.integers(-9, 9, s), "float32") for s in [(2, 4, 8, 9), (5, 4, 3, 2)]
    )
    filters = fx.filter_decode(fx.filter_encode(weights, "OIHW"), "HWIO")
    output = tf.nn.conv2d(fx.filter_encode(images, "NCHW"), filters, 1, "VALID")
    assert_same(fx.filter_decode(output, "NCHW"), correlate(images, weights))


def test_a_depthwise_filter_in_depthwise_conv2d(rng):
    images, weights = (
        cast(rng.integers(-9, 9, s), "float32") for s in [(1, 3, 6, 7), (3, 2, 3, 2)]
    )
    filters = fx.filter_encode(weights, "CMHW")
    output = tf.nn.depthwise_conv2d(fx.filter_encode(images, "NCHW"), filters, [1] * 4, "VALID")
    expected = [correlate(images[:, [c]], weights[c, :, None]) for c in range(3)]
    assert_array_equal(fx.filter_decode(output, "NCHW"), np.concatenate(expected, 1))


def test_the_gradient_of_decoding_encodes(rng):
    x, upstream = tf.zeros((2, 3, 4, 5)), cast(rng.random((3, 4, 5, 2)), "float32")
    with tf.GradientTape() as tape:
        tape.watch(x)
        decoded = fx.filter_decode(x, "HWIO")
    assert_same(tape.gradient(decoded, x, tf.constant(upstream)), upstream.transpose(3, 0, 1, 2))
