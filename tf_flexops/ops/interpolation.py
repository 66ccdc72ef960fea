"""Carrying features from one cloud to another."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_cloud_pair
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._lists import Lists
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops._shapes import one_for_each_row
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_floats, required
from tf_flexops.ops.search import knn


@layer_instead("fx.layers.KNNInterpolate")
def knn_interpolate(
    features: TensorLike,
    positions: TensorLike,
    query_positions: TensorLike,
    k: int = 3,
    *,
    row_splits: TensorLike | None = None,
    query_row_splits: TensorLike | None = None,
) -> tf.Tensor:
    """Carries features from one cloud onto the points of another.

    Each query gets the mean of the features of its `k` nearest points, weighted by 1 / distance².
    A query that lies on a point gets the features of the first such point, and a query without
    neighbours gets 0.

    Args:
        features: Of any float type, with one row for each of `positions`: `[N, C]`, `[B, N, C]`,
            or a `tf.RaggedTensor` `[B, None, C]`.
        positions: float32 or float64, where the features lie: `[N, D]`, `[B, N, D]` or ragged.
        query_positions: Where features are wanted: `[M, D]`, `[B, M, D]` or ragged.
        k: The number of neighbours.
        row_splits: `[B + 1]`, if `positions` are several clouds packed into `[N, D]`.
        query_row_splits: `[B + 1]`, the same for packed `query_positions`.

    Returns:
        `[..., M, C]`, of the features' type, and packed `[M, C]` for ragged clouds. It is
        differentiable in the features and in both clouds.

    Example:

    >>> features, positions = [[0.0], [10.0]], [[0.0], [3.0]]
    >>> fx.knn_interpolate(features, positions, [[1.0], [3.0]]).numpy().tolist()
    [[2.0], [10.0]]
    """
    (positions, features), row_splits = as_packed(
        row_splits, positions=positions, features=features
    )
    [features] = as_floats(features=features)
    pair = as_cloud_pair(
        positions=positions,
        query_positions=required("query_positions", query_positions),
        row_splits=row_splits,
        query_row_splits=query_row_splits,
    )
    pair.check()
    positions, queries, row_splits, query_row_splits, _ = pair
    neighbors, distances = knn(
        positions, k, queries, row_splits=row_splits, query_row_splits=query_row_splits
    )
    demand = "features must have one row for each of positions"
    features = one_for_each_row(demand, features, positions, channels=True)
    return raw_ops.flexops_weighted_sum(features, neighbors, _weights(distances))


def _weights(distances: tf.Tensor) -> tf.Tensor:
    """Relative to the nearest neighbour's, so that none overflows and none divides by 0."""
    nearest, others = tf.split(distances, [1, -1], -1)
    nearest = tf.where(tf.math.is_finite(nearest), nearest, 0)
    ratios = tf.square(tf.math.divide_no_nan(nearest, others))
    total = 1 + tf.reduce_sum(ratios, -1, keepdims=True)
    # A graph turns `1 / total` into a reciprocal, which TensorFlow 2.20 only approximates.
    first = tf.math.divide_no_nan(tf.ones((), total.dtype), total)
    return tf.concat([first, first * ratios], -1)


def _spread(
    rows: tf.Tensor, neighbors: tf.Tensor, weights: tf.Tensor, like: tf.Tensor
) -> tf.Tensor:
    inverse = Lists(neighbors).inverse(like, by_slot=True).as_inverse_inputs()
    return raw_ops.flexops_weighted_sum_transpose(rows, neighbors, weights, **inverse)


@gradient_of("Flexops>WeightedSum")
def _weighted_sum_gradient(op: Op) -> Gradients:
    features, neighbors, weights = op.inputs.features, op.inputs.neighbors, op.inputs.weights
    grads = {}
    if op.wants("features"):
        grads["features"] = _spread(op.upstream.output, neighbors, weights, features)
    if op.wants("weights"):
        grads["weights"] = raw_ops.flexops_neighbor_dots(
            features, neighbors, op.upstream.output, W=weights.dtype
        )
    return grads


@gradient_of("Flexops>WeightedSumTranspose")
def _transpose_gradient(op: Op) -> Gradients:
    rows, neighbors, weights = op.inputs.features, op.inputs.neighbors, op.inputs.weights
    output_grad = op.upstream.output
    return {
        "features": raw_ops.flexops_weighted_sum(output_grad, neighbors, weights),
        "weights": raw_ops.flexops_neighbor_dots(output_grad, neighbors, rows, W=weights.dtype),
    }


@gradient_of("Flexops>NeighborDots")
def _dots_gradient(op: Op) -> Gradients:
    features, neighbors, dots_grad = op.inputs.features, op.inputs.neighbors, op.upstream.dots
    return {
        "features": _spread(op.inputs.rows, neighbors, dots_grad, features),
        "rows": raw_ops.flexops_weighted_sum(features, neighbors, dots_grad),
    }
