"""Pooling over neighbours and over clouds, with gradients, against the reference."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests import references
from tests.helpers import (
    assert_close,
    cast,
    check_pool,
    feature_types,
    normal,
    random_lists,
    reductions,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("backend")


@feature_types
@reductions
def test_channels_around_every_vector_width(rng, reduction, dtype):
    for channels in [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 50, 63, 64, 65, 129]:
        check_pool(normal(rng, (30, channels), dtype), random_lists(rng, (21, 5), 30), reduction)


# Sums are taken 256 entries at a time. With few points, the inverse lists are longer still.
@feature_types
@reductions
@pytest.mark.parametrize("k", [1, 129, 255, 256, 257, 700])
def test_long_lists(rng, k, reduction, dtype):
    for n in (3, 900):
        neighbors = random_lists(rng, (6, k), n)
        neighbors[0, :-1] = -1
        # Every term is a multiple of 1/64, so sums are exact. Adding the same few inexact values
        # over and over would bias the rounding.
        features, output_grad = (rng.integers(-128, 128, (rows, 11)) / 64 for rows in (n, 6))
        if reduction == "mean":
            output_grad *= (neighbors >= 0).sum(axis=1, keepdims=True)
        check_pool(cast(features, dtype), neighbors, reduction, cast(output_grad, dtype))


@reductions
def test_many_rows(rng, reduction):
    check_pool(normal(rng, (500, 40)), random_lists(rng, (3000, 4), 500), reduction)


@reductions
@pytest.mark.parametrize(
    ("n", "m", "k", "channels"), [(5, 4, 0, 3), (5, 0, 2, 3), (0, 4, 2, 3), (5, 4, 2, 0)]
)
def test_empty_inputs(rng, n, m, k, channels, reduction):
    check_pool(normal(rng, (n, channels)), random_lists(rng, (m, k), n), reduction)


@reductions
@pytest.mark.parametrize("batch", [0, 1, 3])
def test_batch_equals_its_clouds(rng, batch, reduction):
    features, neighbors = normal(rng, (batch, 30, 5)), random_lists(rng, (batch, 17, 4), 30)
    output_grad = normal(rng, (batch, 17, 5))
    function = partial(fx.flex_pool, neighbors=neighbors, reduction=reduction)
    output, grads = with_gradients(function, {"features": features}, output_grad)
    assert (output.shape, grads["features"].shape) == (output_grad.shape, features.shape)
    for b in range(batch):
        expected, grad = check_pool(features[b], neighbors[b], reduction, output_grad[b])
        assert_array_equal(output[b], expected)
        assert_array_equal(grads["features"][b], grad)


@feature_types
@reductions
def test_padding_gives_zero_and_passes_no_gradient(reduction, dtype):
    features = cast([[np.nan], [-2], [np.nan]], dtype)
    neighbors = np.int32([[-1, -1, -1], [-1, 1, -1]])
    output, grad = check_pool(features, neighbors, reduction, cast([[np.nan], [3]], dtype))
    assert_array_equal(cast(output, "float64"), [[0], [-2]])
    assert_array_equal(cast(grad, "float64"), [[0], [3], [0]])


@feature_types
def test_first_maximum_in_the_row_gets_the_gradient_once(rng, dtype):
    features, neighbors = cast([[1], [1], [0]], dtype), np.int32([[2, 1, 0, 1]])
    _, grad = check_pool(features, neighbors, "max", cast([[5]], dtype))
    assert_array_equal(cast(grad, "float64"), [[0], [5], [0]])
    check_pool(cast(rng.integers(0, 2, (9, 21)), dtype), random_lists(rng, (40, 8), 9), "max")


@feature_types
@reductions
@pytest.mark.filterwarnings("ignore:invalid value")
def test_nan_and_infinite_features_propagate(rng, reduction, dtype):
    features = cast(rng.choice([np.nan, np.inf, -np.inf, -np.inf, 0, 1, -1], (20, 19)), dtype)
    output, _ = check_pool(features, random_lists(rng, (60, 3), 20), reduction)
    assert 0 < np.isnan(cast(output, "float64")).mean() < 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_types_accumulate_in_float32(dtype):
    # In 16 bits, a sum of ones stops growing at 256 or 2048, and 2**17 is infinite in float16.
    ones = cast(np.ones((2**17, 1)), dtype)
    assert fx.global_pool(ones, "mean") == 1
    assert fx.global_pool(ones[:8192], "sum") == 8192
    for reduction in ("max", "mean", "sum"):
        _, grad = check_pool(ones[:1], np.zeros((8192, 1), np.int32), reduction, ones[:8192])
        assert grad == 8192


@reductions
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_every_16_bit_value_survives_widening_and_narrowing(dtype, reduction):
    values = np.arange(2**16, dtype=np.uint16).view(cast(0, dtype).dtype).reshape(1, -1)
    expected = cast(values, "float64")[0]
    output = cast(fx.global_pool(values, reduction), "float64")
    # As in TensorFlow's own kernels, what is subnormal in float32 may be flushed to zero.
    np.testing.assert_allclose(output, expected, rtol=0, atol=np.finfo(np.float32).tiny)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.filterwarnings("ignore:overflow")
def test_16_bit_sums_are_rounded_to_nearest_even(rng, dtype):
    values = cast(rng.normal(size=(2, 20_000)) * 2.0 ** rng.integers(-24, 15, 20_000), dtype)
    values[:, :2] = [[60_000, -60_000]]  # whose sums are infinite in float16
    expected = cast(cast(values, "float32").sum(axis=0), dtype)
    assert_array_equal(cast(fx.global_pool(values, "sum"), "float32"), cast(expected, "float32"))


@feature_types
@reductions
def test_long_clouds_give_the_bits_that_they_give_among_many(rng, reduction, dtype):
    """A few long lists are shared among threads. Empty clouds make the average list short."""
    features, splits = normal(rng, (50_000, 21), dtype), [0, 0, 256, 9_001, 20_000, 50_000]
    features[:, 0], features[30_000, 1] = -np.abs(features[:, 0]) - 1, np.nan
    mask = rng.random(50_000) < 0.9
    mask[9_001:21_000], mask[30_000] = False, True
    few, many = (
        fx.global_pool(features, reduction, mask=mask, row_splits=splits + [50_000] * empty)
        for empty in (0, 50)
    )
    assert few.numpy().tobytes() == many[:5].numpy().tobytes()


def test_a_long_float32_mean_keeps_its_precision():
    mean = fx.global_pool(np.full((10**6, 1), 0.1, np.float32), "mean")
    np.testing.assert_allclose(mean, 0.1, rtol=1e-4)


@feature_types
@reductions
@pytest.mark.parametrize("masked", [False, True], ids=["all", "masked"])
@pytest.mark.parametrize(
    ("shape", "splits"),
    [
        ((300,), None),
        ((3, 100), None),
        ((300,), [0, 0, 5, 5, 299, 300]),
        ((0,), None),
        ((2, 0), None),
        ((0, 4), None),
        ((0,), [0]),
        ((0,), [0, 0]),
    ],
    ids=str,
)
def test_global_pool_is_flex_pool_over_each_cloud(rng, shape, splits, masked, reduction, dtype):
    features = normal(rng, (*shape, 9), dtype)
    mask = rng.random(shape) < (0.7 if masked else 1)
    mask[1:2] = not masked  # in a batch, a whole cloud
    features[~mask] = np.nan
    bounds = np.array(splits or np.arange(np.prod(shape[:-1], dtype=int) + 1) * shape[-1])
    rows = np.arange(mask.size, dtype=np.int32)
    member = (bounds[:-1, None] <= rows) & (rows < bounds[1:, None]) & mask.ravel()
    flat = features.reshape(-1, 9), np.where(member, rows, -1), reduction
    expected = references.flex_pool(*flat)
    output_grad = normal(rng, expected.shape, dtype)
    grad = references.flex_pool_grad(*flat, output_grad).reshape(features.shape)
    if len(shape) == 1 and not splits:
        expected, output_grad = expected[0], output_grad[0]
    function = partial(
        fx.global_pool, reduction=reduction, mask=mask if masked else None, row_splits=splits
    )
    output, grads = with_gradients(function, {"features": features}, output_grad)
    assert_close(output, expected, dtype)
    assert_close(grads["features"], grad, dtype)


def test_default_reduction_is_the_maximum():
    assert fx.flex_pool([[1.0], [3.0]], [[0, 1]]) == 3
    assert fx.global_pool([[1.0], [3.0]]) == 3
