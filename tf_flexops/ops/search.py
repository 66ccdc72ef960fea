"""Exact nearest neighbours."""

import math
import numbers
from typing import Any, NamedTuple

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_cloud_pair, as_splits
from tf_flexops.ops._gradients import invert, is_wanted
from tf_flexops.ops._options import check_choice, check_positive_int
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._tensors import TensorLike, as_scalar
from tf_flexops.ops.grouping import group

METHODS = ("auto", "tree", "brute")
_POINTS, _QUERIES, _DISTANCES, _DISTANCES_GRAD = 0, 1, 5, 6  # among KnnGrad's inputs


class Neighbors(NamedTuple):
    """Each query's neighbours, nearest first. A missing one has index -1 and distance +inf."""

    indices: tf.Tensor
    distances: tf.Tensor


def is_found(indices: tf.Tensor) -> tf.Tensor:
    # TensorFlow would compare int32 in host memory.
    return tf.cast(indices, tf.float32) >= 0


def check_radius(radius: Any) -> None:
    if isinstance(radius, numbers.Real) and not float(radius) >= 0:
        raise ValueError(f"radius must be 0 or more, got {radius}")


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
    points: tf.Tensor, queries: tf.Tensor, found: Neighbors, distances_grad: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Takes the gradient of a search's distances back to its points and its queries."""
    inverse = invert(points, found.indices, by_slot=True)
    return raw_ops.flexops_knn_grad(
        points, queries, found.indices, *inverse, found.distances, distances_grad
    )


@tf.RegisterGradient("Flexops>Knn")
def _knn_gradient(
    op: tf.Operation, _indices_grad: Any, distances_grad: tf.Tensor
) -> list[tf.Tensor | None]:
    points = op.inputs[0]
    self_query = op.get_attr("self_query")
    queries = points if self_query else op.inputs[1]
    found = Neighbors(*op.outputs)
    points_grad, queries_grad = distance_gradients(points, queries, found, distances_grad)
    if self_query:
        return [points_grad + queries_grad, None, None, None, None]
    return [points_grad, queries_grad, None, None, None]


@tf.RegisterGradient("Flexops>KnnGrad")
def _knn_grad_gradient(
    op: tf.Operation, point_moves: tf.Tensor, query_moves: tf.Tensor
) -> list[tf.Tensor | None]:
    """Differentiates the sum over pairs of `offset · move * distances_grad / distance`.

    A pair's offset is its point less its query, and its move the same of the upstream gradients.
    """
    points, queries, indices, *inverse, distances, distances_grad = op.inputs
    grads: list[tf.Tensor | None] = [None] * len(op.inputs)
    if is_wanted(op, _POINTS, _QUERIES):
        grads[_POINTS], grads[_QUERIES] = raw_ops.flexops_knn_grad(
            point_moves, query_moves, indices, *inverse, distances, distances_grad
        )
    if is_wanted(op, _DISTANCES, _DISTANCES_GRAD):
        apart = (distances > 0) & tf.math.is_finite(distances)
        lengths = tf.where(apart, distances, 1)

        def differences(at_points: tf.Tensor, at_queries: tf.Tensor) -> tf.Tensor:
            pairs = group(at_points, indices) - tf.expand_dims(at_queries, -2)
            return tf.where(tf.expand_dims(apart, -1), pairs, 0)

        # [M, K, D], since expanding the product into dots would cancel far from the origin.
        products = differences(points, queries) * differences(point_moves, query_moves)
        stretches = tf.reduce_sum(products, -1) / lengths
        grads[_DISTANCES_GRAD] = stretches
        grads[_DISTANCES] = -stretches * (tf.where(apart, distances_grad, 0) / lengths)
    return grads
