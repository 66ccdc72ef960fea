"""Measures of a cloud's shape."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_cloud_pair, as_points
from tf_flexops.ops._lists import own_lists
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, required
from tf_flexops.ops.grouping import group
from tf_flexops.ops.pooling import global_pool
from tf_flexops.ops.search import is_found, knn


@layer_instead(None)
def chamfer_distance(
    a: TensorLike,
    b: TensorLike,
    *,
    a_row_splits: TensorLike | None = None,
    b_row_splits: TensorLike | None = None,
) -> tf.Tensor:
    """Measures how far apart two clouds are.

    It is the mean squared distance from each point of `a` to the nearest point of `b`, plus the
    same mean from `b` to `a`. Points with a NaN or infinite coordinate are left out, and the
    result is 0 if either cloud is empty.

    Args:
        a: float32 or float64. One cloud `[N, D]`, a batch `[B, N, D]`, or clouds of unequal sizes
            as a `tf.RaggedTensor` `[B, None, D]`.
        b: `[M, D]`, `[B, M, D]` or ragged, like `a`.
        a_row_splits: `[B + 1]`, if `a` is several clouds packed into `[N, D]`.
        b_row_splits: `[B + 1]`, the same for `b`.

    Returns:
        A scalar for one pair of clouds, and otherwise `[B]`. It is differentiable in both clouds.

    Example:

    >>> float(fx.chamfer_distance([[0.0], [2.0]], [[3.0]]))  # (9 + 1) / 2 + 1
    6.0
    """
    pair = as_cloud_pair(
        a=a, b=required("b", b), a_row_splits=a_row_splits, b_row_splits=b_row_splits
    )
    pair.check()
    a, b, a_row_splits, b_row_splits, _ = pair
    to_a = _mean_squared_distance(a, b, a_row_splits, b_row_splits)
    return tf.cast(to_a + _mean_squared_distance(b, a, b_row_splits, a_row_splits), a.dtype)


def _mean_squared_distance(
    points: tf.Tensor, queries: tf.Tensor, splits: TensorLike, query_splits: TensorLike
) -> tf.Tensor:
    indices = knn(points, 1, queries, row_splits=splits, query_row_splits=query_splits).indices
    found = is_found(indices)
    # Not from the distances: their square would have no second derivative where points meet.
    offsets = tf.squeeze(group(points, indices), -2) - queries
    squares = raw_ops.flexops_neighbor_dots(offsets, own_lists(found), offsets, W=tf.float64)
    means = global_pool(squares, "mean", mask=tf.squeeze(found, -1), row_splits=query_splits)
    return tf.squeeze(means, -1)


@layer_instead(None)
def estimate_normals(
    points: TensorLike, k: int = 16, *, row_splits: TensorLike | None = None
) -> tf.Tensor:
    """Estimates the surface normal at each point, by fitting a plane to its nearest points.

    Args:
        points: float32 or float64. One cloud `[N, 3]`, a batch `[B, N, 3]`, or clouds of unequal
            sizes as a `tf.RaggedTensor` `[B, None, 3]`.
        k: The number of points that each plane is fitted to, including the point itself.
        row_splits: `[B + 1]`, if `points` are several clouds packed into `[N, 3]`.

    Returns:
        Unit vectors with z ≥ 0, in the shape of `points`, and packed `[N, 3]` for ragged clouds.
        A point with fewer than three neighbours gets 0. The normals have no gradient.

    Example:

    >>> fx.estimate_normals([[0.0, 0, 5], [1, 0, 5], [0, 1, 5]]).numpy()[0].tolist()
    [0.0, 0.0, 1.0]
    """
    [points], row_splits = as_packed(row_splits, points=points)
    points = tf.stop_gradient(as_points("points", points))
    neighbors = knn(points, k, row_splits=row_splits).indices
    with shape_errors():
        return raw_ops.flexops_normals(points, neighbors)


tf.no_gradient("Flexops>Normals")
