"""Exact nearest neighbours."""

import math
import numbers
from typing import Any, NamedTuple

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops import _arguments as arguments
from tf_flexops.ops._arguments import TensorLike
from tf_flexops.ops._gradients import invert

METHODS = ("auto", "tree", "brute")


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
    k = arguments.check_positive_int("k", k)
    arguments.check_choice("method", method, METHODS)
    check_radius(radius)
    self_query, packed = queries is None, row_splits is not None
    if self_query and query_row_splits is not None:
        raise ValueError("query_row_splits needs queries, got none")
    if not self_query and packed != (query_row_splits is not None):
        given = "row_splits" if packed else "query_row_splits"
        raise ValueError(f"packed queries need row_splits and query_row_splits, got only {given}")
    points, queries = arguments.as_positions(points=points, queries=queries)
    splits = [
        arguments.as_splits("row_splits", row_splits),
        arguments.as_splits("query_row_splits", query_row_splits),
    ]
    radius = arguments.as_scalar("radius", math.inf if radius is None else radius, points.dtype)
    with arguments.shape_errors():
        found = raw_ops.flexops_knn(
            points, queries, radius, *splits, k, self_query=self_query, packed=packed, method=method
        )
    return Neighbors(*found)


@tf.RegisterGradient("Flexops>Knn")
def _knn_gradient(
    op: tf.Operation, _indices_grad: Any, distances_grad: tf.Tensor
) -> list[tf.Tensor | None]:
    points = op.inputs[0]
    self_query = op.get_attr("self_query")
    queries = points if self_query else op.inputs[1]
    indices, distances = op.outputs
    points_grad, queries_grad = raw_ops.flexops_knn_grad(
        points, queries, indices, *invert(points, indices, by_slot=True), distances, distances_grad
    )
    if self_query:
        return [points_grad + queries_grad, None, None, None, None]
    return [points_grad, queries_grad, None, None, None]
