"""Both convolutions and their gradients against the reference."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.helpers import (
    assert_close,
    both_convolutions,
    cast,
    check_conv,
    conv_inputs,
    convolution,
    feature_types,
    normal,
    position_types,
    with_gradients,
)

pytestmark = [pytest.mark.usefixtures("backend"), both_convolutions]
normalized = pytest.mark.parametrize("normalize", [False, True], ids=["sum", "normalized"])


@feature_types
@position_types
@normalized
@pytest.mark.parametrize("m", [None, 13, 120], ids=["same", "strided", "upsampled"])
def test_all_types(rng, m, normalize, position_type, dtype, transpose):
    inputs = conv_inputs(
        rng, m=m, channels=(19, 21), transpose=transpose, dtype=dtype, position_type=position_type
    )
    check_conv(inputs, transpose, normalize)


@feature_types
def test_channels_around_every_vector_width(rng, dtype, transpose):
    counts = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129]
    for channels in [*zip(counts, reversed(counts), strict=True), (50, 70), (64, 64)]:
        check_conv(conv_inputs(rng, 14, k=4, channels=channels, dtype=dtype), transpose)


def test_wide_weights(rng, transpose):
    check_conv(conv_inputs(rng, 9, k=3, channels=(256, 259)), transpose)


@position_types
@pytest.mark.parametrize("dims", [1, 2, 4, 5, 7, 8, 20])
def test_any_dimension(rng, dims, position_type, transpose):
    for channels in [(1, 3), (3, 2), (17, 9)]:
        options = {"channels": channels, "transpose": transpose, "position_type": position_type}
        check_conv(conv_inputs(rng, m=31, dims=dims, **options), transpose)


# Rows go in blocks of 6 and tiles of 48, and the weights' gradient in parts of 528 or more.
def test_rows_around_every_tile_size(rng, transpose):
    for n in [1, 5, 6, 7, 47, 48, 49, 97, 527, 528, 529, 5000, 70_000]:
        check_conv(conv_inputs(rng, n, k=3, channels=(3, 2)), transpose)


# Above 8 MiB of shuffled features, the CPU visits the rows in spatial order, but only in 3-D.
@pytest.mark.parametrize(("channels", "k"), [((256, 3), 33), ((3, 256), 5)])
def test_large_shuffled_clouds_equal_their_copies_in_four_dimensions(rng, channels, k, transpose):
    inputs = conv_inputs(rng, 8300, 8200, k, channels=channels, transpose=transpose, batch=(2,))
    inputs["positions"][:, 5] = inputs["query_positions"][:, 7] = np.nan
    output_grad = normal(rng, (2, 8300 if transpose else 8200, channels[1]))
    convolve = partial(convolution(transpose), normalize=True)

    def in_four_dimensions(positions, query_positions, theta, **others):
        others["positions"], others["query_positions"] = (
            tf.pad(points, [(0, 0), (0, 0), (0, 1)]) for points in (positions, query_positions)
        )
        return convolve(**others, theta=tf.pad(theta, [(0, 1), (0, 0), (0, 0)]))

    results = (with_gradients(f, inputs, output_grad) for f in (convolve, in_four_dimensions))
    for actual, expected in zip(*map(tf.nest.flatten, results), strict=True):
        assert_close(actual, expected.numpy(), "float32")


# Lists are summed 128 entries at a time. With few points, the inverse lists are longer still.
@feature_types
@pytest.mark.parametrize("k", [1, 127, 128, 129, 256, 257, 700])
def test_long_lists(rng, k, dtype, transpose):
    inputs = conv_inputs(rng, 5, 7, k, channels=(11, 3), transpose=transpose, dtype=dtype)
    inputs["neighbors"][0] = np.abs(inputs["neighbors"][0])
    inputs["neighbors"][1, :-1] = -1
    check_conv(inputs, transpose)
    check_conv(inputs, transpose, normalize=True)


@normalized
@pytest.mark.parametrize(
    "sizes",
    [
        {"k": 0},
        {"n": 0},
        {"n": 0, "m": 4},
        {"m": 0},
        {"channels": (0, 3)},
        {"channels": (3, 0)},
    ],
    ids=str,
)
def test_empty_inputs(rng, sizes, normalize, transpose):
    check_conv(conv_inputs(rng, **sizes, transpose=transpose), transpose, normalize)


def test_empty_batch(rng, transpose):
    inputs = conv_inputs(rng, batch=(0,))
    output, grads = with_gradients(convolution(transpose), inputs, np.zeros((0, 50, 7), "float32"))
    assert output.shape == (0, 50, 7)
    for name, grad in grads.items():
        assert_array_equal(grad, np.zeros_like(inputs[name]), strict=True)


@normalized
@pytest.mark.parametrize(("n", "m"), [(3, 2), (50, 31), (700, 900)])
def test_batch_equals_its_clouds(rng, n, m, normalize, transpose):
    inputs = conv_inputs(rng, n, m, batch=(3,), transpose=transpose)
    output_grad = normal(rng, (3, n if transpose else m, 7))
    output, grads = with_gradients(
        lambda **x: convolution(transpose)(**x, normalize=normalize), inputs, output_grad
    )
    weights = {name: inputs.pop(name) for name in ("theta", "bias")}
    outputs, cloud_grads = [], []
    for b in range(3):
        cloud = {name: value[b] for name, value in inputs.items()} | weights
        result = check_conv(cloud, transpose, normalize, output_grad[b])
        outputs.append(result[0])
        cloud_grads.append(result[1])
    assert_close(output, np.stack(outputs), "float32")
    for name, grad in grads.items():
        parts = np.stack([one[name] for one in cloud_grads])
        assert_close(grad, parts.sum(axis=0) if name in weights else parts, "float32", name=name)


@feature_types
@normalized
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("m", [None, 50], ids=["same", "separate"])
def test_nothing_leaks_from_points_that_are_not_finite(rng, m, bad, normalize, dtype, transpose):
    inputs = conv_inputs(rng, m=m, dtype=dtype)
    output_grad = normal(rng, (50, 7), dtype)
    inputs["positions"][::7, 1] = bad
    if m:
        inputs["query_positions"][::7, 2] = bad
    inputs["features"][::7] = output_grad[::7] = np.nan
    output, grads = check_conv(inputs, transpose, normalize, output_grad)
    for result in (output, *grads.values()):
        assert np.isfinite(cast(result, "float64")).all()
    assert_array_equal(cast(output, "float64")[::7], 0)


@normalized
def test_unused_rows_give_zero_and_pass_no_gradient(rng, normalize, transpose):
    inputs = conv_inputs(rng, m=50)
    output_grad = normal(rng, (50, 7))
    inputs["neighbors"][3] = inputs["neighbors"][inputs["neighbors"] == 3] = -1
    inputs["features"][3] = output_grad[3] = np.nan
    output, grads = check_conv(inputs, transpose, normalize, output_grad)
    for result in (output, grads["features"], grads["positions"], grads["query_positions"]):
        assert_array_equal(result[3], 0)


@pytest.mark.parametrize("channels", [1, 3, 9])
def test_a_nan_feature_reaches_only_the_rows_that_name_it(rng, channels, transpose):
    inputs = conv_inputs(rng, channels=(channels, 5))
    inputs["features"][20, 0] = np.nan
    output, _ = check_conv(inputs, transpose)
    assert 0 < np.isnan(output).any(axis=1).sum() < 20


@pytest.mark.parametrize(("position_type", "origin"), [("float32", 1e4), ("float64", 1e12)])
def test_far_from_the_origin(rng, position_type, origin, transpose):
    inputs = conv_inputs(rng, position_type=position_type)
    inputs["positions"] += origin
    check_conv(inputs, transpose)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_types_accumulate_in_float32(dtype, transpose):
    def ones(*shape):
        return cast(np.ones(shape), dtype)

    # In 16 bits, a sum of ones stops growing at 256 or 2048, and 2**17 is infinite in float16.
    count = 2**17
    inputs = {"features": ones(1, 1), "theta": ones(1, 1, 1), "bias": ones(1, 1)}
    graph = {"positions": np.zeros((1, 1)), "neighbors": np.zeros((1, count), np.int32)}
    assert convolution(transpose)(**inputs, **graph, normalize=True) == 1
    graph["neighbors"] = graph["neighbors"][:, :8192]
    output, grads = with_gradients(convolution(transpose), inputs | graph, ones(1, 1))
    assert output == grads["features"] == grads["bias"] == 8192


def test_equals_conv2d_on_a_grid(rng, transpose):
    height, width = 9, 11
    inputs = conv_inputs(rng, height * width, dims=2, dtype="float64")
    positions = np.indices((height, width), np.float64).reshape(2, -1).T
    # The radius takes the 3×3 window, and padding stands for the zeros beyond the border.
    inputs |= {"positions": positions, "neighbors": fx.knn(positions, 9, radius=1.5).indices}
    window = np.moveaxis(np.indices((3, 3)) - 1, 0, -1)
    filters = inputs["bias"] + np.tensordot(window, inputs["theta"], 1)
    image = inputs["features"].reshape(1, height, width, -1)
    if transpose:
        expected = tf.nn.conv2d_transpose(image, filters.mT, (1, height, width, 7), 1, "SAME")
    else:
        expected = tf.nn.conv2d(image, filters, 1, "SAME")
    assert_close(convolution(transpose)(**inputs), expected.numpy().reshape(-1, 7), "float64")


@pytest.mark.parametrize("index_type", ["int8", "int64", "uint16", "uint32", "uint64"])
def test_indices_of_other_types(rng, index_type, transpose):
    inputs = conv_inputs(rng)
    neighbors = inputs.pop("neighbors")
    neighbors = np.abs(neighbors) if index_type.startswith("u") else neighbors
    assert_array_equal(
        convolution(transpose)(**inputs, neighbors=neighbors.astype(index_type)),
        convolution(transpose)(**inputs, neighbors=neighbors),
    )


def test_16_bit_positions_are_widened_with_a_warning(rng, transpose):
    inputs = conv_inputs(rng, m=20, position_type="float16", transpose=transpose)
    with pytest.warns(UserWarning, match="positions are float16.*precision is already lost"):
        output = convolution(transpose)(**inputs)
    inputs |= {name: cast(inputs[name], "float32") for name in ("positions", "query_positions")}
    assert_array_equal(output, convolution(transpose)(**inputs))
