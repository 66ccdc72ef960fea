"""The voxels, neighbour lists and local shapes of every scale of a `VoxelSegmenter`."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops.convolution import flex_conv
from tf_flexops.ops.grouping import group
from tf_flexops.ops.pooling import global_pool
from tf_flexops.ops.search import is_found, knn
from tf_flexops.ops.voxels import Voxels, voxel_downsample

GROWTH = 2.5  # of the voxels' edge, from one scale to the next
# In edges. It bounds the offsets, so a sparse scan is left to the scales that fit it.
_RADIUS = 4.0
SHAPE_CHANNELS = 7


class Level(NamedTuple):
    """`voxels` merge the scale below. `positions` are centred, in units of the search radius."""

    voxels: Voxels
    positions: tf.Tensor
    neighbors: tf.Tensor
    shapes: tf.Tensor


def build_levels(
    points: tf.Tensor, row_splits: tf.Tensor, voxel_size: float, depth: int, k: int
) -> list[Level]:
    """The grids are fixed to the points' own origin, so every tile of a scan has the same."""
    levels = []
    for size in (voxel_size * GROWTH**level for level in range(depth)):
        voxels = voxel_downsample(points, size, row_splits=row_splits)
        points, row_splits = voxels.points, voxels.row_splits
        centres = global_pool(points, "mean", row_splits=row_splits)
        centred = points - tf.gather(centres, tf.ragged.row_splits_to_segment_ids(row_splits))
        positions = tf.cast(centred / (_RADIUS * size), tf.float32)
        neighbors = knn(positions, k, radius=1.0, row_splits=row_splits).indices
        levels.append(Level(voxels, positions, neighbors, _shapes(positions, neighbors)))
    return levels


def _shapes(positions: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    """How flat, level and full each neighbourhood is. One convolution cannot see that."""
    # With the features (1, p) and this filter it gives the means of offset ⊗ (1, p).
    wide = tf.cast(positions, tf.float64)
    features = tf.concat([tf.ones_like(wide[:, :1]), wide], 1)
    theta, bias = np.eye(12).reshape(3, 4, 12), np.zeros((4, 12))
    moments = flex_conv(features, wide, neighbors, theta, bias, normalize=True)
    columns, place = tf.unstack(moments, 12, 1), tf.unstack(wide, 3, 1)
    mean = columns[::4]

    def covariance(i: int, j: int) -> tf.Tensor:
        return columns[4 * i + 1 + j] - mean[i] * (place[j] + mean[j])

    pairs = {(i, j): covariance(i, j) for i in range(3) for j in range(i, 3)}
    normals = raw_ops.flexops_normals(positions, neighbors)
    normal = tf.unstack(tf.where(tf.math.is_finite(normals), normals, 0), 3, 1)
    # On a plane the terms cancel, and the root would magnify what float32 leaves of them.
    axis = [tf.cast(value, tf.float64) for value in normal]
    across = sum((1 + (i < j)) * axis[i] * axis[j] * value for (i, j), value in pairs.items())
    x, y, z = (tf.cast(value, tf.float32) for value in mean)

    def deviation(variance: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(tf.maximum(tf.cast(variance, tf.float32), 0))

    shapes = [
        tf.math.log(deviation(across) + 0.005) + 3.5,
        2 * tf.abs(normal[2]) - 1,
        5 * deviation(pairs[2, 2]),
        5 * deviation(pairs[0, 0] + pairs[1, 1]) - 2,
        8 * z,
        8 * tf.abs(x * normal[0] + y * normal[1] + z * normal[2]),
        2 * tf.reduce_mean(tf.cast(is_found(neighbors), tf.float32), 1) - 1,
    ]
    return tf.stop_gradient(tf.stack(shapes, 1))


def offsets_in_voxels(points: tf.Tensor, level: Level, voxel_size: float) -> tf.Tensor:
    """Each point's height over its voxel's mean, in edges, as `[N, 1]`; 0 if it is in none."""
    heights = points[:, 2:] - group(level.voxels.points[:, 2:], level.voxels.inverse, np.nan)
    return tf.cast(tf.where(tf.math.is_finite(heights), heights, 0) / voxel_size, tf.float32)
