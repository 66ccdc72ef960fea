"""The voxels, neighbour lists and local shapes of every scale of a `VoxelSegmenter`."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.models._narrow import where_values
from tf_flexops.ops._ragged import row_ids
from tf_flexops.ops.grouping import group
from tf_flexops.ops.pooling import global_pool
from tf_flexops.ops.search import knn
from tf_flexops.ops.voxels import Voxels, voxel_downsample

GROWTH = 2.5  # of the voxels' edge, from one scale to the next
# In edges. It bounds the offsets, so a sparse scan is left to the scales that fit it.
_RADIUS = 4.0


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
        centred = points - group(centres, row_ids(points, row_splits))
        positions = tf.cast(centred / (_RADIUS * size), tf.float32)
        neighbors = knn(positions, k, radius=1.0, row_splits=row_splits).indices
        # How flat, level and full each neighbourhood is. One convolution cannot see that.
        shapes = raw_ops.flexops_local_shapes(positions, neighbors)
        levels.append(Level(voxels, positions, neighbors, shapes))
    return levels


tf.no_gradient("Flexops>LocalShapes")


def offsets_in_voxels(points: tf.Tensor, level: Level, voxel_size: float) -> tf.Tensor:
    """Each point's height over its voxel's mean, in edges, as `[N, 1]`; 0 if it is in none."""
    heights = points[:, 2] - group(level.voxels.points[:, 2], level.voxels.inverse, np.nan)
    heights = where_values(tf.math.is_finite(heights), heights, 0)
    return tf.cast(heights / voxel_size, tf.float32)[:, tf.newaxis]
