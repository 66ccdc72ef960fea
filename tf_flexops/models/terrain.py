"""The ground and the canopy around each point of a scan, for a labeller on a `FlexSegmenter`."""

import math
from typing import NamedTuple

import tensorflow as tf

from tf_flexops.ops.grouping import group
from tf_flexops.ops.pooling import flex_pool
from tf_flexops.ops.search import knn
from tf_flexops.ops.voxels import count_voxels, voxel_downsample

# In units of the finest cell. Small cells follow the terrain; large ones reach past a roof.
_CELL_SIZES = (1, 2, 4, 8, 16, 32)
LEVELS = 3 * len(_CELL_SIZES)


class Terrain(NamedTuple):
    """Elevations `[V, L]` for each of the finest map cells, and each point's cell `[N]`."""

    levels: tf.Tensor
    cells: tf.Tensor

    def of(self, rows: tf.Tensor) -> "Terrain":
        """The same for some of the points."""
        return self._replace(cells=tf.gather(self.cells, rows))

    def heights(self, positions: tf.Tensor) -> tf.Tensor:
        """Each point's vertical distances `[N, L]` from its cell's levels."""
        z = tf.cast(positions[:, 2:], tf.float32)
        return tf.abs(z - group(self.levels, self.cells, math.nan))


def survey(positions: tf.Tensor, cell_size: float) -> Terrain:
    """Finds three levels for each size of map cell, from `cell_size` up.

    They are the lowest point of the 3 × 3 cells around, the highest of those lows (an opening,
    which follows slopes but not roofs), and the top of the cell itself. Only cells that hold a
    point exist, so an outlier costs nothing.
    """
    # 0 · z keeps a point out of every cell if any of its coordinates is not finite.
    centres = positions[:, :2] + 0 * positions[:, 2:]
    extremes = tf.cast(positions[:, 2:], tf.float32) * [-1, 1]
    parents, levels = [], []
    for size in (cell_size * multiple for multiple in _CELL_SIZES):
        # Each grid is made from the last one's cells, so only the first sees every point.
        cells = voxel_downsample(centres, size)
        count = count_voxels(cells.row_splits)
        extremes = tf.math.unsorted_segment_max(extremes, cells.inverse, count)
        grid = tf.floor(cells.points / size)
        centres = (grid + 0.5) * size
        around = knn(grid, 9, radius=1.5).indices
        low = -flex_pool(extremes[:, :1], around)
        parents.append(cells.inverse)
        levels.append(tf.concat([low, flex_pool(low, around), extremes[:, 1:]], 1))
    table = levels[-1]
    for finer, parent in zip(levels[-2::-1], parents[:0:-1], strict=True):
        table = tf.concat([finer, group(table, parent)], 1)
    return Terrain(table, parents[0])
