"""Choosing a subset of each cloud's points."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_points, as_splits, is_real
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_integers
from tf_flexops.ops.search import is_found, knn


@layer_instead("fx.layers.Downsample")
def farthest_point_sample(
    points: TensorLike, num_samples: TensorLike, *, row_splits: TensorLike | None = None
) -> tf.Tensor:
    """Chooses points that cover each cloud evenly.

    It takes the cloud's first finite point, and then always the point that is farthest from all
    those taken so far. The result is exact, and ties go to the lower index. The first `n` indices
    of a larger sample are the sample of size `n`.

    Args:
        points: float32 or float64. One cloud `[N, D]`, a batch `[B, N, D]`, or clouds of unequal
            sizes as a `tf.RaggedTensor` `[B, None, D]`. A point with a NaN or infinite coordinate
            is never taken.
        num_samples: How many points to take from each cloud. Packed and ragged clouds may each
            have their own number, given as `[B]`.
        row_splits: `[B + 1]`, if `points` are several clouds packed into `[N, D]`.

    Returns:
        int32 indices, `[num_samples]` or `[B, num_samples]`. The samples of packed and ragged
        clouds follow one another on one axis, and index the packed values. No index repeats, and
        a cloud with too few points is padded with -1.

    Example:

    >>> fx.farthest_point_sample([[0.0], [1.0], [9.0]], 4).numpy().tolist()
    [0, 2, 1, -1]
    """
    points, row_splits = _as_clouds(points, row_splits)
    with shape_errors():
        return raw_ops.flexops_farthest_point_sample(
            points, *_counts_and_splits(num_samples, row_splits), packed=row_splits is not None
        )


@layer_instead('fx.layers.Downsample with method="inverse_density"')
def inverse_density_sample(
    points: TensorLike,
    num_samples: TensorLike,
    *,
    seed: TensorLike,
    k: int = 8,
    row_splits: TensorLike | None = None,
) -> tf.Tensor:
    """Draws points at random and without replacement, favouring those in sparse regions.

    A point's weight is the sum of the distances to its `k` nearest points. Points of weight 0,
    which lie on all their neighbours, are drawn last.

    Args:
        points: float32 or float64. One cloud `[N, D]`, a batch `[B, N, D]`, or clouds of unequal
            sizes as a `tf.RaggedTensor` `[B, None, D]`. A point with a NaN or infinite coordinate
            is never taken.
        num_samples: How many points to take from each cloud. Packed and ragged clouds may each
            have their own number, given as `[B]`.
        seed: Two integers, as `tf.random.stateless_uniform` takes them. The same seed gives the
            same sample.
        k: The number of neighbours that make a weight, including the point itself.
        row_splits: `[B + 1]`, if `points` are several clouds packed into `[N, D]`.

    Returns:
        int32 indices, in the shape and with the padding that `fx.farthest_point_sample` gives.

    Example:

    >>> fx.inverse_density_sample([[0.0], [0.0], [5.0]], 3, seed=[1, 2], k=2).numpy().tolist()
    [2, 0, 1]
    """
    points, row_splits = _as_clouds(points, row_splits)
    indices, distances = knn(tf.stop_gradient(points), k, row_splits=row_splits)
    weights = tf.cast(tf.reduce_sum(tf.where(is_found(indices), distances, 0), -1), tf.float64)
    return _draw(points, weights, num_samples, seed, row_splits)


def random_sample(
    points: TensorLike,
    num_samples: TensorLike,
    *,
    seed: TensorLike,
    row_splits: TensorLike | None = None,
) -> tf.Tensor:
    """Draws as `inverse_density_sample` does, but with equal weights."""
    points, row_splits = _as_clouds(points, row_splits)
    return _draw(points, 1.0, num_samples, seed, row_splits)


def _as_clouds(
    points: TensorLike, row_splits: TensorLike | None
) -> tuple[tf.Tensor, tf.Tensor | None]:
    [points], row_splits = as_packed(row_splits, points=points)
    return as_points("points", points), row_splits


def _draw(
    points: tf.Tensor,
    weights: TensorLike,
    num_samples: TensorLike,
    seed: TensorLike,
    row_splits: TensorLike | None,
) -> tf.Tensor:
    seed = as_integers("seed", seed, tf.int64)
    if not seed.shape.is_compatible_with([2]):
        raise ValueError(f"seed must have shape [2], got {seed.shape}")
    real = is_real(points)[..., 0]
    uniform = _uniform(tf.shape(real, tf.int64), seed)
    # The same order as u^(1/weight), which would underflow. u < 1, so weight 0 gives -inf.
    scores = tf.where(real, tf.math.log(uniform) / weights, float("nan"))
    with shape_errors():
        return raw_ops.flexops_highest_scores(
            scores, *_counts_and_splits(num_samples, row_splits), packed=row_splits is not None
        )


def _uniform(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """The float64 numbers of `stateless_uniform`, which XLA would make from other bits."""
    bits = tf.random.stateless_uniform(shape, seed, None, None, tf.int64, alg="philox")
    high = tf.bitwise.bitwise_and(bits, 2**20 - 1)
    low = tf.bitwise.bitwise_and(tf.bitwise.right_shift(bits, 32), 2**32 - 1)
    return tf.cast(high * 2**32 + low, tf.float64) * 2.0**-52


def _counts_and_splits(
    num_samples: TensorLike, row_splits: TensorLike | None
) -> tuple[tf.Tensor, tf.Tensor]:
    counts = as_integers("num_samples", num_samples, tf.int64)
    return counts, as_splits("row_splits", row_splits)


tf.no_gradient("Flexops>FarthestPointSample")
tf.no_gradient("Flexops>HighestScores")
