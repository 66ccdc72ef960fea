"""The ops on one neighbour list share one inverse, whatever their widths and types."""

import gc
import itertools
import sys
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import tf_flexops as fx
from tests.helpers import assert_close, assert_same, normal, random_lists
from tf_flexops._library import raw_ops
from tf_flexops.ops._lists import Lists

INVERT = "Flexops>InvertNeighbors"
FORMS = ["dense", "batched", "int64", "ragged", "ragged int32"]


def lists(rng, form, rows=20, n=20):
    dense = random_lists(rng, (2, rows, 4) if form == "batched" else (rows, 4), n)
    if not form.startswith("ragged"):
        return tf.constant(dense, tf.int64 if form == "int64" else tf.int32)
    ragged = tf.ragged.boolean_mask(dense, dense >= 0)
    return ragged.with_row_splits_dtype(tf.int32) if form.endswith("int32") else ragged


def network_inputs(rng, form):
    rows = (2, 20) if form == "batched" else (20,)
    features, positions = normal(rng, (*rows, 2)), normal(rng, (*rows, 3), "float64")
    return tf.constant(features), tf.constant(positions), lists(rng, form)


def network(features, positions, neighbors, share=lambda neighbors: neighbors):
    def convolve(function, x, width, dtype):
        x = tf.cast(x, dtype)
        theta = tf.fill((3, x.shape[-1], width), tf.constant(0.1, dtype))
        return function(x, positions, share(neighbors), theta, theta[0], normalize=True)

    x = fx.flex_pool(features, share(neighbors), "mean")
    x = convolve(fx.flex_conv, x, 5, tf.float32)
    x = convolve(fx.flex_conv_transpose, x, 4, tf.float16)
    x = fx.flex_pool(x, share(neighbors), "max")
    x = convolve(fx.flex_conv, x, 3, tf.float64)
    return fx.flex_pool(x, share(neighbors), "sum")


def training_step(forward):
    def step(features, positions, neighbors):
        with tf.GradientTape() as tape:
            tape.watch([features, positions])
            output = forward(features, positions, neighbors)
        return tape.gradient(output, [features, positions])

    return step


def unshared(*inputs):
    """Every op gets a copy of the list, and so an inverse of its own."""
    return network(*inputs, lambda x: tf.nest.map_structure(tf.identity, x, expand_composites=True))


def loose(x):
    if isinstance(x, tf.RaggedTensor):
        return tf.RaggedTensorSpec([None, None], x.dtype, 1, x.row_splits.dtype)
    return tf.TensorSpec([None] * (x.shape.rank - 1) + [x.shape[-1]], x.dtype)


def run_counting(function, *arguments):
    """Returns the result, and the inversions in the optimised graphs that made it."""
    with context.collect_graphs(optimized=True) as graphs:
        result = function(*arguments)
    assert graphs
    return result, sum(node.op == INVERT for graph in graphs for node in graph.node)


@pytest.fixture
def eager_calls(monkeypatch):
    """A weak reference to each inverse that is made."""
    calls, invert = [], raw_ops.flexops_invert_neighbors

    def counted(*args, **kwargs):
        found = invert(*args, **kwargs)
        calls.append(weakref.ref(found.inverse))
        return found

    monkeypatch.setattr(raw_ops, "flexops_invert_neighbors", counted)
    return calls


@pytest.mark.parametrize("sizes", ["known", "unknown"])
@pytest.mark.parametrize("form", FORMS)
def test_an_optimised_training_graph_inverts_once(device, rng, form, sizes):
    inputs = network_inputs(rng, form)
    signature = list(map(loose, inputs)) if sizes == "unknown" else None
    grads, count = run_counting(tf.function(training_step(network), signature, False), *inputs)
    assert count == 1
    for grad, expected in zip(grads, training_step(unshared)(*inputs), strict=True):
        assert_close(grad, expected.numpy(), expected.dtype.name)


@pytest.mark.parametrize("form", ["dense", "ragged"])
def test_a_tape_around_a_graph_inverts_once(device, rng, form):
    inputs = network_inputs(rng, form)
    forward = tf.function(network, list(map(loose, inputs)), False)
    assert run_counting(training_step(forward), *inputs)[1] == 1


@pytest.mark.parametrize("form", FORMS)
def test_an_eager_tape_inverts_once_for_all_steps(device, rng, form, eager_calls):
    inputs = network_inputs(rng, form)
    expected = training_step(unshared)(*inputs)
    assert len(eager_calls) == 6
    eager_calls.clear()
    for _ in range(2):
        assert_same(training_step(network)(*inputs), expected)
    assert len(eager_calls) == 1


@pytest.mark.parametrize("form", ["dense", "ragged"])
def test_a_keras_model_inverts_once(device, rng, form):
    inputs = network_inputs(rng, form)
    x, positions = keras.Input((2,)), keras.Input((3,), dtype="float64")
    neighbors = keras.Input((None,), dtype="int32", ragged=form == "ragged")
    y = fx.layers.FlexConv(4)([x, positions, neighbors])
    y = fx.layers.FlexPool()([y, neighbors])
    y = fx.layers.FlexConvTranspose(3, dtype="mixed_float16")([y, positions, neighbors])
    model = keras.Model([x, positions, neighbors], fx.layers.FlexPool("mean")([y, neighbors]))
    step = tf.function(training_step(lambda *x: model(list(x))), list(map(loose, inputs)), False)
    assert run_counting(step, *inputs)[1] == 1


def test_equal_constants_are_merged_by_the_optimiser(rng):
    """Each op converts a NumPy array anew."""
    features, positions, neighbors = network_inputs(rng, "dense")
    step = tf.function(lambda *x: training_step(network)(*x, neighbors.numpy()), autograph=False)
    assert run_counting(step, features, positions)[1] <= 1  # or folded into a constant


