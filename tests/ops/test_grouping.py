"""`group` and `pack`."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests import references
from tests.helpers import (
    assert_close,
    cast,
    check_group,
    feature_types,
    normal,
    random_lists,
    traced,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("backend")
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@feature_types
@pytest.mark.parametrize("index_shape", [(17,), (17, 4), (0,), (0, 4), (17, 0), (900, 3)], ids=str)
def test_floats(rng, index_shape, dtype):
    # Up to 4 channels have their own copy loop.
    for row_shape in [(), (0,), (1,), (2,), (3,), (4,), (5,), (33,)]:
        values = normal(rng, (8, *row_shape), dtype)
        check_group(values, random_lists(rng, index_shape, 8), fill_value=-2.5)


@feature_types
@pytest.mark.parametrize("fill_value", [np.nan, -np.inf])
@pytest.mark.parametrize("n", [0, 6])
def test_fill_value_need_not_be_finite(rng, n, fill_value, dtype):
    check_group(normal(rng, (n, 3), dtype), random_lists(rng, (9, 4), n), fill_value)


@pytest.mark.parametrize("dtype", [*INTEGER_TYPES, "bool"])
@pytest.mark.parametrize("row_shape", [(), (3,), (7,)], ids=str)
def test_integers_keep_every_bit(rng, row_shape, dtype):
    low, high = (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = rng.integers(low, high, (20, *row_shape), dtype, endpoint=True)
    indices = random_lists(rng, (30, 2), 20)
    for fill_value in (low, high):
        expected = references.group(values, indices, fill_value)
        assert_array_equal(fx.group(values, indices, fill_value), expected, strict=True)


@pytest.mark.parametrize("index_shape", [(3, 7), (3, 7, 4), (0, 7, 4)], ids=str)
def test_batch(rng, index_shape):
    values, indices = normal(rng, (index_shape[0], 9, 5)), random_lists(rng, index_shape, 9)
    output_grad = normal(rng, (*index_shape, 5))
    function = partial(fx.group, indices=indices)
    output, grads = with_gradients(function, {"values": values}, output_grad)
    assert (output.shape, grads["values"].shape) == (output_grad.shape, values.shape)
    for b in range(len(values)):
        assert_array_equal(output[b], references.group(values[b], indices[b]))
        expected = references.group_grad(values[b], indices[b], output_grad[b])
        assert_close(grads["values"][b], expected, "float32")


def test_many_rows(rng):
    check_group(normal(rng, (5000, 3)), random_lists(rng, (20_000, 8), 5000))


def test_fill_value_may_be_a_tensor_and_keeps_float64():
    assert fx.group(np.zeros(1), [-1], 0.1).numpy().tolist() == [0.1]
    assert fx.group(np.zeros(1), [-1], tf.constant(7)).numpy().tolist() == [7]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_gradient_accumulates_in_float32(dtype):
    ones = cast(np.ones(8192), dtype)
    function = partial(fx.group, indices=np.zeros(8192, np.int32))
    assert with_gradients(function, {"values": ones[:1]}, ones)[1]["values"] == 8192


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "int32"])
@pytest.mark.parametrize("row_shape", [(), (3,)], ids=str)
def test_pack(rng, row_shape, dtype):
    clouds = [normal(rng, (n, *row_shape), dtype) for n in (5, 0, 7)]
    values, splits = fx.pack(iter(clouds))
    assert_array_equal(values, np.concatenate(clouds), strict=True)
    assert_array_equal(splits, np.int64([0, 5, 5, 12]), strict=True)


@pytest.mark.parametrize("knowing", ["rank", "nothing"])
def test_pack_in_a_graph(knowing):
    inputs = {"a": tf.ones((2, 3)), "b": tf.zeros((1, 3))}
    values, splits = traced(lambda a, b: fx.pack([a, b]), inputs, knowing)(inputs)
    assert_array_equal(values[:, 0], [1, 1, 0])
    assert_array_equal(splits, [0, 2, 3])
