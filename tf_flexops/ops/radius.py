"""Every neighbour within a radius, in lists of any length."""

import numpy as np
import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_cloud_pair, as_splits
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._lists import Lists
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_scalar
from tf_flexops.ops.search import Neighbors, check_radius, search_gradients


@layer_instead("fx.layers.RadiusSearch")
def radius_search(
    points: TensorLike,
    radius: TensorLike,
    queries: TensorLike | None = None,
    *,
    row_splits: TensorLike | None = None,
    query_row_splits: TensorLike | None = None,
) -> Neighbors:
    """Finds every point within `radius` of each query, however many there are.

    The search is exact in any dimension, and follows the rules of `fx.knn`: row `m` is row `m` of
    `fx.knn(points, N, radius=radius)` without its padding. The nearest point comes first, and of
    two equally distant points the one with the lower index. The lists can be given to every op
    and layer that takes `neighbors`. XLA cannot compile this function, because the length of its
    result depends on the data.

    Args:
        points: float32 or float64. One cloud `[N, D]`, or several as a `tf.RaggedTensor`
            `[B, None, D]`, each of which is searched on its own. A point with a NaN or infinite
            coordinate is nobody's neighbour and has no neighbours.
        radius: A number, or one for each query: `[M]`, or `[B, None]` for ragged clouds. A point
            is a neighbour if its returned distance is at most this. It may be 0 or infinite, and
            it gets no gradient.
        queries: `[M, D]`, or a `tf.RaggedTensor` `[B, None, D]`. By default they are the points
            themselves, and each is its own first neighbour.
        row_splits: `[B + 1]`, if `points` holds packed clouds. Cloud `b` is the rows from
            `row_splits[b]` to `row_splits[b + 1]`.
        query_row_splits: The same for packed `queries`.

    Returns:
        `fx.Neighbors` of int32 indices and Euclidean distances, both a `tf.RaggedTensor`
        `[M, None]`. For several clouds, rows and indices count through all of them. The distances
        are differentiable in the points and the queries.

    Raises:
        ValueError: If a radius is negative or NaN. A radius in a tensor is checked only when the
            op runs, which raises `tf.errors.InvalidArgumentError`.
        tf.errors.ResourceExhaustedError: If the neighbours cannot fit in memory.

    Example:

    >>> line = [[0.0], [1.0], [3.0], [9.0]]
    >>> indices, distances = fx.radius_search(line, 2.0)
    >>> indices.to_list()
    [[0, 1], [1, 0, 2], [2, 1], [3]]
    >>> distances.to_list()
    [[0.0, 1.0], [0.0, 1.0, 2.0], [0.0, 2.0], [0.0]]
    >>> fx.radius_search(line, [0.5, 4.0], queries=[[5.0], [5.0]]).indices.to_list()
    [[], [2, 1, 3]]
    """
    self_query = queries is None
    if self_query:
        (points, radius), row_splits = as_packed(row_splits, points=points, radius=radius)
    else:
        (queries, radius), query_row_splits = as_packed(
            query_row_splits, "query_row_splits", queries=queries, radius=radius
        )
    clouds = as_cloud_pair(
        points=points, queries=queries, row_splits=row_splits, query_row_splits=query_row_splits
    )
    if clouds.points.shape.rank == 3:
        raise ValueError(
            f"points must have shape [N, D], got {clouds.points.shape.as_list()}. Ragged lists "
            "have no batch axis, so give a batch as tf.RaggedTensor.from_tensor(points)."
        )
    radii = as_scalar("radius", radius, clouds.points.dtype)
    if not any(map(tf.is_tensor, tf.nest.flatten(radius))):
        check_radius(np.min(radius, initial=0))
    with shape_errors():
        found = raw_ops.flexops_radius_search(
            clouds.points,
            clouds.queries,
            radii,
            as_splits("row_splits", clouds.row_splits),
            as_splits("query_row_splits", clouds.query_row_splits),
            self_query=self_query,
            packed=clouds.row_splits is not None,
        )
    indices = tf.RaggedTensor.from_row_splits(found.indices, found.neighbor_splits, validate=False)
    return Neighbors(indices, indices.with_values(found.distances))


@gradient_of("Flexops>RadiusSearch")
def _radius_search_gradient(op: Op) -> Gradients:
    return search_gradients(op, Lists(op.outputs.indices, op.outputs.neighbor_splits))