def test_gathers_and_distances_share_the_inverse_by_slot(rng, eager_calls):
    points = tf.constant(normal(rng, (20, 3)))
    with tf.GradientTape() as tape:
        tape.watch(points)
        indices, distances = fx.knn(points, 4)
        outputs = [distances, fx.group(points, indices), fx.group(points[:, 0], indices)]
    tape.gradient(outputs, points)
    assert len(eager_calls) == 1


@pytest.mark.parametrize("form", ["dense", "batched", "ragged"])
def test_one_list_into_arrays_of_different_lengths(device, rng, form):
    """A graph with unknown sizes cannot see that the lengths differ."""
    neighbors = lists(rng, form, rows=7, n=10)

    def step(a, b, neighbors):
        with tf.GradientTape() as tape:
            tape.watch([a, b])
            outputs = [fx.flex_pool(a, neighbors), fx.flex_pool(b, neighbors, "mean")]
            outputs += [fx.group(x, neighbors) for x in (a, b)]
        return tape.gradient([getattr(output, "values", output) for output in outputs], [a, b])

    batch = (2,) if form == "batched" else ()
    short, long = (tf.constant(normal(rng, (*batch, n, 2))) for n in (10, 15))
    graph = tf.function(step, list(map(loose, (short, long, neighbors))), False)
    for arrays in [(short, long), (long, short)]:
        assert_same(graph(*arrays, neighbors), step(*arrays, neighbors))


def test_a_second_transposed_convolution_still_checks_the_indices(simd_level):
    def spread(queries, *clouds):
        neighbors, weights = tf.constant([[4]]), (np.float32([[[1]]]), np.float32([[1]]))
        return [
            fx.flex_conv_transpose(queries, cloud, neighbors, *weights, query_positions=queries)
            for cloud in clouds
        ]

    graph = tf.function(spread, [tf.TensorSpec([None, 1])] * 3, False)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"in \[0, 3\), got 4"):
        graph(tf.zeros((1, 1)), tf.zeros((5, 1)), tf.zeros((3, 1)))


def test_lists_with_the_same_values_and_other_splits_share_nothing():
    features, values = tf.constant([[1.0], [2.0]]), tf.constant([0, 1, 1])
    for splits, expected in [([0, 1, 3], [[1], [20]]), ([0, 2, 3], [[1], [11]])]:
        with tf.GradientTape() as tape:
            tape.watch(features)
            sums = fx.flex_pool(features, tf.RaggedTensor.from_row_splits(values, splits), "sum")
        grad = tape.gradient(sums, features, tf.constant([[1.0], [10.0]]))
        assert grad.numpy().tolist() == expected


def test_a_list_that_changes_is_inverted_anew():
    features, neighbors = tf.Variable([[1.0], [2.0]]), tf.Variable([[0]])
    for index in (0, 1):
        neighbors.assign([[index]])
        with tf.GradientTape() as tape:
            output = fx.flex_pool(features, neighbors)
        assert tape.gradient(output, features).numpy().ravel().tolist() == [1 - index, index]


def test_an_inverse_made_in_a_branch_or_loop_stays_there(rng):
    features, positions, neighbors = network_inputs(rng, "dense")

    def forward(features, positions, neighbors):
        def spread(x):
            theta = tf.fill((3, 2, 2), 0.1)
            return fx.flex_conv_transpose(x, positions, neighbors, theta, theta[0])

        x = tf.cond(features[0, 0] < 100, lambda: spread(features), lambda: features)
        x = spread(x)
        [x] = tf.while_loop(lambda x: True, lambda x: [spread(x)], [x], maximum_iterations=2)
        return fx.flex_pool(x, neighbors, "sum")

    inputs = features, positions, neighbors
    grads = tf.function(training_step(forward), list(map(loose, inputs)), False)(*inputs)
    for grad, expected in zip(grads, training_step(forward)(*inputs), strict=True):
        assert_close(grad, expected.numpy(), expected.dtype.name, computed_in="float32")


def test_the_inverse_is_freed_with_its_list(rng, eager_calls):
    inputs = network_inputs(rng, "int64")
    gc.disable()  # it must not wait for a collection
    try:
        training_step(network)(*inputs)
        assert eager_calls[0]() is not None
        del inputs
        assert eager_calls[0]() is None
    finally:
        gc.enable()


def test_a_loop_that_gives_the_same_indices_new_splits_keeps_one_inverse(eager_calls):
    features, values = tf.Variable([[1.0], [2.0]]), tf.constant([0, 1, 1])
    for _ in range(3):
        with tf.GradientTape() as tape:
            output = fx.flex_pool(features, tf.RaggedTensor.from_row_splits(values, [0, 1, 3]))
        tape.gradient(output, features)
    assert [inverse() is not None for inverse in eager_calls] == [False, False, True]


def test_another_thread_may_replace_the_inverse_at_any_moment():
    """A trace function stands in for that thread, and runs before one Python call after another."""
    shared, short, long = Lists(tf.constant([[0]])), tf.ones((1, 1)), tf.ones((2, 1))

    def interrupt(*_):
        if next(calls) == moment:
            shared.inverse(long)

    previous = sys.gettrace()
    for moment in itertools.count():
        shared.inverse(short)
        calls = itertools.count()
        sys.settrace(interrupt)
        try:
            inverse = shared.inverse(short)
        finally:
            sys.settrace(previous)
        assert inverse.splits.numpy().tolist() == [0, 1]
        if next(calls) <= moment:
            break
    assert moment > 0
