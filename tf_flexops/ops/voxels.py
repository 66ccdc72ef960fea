"""Averaging a cloud over a grid of voxels."""

import math
import numbers
from typing import Any, NamedTuple

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_points, as_splits
from tf_flexops.ops._gradients import Gradients, Op, divide_rows, gradient_of
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops._shapes import shape_errors, shape_of
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_floats, as_scalar
from tf_flexops.ops.grouping import group

# The ops read sizes and row splits on the host. Left to TensorFlow, they would be computed on a
# GPU, and each would cost a wait for it.
_HOST = "/CPU:0"


class Voxels(NamedTuple):
    """The occupied voxels of one or more clouds, as `fx.voxel_downsample` gives them.

    Attributes:
        points: `[V, D]`, the mean position of the points in each voxel.
        features: `[V, C]`, the mean of their features, or None if no features were given.
        inverse: int32 `[N]`, the voxel of each point. It is -1 for a point that is not finite.
        row_splits: int64 `[B + 1]`, where the voxels of each cloud start.

    Example:

    >>> voxels = fx.voxel_downsample([[2.5], [-0.5], [2.0]], 1.0)
    >>> isinstance(voxels, fx.Voxels)
    True
    >>> fx.group(voxels.points, voxels.inverse).numpy().tolist()  # back to the points
    [[2.25], [-0.5], [2.25]]
    """

    points: tf.Tensor
    features: tf.Tensor | None
    inverse: tf.Tensor
    row_splits: tf.Tensor


def check_voxel_size(voxel_size: Any) -> None:
    if isinstance(voxel_size, numbers.Real) and not float(voxel_size) > 0:
        raise ValueError(f"voxel_size must be above 0, got {voxel_size}")


@layer_instead("fx.layers.VoxelDownsample")
def voxel_downsample(
    points: TensorLike,
    voxel_size: TensorLike,
    *,
    features: TensorLike | None = None,
    row_splits: TensorLike | None = None,
) -> Voxels:
    """Merges the points that lie in the same cell of a regular grid into their mean.

    The cell of a point `p` is `floor(p / voxel_size)`. Points of different clouds are never
    merged. There is no dense batch axis, because the clouds end up with unequal sizes.

    Args:
        points: float32 or float64. One cloud `[N, D]`, or several as a `tf.RaggedTensor`
            `[B, None, D]`. A point with a NaN or infinite coordinate is in no voxel.
        voxel_size: The length of a voxel's edge, above 0.
        features: `[N, C]` or ragged like `points`, of any float type. They are averaged too.
        row_splits: `[B + 1]`, if `points` are several clouds packed into `[N, D]`.

    Returns:
        `fx.Voxels`, packed and in the order of each voxel's first point. The mean positions and
        features are differentiable.

    Example:

    >>> voxels = fx.voxel_downsample([[2.5], [-0.5], [2.0]], 1.0)
    >>> voxels.points.numpy().tolist(), voxels.inverse.numpy().tolist()
    ([[2.25], [-0.5]], [0, 1, 0])
    """
    check_voxel_size(voxel_size)
    (points, features), row_splits = as_packed(row_splits, points=points, features=features)
    points = as_points("points", points)
    if features is not None:
        [features] = as_floats(features=features)
    shape, is_eager = shape_of(points), tf.executing_eagerly()
    with tf.device(_HOST):
        voxel_size = as_scalar("voxel_size", voxel_size, points.dtype)
        if row_splits is None:
            # Whatever the rank, so that the op is the one to complain of it.
            row_splits = [
                0,
                math.prod(shape[:1]) if is_eager else tf.reduce_prod(shape[:1]),
            ]
        row_splits = as_splits("row_splits", row_splits)
    with shape_errors():
        inverse, splits = raw_ops.flexops_voxelize(points, voxel_size, row_splits)
        with tf.device(_HOST):
            splits = tf.identity(splits)  # the one wait for a GPU
        count = count_voxels(splits)
        if features is not None:
            features = raw_ops.flexops_voxel_means(features, inverse, count).means
        means = raw_ops.flexops_voxel_means(points, inverse, count).means
    return Voxels(means, features, inverse, splits)


def count_voxels(row_splits: tf.Tensor) -> tf.Tensor:
    """The last of the row splits, without sending them to a GPU and back."""
    with tf.device(_HOST):
        return tf.reduce_max(row_splits, 0)  # quicker than a slice


def merge_voxels(features: tf.Tensor, voxels: Voxels) -> tf.Tensor:
    """The means of further features over voxels that are known already."""
    count = count_voxels(voxels.row_splits)
    return raw_ops.flexops_voxel_means(features, voxels.inverse, count).means


tf.no_gradient("Flexops>Voxelize")


@gradient_of("Flexops>VoxelMeans")
def _voxel_means_gradient(op: Op) -> Gradients:
    return {"features": group(divide_rows(op.upstream.means, op.outputs.counts), op.inputs.voxels)}
