"""Exact nearest neighbours."""

import math
import numbers
from typing import Any, NamedTuple

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_cloud_pair, as_splits
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._lists import Lists, inverse_of, lists_of
from tf_flexops.ops._options import check_choice, check_positive_int
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_scalar
from tf_flexops.ops.grouping import group

METHODS = ("auto", "tree", "brute")


class Neighbors(NamedTuple):
    """Each query's neighbours, nearest first. A missing one has index -1 and distance +inf."""

    indices: tf.Tensor | tf.RaggedTensor
    distances: tf.Tensor | tf.RaggedTensor


def is_found(indices: tf.Tensor) -> tf.Tensor:
    # TensorFlow would compare int32 in host memory.
    return tf.cast(indices, tf.float32) >= 0


def check_radius(radius: Any) -> None:
    if isinstance(radius, numbers.Real) and not float(radius) >= 0:
        raise ValueError(f"radius must be 0 or more, got {radius}")


@layer_instead("fx.layers.KNN")
def knn(
    points: TensorLike,
    k: int,
    queries: TensorLike | None = None,
    *,
    radius: TensorLike | None = None,
    row_splits: TensorLike | None = None,
    query_row_splits: TensorLike | None = None,
    method: str = "auto",
) -> Neighbors:
    """Finds each query's `k` nearest points, exactly. Ties go to the lower index.

    >>> indices, distances = knn([[0.0, 0.0], [3.0, 4.0]], k=3)
    >>> indices.numpy().tolist(), distances.numpy().tolist()
    ([[0, 1, -1], [1, 0, -1]], [[0.0, 5.0, inf], [0.0, 5.0, inf]])

    Args:
        points: `[N, D]` or `[B, N, D]`, float32 or float64. A point with a NaN or infinite
            coordinate is no neighbour and has none.
        k: the number of neighbours, which may exceed N.
        queries: `[M, D]` or `[B, M, D]`. By default the points, each its own first neighbour.
        radius: keeps only neighbours whose returned distance is at most this.
        row_splits: `[B + 1]`, to search packed `[P, D]` clouds, each on its own.
        query_row_splits: the same for packed `queries`.
        method: "auto", "tree" or "brute". All give the same result.

    Returns:
        int32 indices and Euclidean distances, both `[..., M, k]`. Distances are differentiable.
    """
    k = check_positive_int("k", k)
    check_choice("method", method, METHODS)
    check_radius(radius)
    self_query = queries is None
    points, queries, row_splits, query_row_splits, _ = as_cloud_pair(
        points=points, queries=queries, row_splits=row_splits, query_row_splits=query_row_splits
    )
    packed = row_splits is not None
    splits = [
        as_splits("row_splits", row_splits),
        as_splits("query_row_splits", query_row_splits),
    ]
    radius = as_scalar("radius", math.inf if radius is None else radius, points.dtype)
    with shape_errors():
        found = raw_ops.flexops_knn(
            points, queries, radius, *splits, k, self_query=self_query, packed=packed, method=method
        )
    return Neighbors(*found)


def distance_gradients(
    points: tf.Tensor,
    queries: tf.Tensor,
    lists: Lists,
    distances: tf.Tensor,
    distances_grad: tf.Tensor,
    inverse: Lists | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Takes the gradient of a search's distances back to its points and its queries.

    Distances and their gradient have the shape of `lists.indices`. `inverse` is by slot.
    """
    if inverse is None:
        inverse = lists.inverse(points, by_slot=True)
    op = raw_ops.flexops_ragged_knn_grad if lists.ragged else raw_ops.flexops_knn_grad
    inputs = lists.inputs() | inverse.as_inverse_inputs()
    grads = op(points, queries, **inputs, distances=distances, distances_grad=distances_grad)
    return grads.points_grad, grads.queries_grad


def search_gradients(op: Op, lists: Lists) -> Gradients:
    """The gradients of a search op that found `lists`."""
    points, self_query = op.inputs.points, op.attribute("self_query")
    queries = points if self_query else op.inputs.queries
    points_grad, queries_grad = distance_gradients(
        points, queries, lists, op.outputs.distances, op.upstream.distances
    )
    if self_query:
        return {"points": points_grad + queries_grad}
    return {"points": points_grad, "queries": queries_grad}


@gradient_of("Flexops>Knn")
def _knn_gradient(op: Op) -> Gradients:
    return search_gradients(op, Lists(op.outputs.indices))


@gradient_of("Flexops>KnnGrad", "Flexops>RaggedKnnGrad")
def _knn_grad_gradient(op: Op) -> Gradients:
    """Differentiates the sum over pairs of `offset · move * distances_grad / distance`.

    A pair's offset is its point less its query, and its move the same of the upstream gradients.
    """
    lists, distances, distances_grad = lists_of(op), op.inputs.distances, op.inputs.distances_grad
    moves = op.upstream.points_grad, op.upstream.queries_grad
    grads = {}
    if op.wants("points", "queries"):
        grads["points"], grads["queries"] = distance_gradients(
            *moves, lists, distances, distances_grad, inverse_of(op)
        )
    if op.wants("distances", "distances_grad"):
        apart = (distances > 0) & tf.math.is_finite(distances)
        lengths = tf.where(apart, distances, 1)
        owners = _row_of_each_edge(lists.splits, distances) if lists.ragged else None

        def differences(at_points: tf.Tensor, at_queries: tf.Tensor) -> tf.Tensor:
            centres = group(at_queries, owners) if lists.ragged else tf.expand_dims(at_queries, -2)
            return tf.where(tf.expand_dims(apart, -1), group(at_points, lists.indices) - centres, 0)

        # D values for each edge, since expanding the product into dots would cancel far from the
        # origin.
        products = differences(op.inputs.points, op.inputs.queries) * differences(*moves)
        stretches = tf.reduce_sum(products, -1) / lengths
        grads["distances_grad"] = stretches
        grads["distances"] = -stretches * (tf.where(apart, distances_grad, 0) / lengths)
    return grads


def _row_of_each_edge(splits: tf.Tensor, per_edge: tf.Tensor) -> tf.Tensor:
    # Unlike that of `tf.repeat`, this result has a shape that XLA knows.
    return tf.searchsorted(splits[1:-1], tf.range(tf.size(per_edge, tf.int64)), "right")
