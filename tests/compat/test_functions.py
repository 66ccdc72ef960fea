"""The functions of the 2018 interface, against its own kernels' results."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests import references
from tests.helpers import (
    assert_close,
    assert_neighbors_equal,
    assert_same,
    both_convolutions,
    normal,
    position_types,
    traced,
    with_gradients,
)
from tf_flexops.compat import raw_ops, user_ops


@pytest.fixture(scope="module", params=["knn_graph", "random_graph"])
def original(request, data):
    with np.load(data / "reference" / f"flexconv_{request.param}.npz") as file:
        arrays = dict(file)
    centres = arrays["neighborhood"][:, 0]
    assert np.all(centres == np.arange(centres.shape[1])) == (request.param == "knn_graph")
    return arrays


def convolution(transpose):
    return user_ops.flex_convolution_transpose if transpose else user_ops.flex_convolution


def conv_inputs(rng, dtype="float32"):
    return {
        "features": normal(rng, (2, 5, 9), dtype),
        "position": normal(rng, (2, 3, 9), dtype),
        "neighborhood": rng.integers(0, 9, (2, 4, 9), np.int32),
        "theta": normal(rng, (3, 5, 6), dtype),
        "bias": normal(rng, (5, 6), dtype),
    }


def test_reference_knn(backend, original):
    position, k = original["positions"].astype(np.float32), original["knn_indices"].shape[-1]
    for found in (user_ops.knn_bruteforce(position, k), raw_ops.knn_bruteforce(position, K=k)):
        assert_same(found[0], original["knn_indices"])
        assert_close(found[1], original["knn_distances"], "float32")


@both_convolutions
@pytest.mark.parametrize("degree_axis", [(), (1,)], ids=["rank 3", "rank 4"])
def test_reference_convolution(backend, original, transpose, degree_axis):
    prefix = "transpose" if transpose else "conv"
    inputs = {name: original[name] for name in ("features", "theta", "bias")}
    inputs["theta"] = inputs["theta"].reshape(degree_axis + inputs["theta"].shape)

    def function(features, theta, bias):
        graph = original["positions"], original["neighborhood"]
        return convolution(transpose)(features, *graph, theta, bias)

    output, grads = with_gradients(function, inputs, original["output_grad"])
    assert_close(output, original[prefix], "float64")
    for name, value in inputs.items():
        expected = original[f"{prefix}_grad_{name}"].reshape(value.shape)
        assert_close(grads[name], expected, "float64", name=name)


def test_reference_pooling(backend, original):
    pool = partial(user_ops.flex_pooling, neighborhood=original["neighborhood"])
    assert_same(pool(original["features"]), (original["pool"], original["pool_argmax"]))
    _, grads = with_gradients(
        lambda features: pool(features)[0],
        {"features": original["features"]},
        original["pool_output_grad"],
    )
    assert_close(grads["features"], original["pool_grad_features"], "float64")


@both_convolutions
def test_convolution_by_its_definition(backend, rng, transpose):
    """Needs no reference file, and has -1 among the neighbours and the centres."""
    inputs = conv_inputs(rng, "float64")
    inputs["neighborhood"][0, 0, 3] = inputs["neighborhood"][1, 2, 5] = -1
    features, position, neighborhood, theta, bias = inputs.values()
    expected = np.zeros((2, 6, 9))
    for (b, _, n), j in np.ndenumerate(neighborhood):
        centre = neighborhood[b, 0, n]
        if j >= 0 and centre >= 0:
            weights = bias + np.tensordot(position[b, :, j] - position[b, :, centre], theta, 1)
            source, target = (centre, j) if transpose else (j, n)
            expected[b, :, target] += features[b, :, source] @ weights
    assert_close(convolution(transpose)(**inputs), expected, "float64")


@both_convolutions
def test_positions_get_a_gradient(rng, transpose):
    inputs, upstream = conv_inputs(rng, "float64"), rng.normal(size=(2, 6, 9))
    function, step = convolution(transpose), rng.normal(size=(2, 3, 9))
    output, grads = with_gradients(function, inputs, upstream)
    # The output is affine in the positions, so a step of any size is exact.
    moved = function(**inputs | {"position": inputs["position"] + step})
    assert_allclose(np.sum(grads["position"] * step), np.sum((moved - output) * upstream), 1e-12)


@position_types
@pytest.mark.parametrize("shape", [(2, 3, 70), (1, 1, 40), (2, 20, 33), (2, 3, 3)], ids=str)
def test_search_is_that_of_knn(backend, rng, shape, position_type):
    position = normal(rng, shape, position_type)
    position[0, 0, 1] = np.nan
    indices, distances, timings = raw_ops.knn_bruteforce(position, 5)
    for b, cloud in enumerate(position):
        assert_neighbors_equal((indices[b], distances[b]), references.knn(cloud.T, 5))
    assert_same(timings, np.zeros(1, position_type))


def test_search_beyond_8192_points(backend, rng):
    position = normal(rng, (1, 3, 8193))
    assert_neighbors_equal(user_ops.knn_bruteforce(position, 9), fx.knn(position.mT, 9))


def test_timings(backend, rng):
    position = normal(rng, (2, 3, 50))
    timed = raw_ops.knn_bruteforce(position, 4, return_timings=True)
    assert timed.timings.shape == (1,)
    assert 0 < timed.timings[0] < np.inf
    assert_same(timed[:2], raw_ops.knn_bruteforce(position, 4)[:2])


def test_distances_have_the_gradient_of_knn(backend, rng):
    inputs, upstream = {"position": normal(rng, (2, 3, 20))}, normal(rng, (2, 20, 4))
    assert_same(
        with_gradients(lambda position: user_ops.knn_bruteforce(position, 4)[1], inputs, upstream),
        with_gradients(
            lambda position: fx.knn(tf.linalg.matrix_transpose(position), 4)[1], inputs, upstream
        ),
    )


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((2, 3, 9), [2, 9, 4]), ((None, 3, None), [None, None, 4]), (None, [None, None, 4])],
)
def test_static_shapes_of_the_search(shape, expected):
    search = tf.function(lambda position: raw_ops.knn_bruteforce(position, 4), autograph=False)
    graph = search.get_concrete_function(tf.TensorSpec(shape))
    assert [shape.as_list() for shape in graph.output_shapes] == [expected, expected, [1]]
    [op] = [op for op in graph.graph.get_operations() if op.type == "KnnBruteforce"]
    assert (op.get_attr("K"), op.get_attr("return_timings")) == (4, False)


@pytest.mark.parametrize("knowing", ["shape", "nothing"])
def test_a_graph_gives_the_eager_results(rng, knowing):
    def network(features, **others):
        pooled, winners = user_ops.flex_pooling(features, others["neighborhood"])
        assert knowing != "shape" or winners.shape == features.shape
        return sum(convolution(transpose)(pooled, **others) for transpose in (False, True))

    inputs, upstream = conv_inputs(rng), normal(rng, (2, 6, 9))
    inputs["theta"] = inputs["theta"][None]
    step = traced(lambda **x: with_gradients(network, x, upstream), inputs, knowing)
    output, grads = step(tf.nest.map_structure(tf.constant, inputs))
    expected, expected_grads = with_gradients(network, inputs, upstream)
    assert_array_equal(output, expected)
    for name, grad in grads.items():
        assert_close(grad, expected_grads[name].numpy(), "float32", name=name)


@pytest.mark.parametrize("shape", [(0, 3, 9), (2, 3, 0)])
def test_empty(shape):
    batch, _, n = shape
    position = np.zeros(shape, np.float32)
    neighborhood = tf.transpose(user_ops.knn_bruteforce(position, 4)[0], [0, 2, 1])
    weights = tf.zeros((3, 3, 6)), tf.zeros((3, 6))
    for transpose in (False, True):
        output = convolution(transpose)(position, position, neighborhood, *weights)
        assert output.shape == (batch, 6, n)
    assert [x.shape for x in user_ops.flex_pooling(position, neighborhood)] == [shape] * 2


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("features", (5, 9), r"features must have shape \[B, Cin, N\], got \[5, 9\]"),
        ("position", (2, 9, 3), r"position .*\[B, D, N\] with N = 9 as in features, got \[2, 9, 3"),
        ("position", (2, 0, 9), "position must .*D >= 1"),
        ("neighborhood", (2, 9, 4), r"neighborhood must have shape \[B, K, N\] with N = 9"),
        ("neighborhood", (2, 0, 9), "neighborhood must .*K >= 1"),
        ("theta", (2, 3, 5, 6), r"theta must .* or \[1, D, Cin, Cout\], got \[2, 3, 5, 6\]"),
        ("theta", (1, 2, 5, 6), "theta must .*D = 3 as in position"),
        ("bias", (5, 7), "bias must .*Cout = 6 as in theta"),
    ],
)
def test_wrong_shapes_are_told_with_channels_first(rng, name, shape, message):
    inputs = conv_inputs(rng)
    with pytest.raises(ValueError, match=message):
        user_ops.flex_convolution(**inputs | {name: np.zeros(shape, inputs[name].dtype)})


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (user_ops.knn_bruteforce, ([[[0.0]]], 0), ValueError, "k must be at least 1"),
        (raw_ops.knn_bruteforce, ([[[0.0]]], 1.5), TypeError, "K must be a Python integer"),
        (raw_ops.knn_bruteforce, ([[[0.0]]], 1, "no"), TypeError, "return_timings must be True"),
        (raw_ops.knn_bruteforce, ([[0.0]], 1), ValueError, r"position must .*\[B, D, N\]"),
        (raw_ops.knn_bruteforce, (np.int32([[[0]]]), 1), TypeError, "position must .*got int32"),
        (user_ops.flex_pooling, ([[[0.0]]], [[0]]), ValueError, "neighborhood must have shape"),
        (user_ops.flex_pooling, ([[[0.0]]], [[[0.5]]]), TypeError, "neighborhood must be integers"),
    ],
)
def test_bad_argument(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments)


@both_convolutions
@pytest.mark.parametrize("k", [0, 2], ids=["centre", "neighbour"])
def test_bad_index(rng, transpose, k):
    inputs = conv_inputs(rng)
    inputs["neighborhood"][1, k, 4] = 9
    message = r"must be -1 or in \[0, 9\), got 9"
    with tf.device("/CPU:0"), pytest.raises(tf.errors.InvalidArgumentError, match=message):
        convolution(transpose)(**inputs)
