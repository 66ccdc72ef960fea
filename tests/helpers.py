"""Inputs and checks that several test files share."""

import contextlib
import subprocess
import sys
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests import references
from tests.inputs import REDUCTIONS, cast, conv_inputs, normal, random_lists  # noqa: F401

ROOT = Path(__file__).parents[1]
SIMD_LEVELS = ("baseline", "avx2", "avx512")
FEATURE_TYPES = ("float32", "float64", "float16", "bfloat16")
POSITION_TYPES = ("float32", "float64")

feature_types = pytest.mark.parametrize("dtype", FEATURE_TYPES)
position_types = pytest.mark.parametrize("position_type", POSITION_TYPES)
reductions = pytest.mark.parametrize("reduction", REDUCTIONS)
both_convolutions = pytest.mark.parametrize("transpose", [False, True], ids=["conv", "transpose"])

_EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}


def convolution(transpose):
    return fx.flex_conv_transpose if transpose else fx.flex_conv


def assert_close(actual, expected, dtype, *, computed_in=None, name=""):
    """Allows the result's own rounding, plus that of sums in float32 or float64.

    `computed_in` names a narrower type that intermediate values pass through.
    """
    assert actual.dtype == dtype, name
    assert tuple(actual.shape) == expected.shape, name
    types = {dtype, computed_in or dtype}
    slack = 32 * _EPSILON["float64" if types == {"float64"} else "float32"]
    slack = max(slack, _EPSILON.get(computed_in, 0))
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    actual = np.asarray(actual).astype(np.float64)
    np.testing.assert_allclose(actual, expected, _EPSILON[dtype], slack * scale, err_msg=name)


def assert_same(actual, expected):
    """Two nests of tensors have the same types, shapes and values, with NaN equal to NaN."""
    for left, right in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        left, right = np.asarray(left), np.asarray(right)
        assert left.dtype == right.dtype
        assert_array_equal(left.astype(np.float64), right.astype(np.float64), strict=True)


def with_gradients(function, inputs, output_grad):
    """Returns function(**inputs), and the gradient of each float input by name."""
    tensors = {name: tf.convert_to_tensor(value) for name, value in inputs.items()}
    floats = {name: value for name, value in tensors.items() if value.dtype.is_floating}
    with tf.GradientTape() as tape:
        tape.watch(floats)
        output = function(**tensors)
    return output, tape.gradient(output, floats, tf.convert_to_tensor(output_grad))


def traced(function, inputs, knowing):
    """Traces function(**inputs) while only the inputs' "shape", "rank" or "nothing" is known."""

    def spec(value):
        shapes = {"shape": value.shape, "rank": [None] * len(value.shape), "nothing": None}
        return tf.TensorSpec(shapes[knowing], value.dtype)

    specs = {name: spec(value) for name, value in inputs.items()}
    return tf.function(lambda inputs: function(**inputs), autograph=False).get_concrete_function(
        specs
    )


def check_knn(points, k, queries=None, radius=None):
    """Every method must give the reference's bits."""
    expected = references.knn(points, k, queries, np.inf if radius is None else radius)
    for method in ("auto", "tree", "brute"):
        found = fx.knn(points, k, queries, radius=radius, method=method)
        assert_neighbors_equal(found, expected, method)


def assert_neighbors_equal(found, expected, name=""):
    for actual, wanted in zip(found, expected, strict=True):
        assert_array_equal(np.asarray(actual), np.asarray(wanted), err_msg=name, strict=True)


def check_knn_rows(found, points, rows):
    """Checks some rows of a self-query that is too large for the reference."""
    indices, distances = (np.asarray(part)[rows] for part in found)
    k = indices.shape[1]
    ranked, expected_distances = references.knn(points, k, points[rows])
    for row, actual, others in zip(rows, indices, ranked, strict=True):
        assert_array_equal(actual, [row, *others[others != row]][:k])
    assert_array_equal(distances, expected_distances)


def check_conv(inputs, transpose, normalize=False, output_grad=None):
    """Compares one cloud's result and all its gradients with the reference."""
    dtype = inputs["features"].dtype.name
    options = {"transpose": transpose, "normalize": normalize}
    expected = references.flex_conv(**inputs, **options)
    if output_grad is None:
        output_grad = normal(np.random.default_rng(1), expected.shape, dtype)
    function = partial(convolution(transpose), normalize=normalize)
    output, grads = with_gradients(function, inputs, output_grad)
    assert_close(output, expected, dtype)
    if "query_positions" not in inputs:
        # The positions' gradient has two parts, which may cancel, so each is checked on its own.
        separate = inputs | {"query_positions": inputs["positions"]}
        parts = check_conv(separate, transpose, normalize, output_grad)[1]
        parts["positions"] += parts.pop("query_positions")
        assert_same(grads, parts)
        return output, grads
    # Normalising rounds the upstream gradient to the features' type once more.
    inner = dtype if normalize or dtype == "float64" else "float32"
    for name, wanted in references.flex_conv_grads(output_grad, **inputs, **options).items():
        assert_close(grads[name], wanted, inputs[name].dtype.name, computed_in=inner, name=name)
    return output, grads


def check_pool(features, neighbors, reduction, output_grad=None):
    """Compares one cloud's result and gradient with the reference."""
    dtype = features.dtype.name
    expected = references.flex_pool(features, neighbors, reduction)
    if output_grad is None:
        output_grad = normal(np.random.default_rng(1), expected.shape, dtype)
    output, grads = with_gradients(
        lambda features: fx.flex_pool(features, neighbors, reduction),
        {"features": features},
        output_grad,
    )
    assert_close(output, expected, dtype)
    if reduction == "max":
        assert_array_equal(cast(output, "float64"), expected)
    wanted = references.flex_pool_grad(features, neighbors, reduction, output_grad)
    inner = dtype if reduction == "mean" else None
    assert_close(grads["features"], wanted, dtype, computed_in=inner)
    return output, grads["features"]


def check_group(values, indices, fill_value=0):
    """Compares one cloud's result and gradient with the reference."""
    dtype = values.dtype.name
    expected = references.group(values, indices, fill_value)
    output_grad = normal(np.random.default_rng(1), expected.shape, dtype)
    output_grad[indices < 0] = np.nan
    output, grads = with_gradients(
        lambda values: fx.group(values, indices, fill_value), {"values": values}, output_grad
    )
    assert output.dtype == dtype
    assert_array_equal(cast(output, "float64"), cast(expected, "float64"), strict=True)
    assert_close(grads["values"], references.group_grad(values, indices, output_grad), dtype)


@contextlib.contextmanager
def dtype_policy(name):
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


def run_python(*arguments):
    """Returns what a new interpreter prints."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def tool_output(name, *arguments):
    """Returns what one of the build's own programs prints, such as nm."""
    command = [ROOT / "build" / "bin" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
