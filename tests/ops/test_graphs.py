"""The ops in `tf.function` and `tf.data`."""

import numpy as np
import pytest
import tensorflow as tf

import tf_flexops as fx
from tests.helpers import assert_same, traced
from tests.ops.cases import CASES, output_and_inputs, tensors_of, with_ragged_tensors

cases = pytest.mark.parametrize("name", CASES)


@cases
def test_static_shapes_are_inferred(rng, name):
    function, inputs = output_and_inputs(name, rng, 9, "float32")
    shape = function(**inputs).shape.as_list()
    if CASES[name].function.run_time_length:
        shape[0] = None
    assert traced(function, inputs, "shape").output_shapes.as_list() == shape
    assert traced(function, inputs, "rank").output_shapes.rank == len(shape)


@cases
def test_one_graph_runs_on_any_size(device, rng, name):
    calls = CASES[name]
    graph = traced(calls.tensors, calls.inputs(rng, 9, "float32"), "rank")
    for n in (9, 70):
        inputs = calls.inputs(rng, n, "float32")
        assert_same(graph(tf.nest.map_structure(tf.constant, inputs)), calls.tensors(**inputs))


@cases
def test_in_a_dataset(rng, name):
    """A ragged argument or result is an element of the dataset as it is."""
    calls = CASES[name]
    inputs = calls.inputs(rng, 40, "float32")
    with tf.device("/CPU:0"):
        expected = calls.tensors(**inputs)
    dataset = tf.data.Dataset.from_tensors(with_ragged_tensors(inputs)).repeat(4)
    mapped = dataset.map(tf.autograph.experimental.do_not_convert(lambda x: calls.result(**x)), 2)
    assert_same(tensors_of(list(mapped)), expected * 4)


def test_channels_are_known_when_batch_and_size_are_not():
    # With AutoGraph, which rewrites the functions' control flow.
    @tf.function
    def network(features, positions, queries, splits):
        neighbors, distances = fx.knn(positions, 6, queries, radius=2)
        weights = np.ones((3, 5, 7), np.float32), np.ones((5, 7), np.float32)
        graph = positions, neighbors
        coarse = fx.flex_conv(features, *graph, *weights, query_positions=queries)
        pooled = fx.flex_pool(features, neighbors)
        return [
            distances,
            coarse,
            pooled,
            fx.flex_conv_transpose(pooled, *graph, *weights, query_positions=queries),
            fx.group(positions, neighbors, np.nan),
            fx.global_pool(features, mask=features[..., 0] > 0),
            fx.global_pool(fx.pack([features[0], features[1]])[0], row_splits=splits),
        ]

    specs = [tf.TensorSpec(shape) for shape in [(None, None, 5), (None, None, 3), (None, 11, 3)]]
    outputs = network.get_concrete_function(*specs, tf.TensorSpec([5], tf.int32)).output_shapes
    assert [tuple(shape) for shape in outputs] == [
        (None, 11, 6),
        (None, 11, 7),
        (None, 11, 5),
        (None, None, 7),
        (None, 11, 6, 3),
        (None, 5),
        (4, 5),
    ]
