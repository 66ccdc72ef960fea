"""Every differentiable input against central differences in float64."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests import references
from tests.helpers import assert_close, assert_same, normal, position_types, traced, with_gradients
from tests.ops.cases import CASES, DIFFERENTIABLE, output_and_inputs

cases = pytest.mark.parametrize("name", DIFFERENTIABLE)


def prepare(name, rng):
    function, inputs = output_and_inputs(name, rng, 7, "float64")
    return function, inputs, rng.normal(size=function(**inputs).shape)


def numeric_gradient(function, inputs, name, output_grad, step=1e-6):
    grad = np.zeros_like(inputs[name])
    for index in np.ndindex(grad.shape):
        shift = np.zeros_like(grad)
        shift[index] = step
        above, below = (function(**inputs | {name: inputs[name] + s}) for s in (shift, -shift))
        with np.errstate(invalid="ignore"):  # the distance of padding stays infinite
            grad[index] = np.nansum((above.numpy() - below.numpy()) * output_grad) / (2 * step)
    return grad


@cases
def test_against_central_differences(backend, rng, name):
    function, inputs, output_grad = prepare(name, rng)
    _, grads = with_gradients(function, inputs, output_grad)
    assert grads
    for key, grad in grads.items():
        expected = numeric_gradient(function, inputs, key, output_grad)
        assert np.any(expected), key
        assert_allclose(grad, expected, rtol=1e-6, atol=1e-7, err_msg=key)


@cases
@pytest.mark.parametrize("knowing", ["rank", "nothing"])
def test_a_graph_with_unknown_shapes_gives_the_eager_gradients(device, rng, name, knowing):
    function, inputs, output_grad = prepare(name, rng)
    expected = with_gradients(function, inputs, output_grad)
    inputs = tf.nest.map_structure(tf.constant, inputs)
    step = traced(lambda **x: with_gradients(function, x, output_grad), inputs, knowing)
    assert_same(step(inputs), expected)


@cases
def test_each_input_alone(device, rng, name):
    """An eager tape computes only the gradients that are asked for."""
    function, inputs, output_grad = prepare(name, rng)
    for key, expected in with_gradients(function, inputs, output_grad)[1].items():
        _, grads = with_gradients(partial(function, **inputs), {key: inputs[key]}, output_grad)
        assert_array_equal(grads[key], expected, err_msg=key)


@cases
def test_sparse_upstream_gradient(device, rng, name):
    """The gradient of `tf.gather` is an IndexedSlices."""
    function, inputs, output_grad = prepare(name, rng)
    output_grad[0] = 0
    rows = np.arange(1, len(output_grad))
    _, expected = with_gradients(function, inputs, output_grad)
    _, grads = with_gradients(lambda **x: tf.gather(function(**x), rows), inputs, output_grad[1:])
    for key, grad in grads.items():
        assert_array_equal(tf.convert_to_tensor(grad), expected[key], err_msg=key)


@pytest.mark.parametrize("name", [name for name in CASES if name not in DIFFERENTIABLE])
def test_a_function_that_is_described_as_having_no_gradient_has_none(rng, name):
    function, inputs = output_and_inputs(name, rng, 7, "float64")
    _, grads = with_gradients(function, inputs, tf.ones_like(function(**inputs)))
    assert set(grads.values()) == {None} or not any(x.dtype.kind == "f" for x in inputs.values())


def test_variables_get_gradients(device):
    features, bias = tf.Variable([[2.0]]), tf.Variable([[3.0]])
    with tf.GradientTape() as tape:
        output = fx.flex_conv(features, tf.Variable([[0.0]]), [[0]], [[[1.0]]], bias)
    assert [grad.numpy().item() for grad in tape.gradient(output, [features, bias])] == [3, 2]


@position_types
@pytest.mark.parametrize("dims", [1, 3, 4, 8, 19])
def test_distance_gradient_is_zero_at_distance_zero_and_on_padding(
    backend, rng, dims, position_type
):
    points = normal(rng, (300, dims), position_type)
    points[10:20] = points[:10]
    points[25] = np.nan
    queries = points[:40].copy()
    radius = np.sqrt(dims) / 2
    indices, distances = references.knn(points, 70, queries, radius)
    output_grad = normal(rng, distances.shape, position_type)
    output_grad[indices < 0] = np.nan
    _, grads = with_gradients(
        lambda **x: fx.knn(**x, k=70, radius=radius).distances,
        {"points": points, "queries": queries},
        output_grad,
    )
    expected = references.knn_grad(points, queries, indices, distances, output_grad)
    assert_close(grads["points"], expected[0], position_type)
    assert_close(grads["queries"], expected[1], position_type)


@pytest.mark.parametrize(("n", "m"), [(0, 3), (3, 0)])
def test_distance_gradient_of_empty_clouds(backend, n, m):
    inputs = {"points": np.ones((n, 3)), "queries": np.ones((m, 3))}
    _, grads = with_gradients(lambda **x: fx.knn(**x, k=2).distances, inputs, np.ones((m, 2)))
    for key, grad in grads.items():
        assert_array_equal(grad, 0 * inputs[key], strict=True)
