"""The raw ops over ragged lists agree with their dense twins over the same lists, padded."""

import numpy as np
import pytest
import tensorflow as tf

from tf_flexops._library import raw_ops

N, M, D, CIN, COUT = 40, 101, 3, 5, 7
NO_SPLITS = np.zeros(0, np.int64)


class Graph:
    """Empty, short and long lists, with entries before the first list and after the last."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        lengths = self.rng.integers(0, 6, M)
        lengths[[0, 47, 48, -1]] = 0, 300, 129, 0
        self.splits = 3 + np.concatenate([[0], np.cumsum(lengths)])
        self.indices = self.rng.integers(-1, N, self.splits[-1] + 4, np.int32)
        self.points, self.queries = self.normal(N, D), self.normal(M, D)

    def normal(self, *shape):
        return self.rng.normal(size=shape)

    def padded(self, values, fill):
        listed = values[self.splits[0] : self.splits[-1]]
        return tf.RaggedTensor.from_row_splits(listed, self.splits - self.splits[0]).to_tensor(fill)

    def lists(self, ragged):
        return (self.indices, self.splits) if ragged else (self.padded(self.indices, -1),)

    def inverse(self, ragged, by_slot=False):
        lists = (*self.lists(ragged), NO_SPLITS)[:2]
        return raw_ops.flexops_invert_neighbors(self.points, *lists, ragged=ragged, by_slot=by_slot)


def call(name, ragged, *inputs, **attributes):
    return getattr(raw_ops, f"flexops_{'ragged_' * ragged}{name}")(*inputs, **attributes)


def convolve(graph, ragged):
    weights = graph.normal(D, CIN, COUT), graph.normal(CIN, COUT)
    inputs = graph.normal(N, CIN), graph.points, graph.queries, *graph.lists(ragged), *weights
    return call("flex_conv", ragged, *inputs, normalize=True)


def convolve_transposed(graph, ragged):
    weights = graph.normal(D, CIN, COUT), graph.normal(CIN, COUT)
    inputs = graph.normal(M, CIN), graph.points, graph.queries, *graph.lists(ragged), *weights
    return call("flex_conv_transpose", ragged, *inputs, *graph.inverse(ragged))


def weight_gradients(graph, ragged):
    inputs = graph.normal(N, CIN), graph.points, graph.queries, *graph.lists(ragged)
    return call("flex_conv_weight_grad", ragged, *inputs, graph.normal(M, COUT))


def distance_gradients(graph, ragged):
    edges = np.abs(graph.normal(graph.indices.size)) + 1, graph.normal(graph.indices.size)
    edges = edges if ragged else [graph.padded(values, 0) for values in edges]
    lists = *graph.lists(ragged), *graph.inverse(ragged, by_slot=True)
    return call("knn_grad", ragged, graph.points, graph.queries, *lists, *edges)


OPS = [convolve, convolve_transposed, weight_gradients, distance_gradients]


@pytest.mark.parametrize("op", OPS)
def test_twins_agree(backend, op):
    for ragged, dense in zip(op(Graph(), True), op(Graph(), False), strict=True):
        assert np.any(dense)
        np.testing.assert_allclose(ragged, dense, rtol=1e-11, atol=1e-11)


def test_slots_are_positions_in_the_flat_indices(backend):
    graph = Graph()
    inverse, splits = (part.numpy() for part in graph.inverse(True, by_slot=True))
    for point in range(N):
        expected = np.flatnonzero(graph.indices == point)
        np.testing.assert_array_equal(inverse[splits[point] : splits[point + 1]], expected)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(("place", "split"), [(0, -1), (60, 0), (-1, 10**6)])
def test_bad_splits_are_refused(op, place, split):
    graph = Graph()
    graph.splits[place] = split
    with tf.device("CPU"), pytest.raises(tf.errors.InvalidArgumentError, match="must rise"):
        op(graph, True)


def test_ragged_slots_take_no_batch():
    graph = Graph()
    graph.points, graph.splits = graph.points[np.newaxis], graph.splits[np.newaxis]
    with pytest.raises(tf.errors.InvalidArgumentError, match="must have no batch axis"):
        graph.inverse(True, by_slot=True)
