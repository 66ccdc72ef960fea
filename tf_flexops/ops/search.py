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
from tf_flexops.ops._ragged import row_ids
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_scalar
from tf_flexops.ops.grouping import group

METHODS = ("auto", "tree", "brute")


class Neighbors(NamedTuple):
    """The neighbours of each query, nearest first, as `fx.knn` and `fx.radius_search` find them.

    Attributes:
        indices: int32. `indices[m, i] = j` means that point `j` is the i-th nearest to query `m`.
            `fx.knn` gives `[..., M, k]`, padded with -1, and `fx.radius_search` gives a
            `tf.RaggedTensor` `[M, None]`.
        distances: The Euclidean distance to each of them, in the same shape. Padding has +inf.

    Example:

    >>> found = fx.knn([[0.0], [1.0], [5.0]], 2, queries=[[4.0]])
    >>> isinstance(found, fx.Neighbors)
    True
    >>> found.indices.numpy().tolist(), found.distances.numpy().tolist()
    ([[2, 1]], [[1.0, 3.0]])
    """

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
    """Finds the `k` nearest points of each query.

    The search is exact in any dimension, and of two equally distant points the one with the lower
    index comes first. Each cloud of a batch is searched on its own. If fewer than `k` neighbours
    exist, the row is padded with the index -1 and the distance +inf.

    Args:
        points: float32 or float64. One cloud `[N, D]`, a batch `[B, N, D]`, or clouds of unequal
            sizes as a `tf.RaggedTensor` `[B, None, D]`. A point with a NaN or infinite coordinate
            is nobody's neighbour and has no neighbours.
        k: The number of neighbours, which may exceed `N`.
        queries: `[M, D]`, `[B, M, D]` or ragged, like `points`. By default the points are the
            queries, and each is its own first neighbour.
        radius: A scalar. Neighbours that are farther away than this are left out.
        row_splits: `[B + 1]`, if `points` are several clouds packed into `[N, D]`.
        query_row_splits: `[B + 1]`, the same for packed `queries`.
        method: `"tree"` for a spatial tree, `"brute"` to compare all pairs, or `"auto"` to choose
            by size and dimension. All give the same result.

    Returns:
        `fx.Neighbors`, of int32 `indices` and Euclidean `distances`, both `[..., M, k]`. For packed
        and ragged clouds they are `[M, k]`, and index the packed values. The distances are
        differentiable in both clouds.

    Example:

    >>> indices, distances = fx.knn([[0.0, 0.0], [3.0, 4.0]], k=3)
    >>> indices.numpy().tolist()
    [[0, 1, -1], [1, 0, -1]]
    >>> distances.numpy().tolist()
    [[0.0, 5.0, inf], [0.0, 5.0, inf]]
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
        owners = row_ids(distances, lists.splits) if lists.ragged else None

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
