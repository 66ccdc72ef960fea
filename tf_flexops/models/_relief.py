"""Estimates of the ground under a scan, which hold on slopes, at cliffs and under large roofs.

Lengths are metres. No one estimate is right everywhere, so a network is given them all:

- Planes through the lowest points of map cells of several sizes. A slope does not change a
  point's height above them.
- Rays in eight directions over those lowest points. From a roof of any size every ray steps
  down, from the top of a cliff only some do, and on a hill they descend without a step.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flexops.ops.grouping import group
from tf_flexops.ops.search import knn
from tf_flexops.ops.voxels import voxel_downsample

_CELL = 1.0
_PLANE_CELLS = (2.0, 4.0, 8.0, 16.0)  # the rays run over the first
_ANGLES = np.arange(8) * math.pi / 4
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)
_RAY_CONE = math.cos(math.radians(32))
_LONGEST_HOP = 20.0
_STEP, _STEP_PER_METRE = 1.0, 0.5  # a hop that rises or falls by more is a step
# Rays are read after 2^n hops, of a little over one cell each.
_SLOPE_READINGS, _STEP_READINGS = (2, 4), (3, 7)
_HEIGHTS = 2 + len(_PLANE_CELLS) + len(_SLOPE_READINGS) + 2 * len(_STEP_READINGS)
CHANNELS = _HEIGHTS + len(_STEP_READINGS) + 1
# The channel with the best single guess at the height above the ground.
GROUND_CHANNEL = 2 + _PLANE_CELLS.index(8.0)
_FINEST_HEIGHT, _GREATEST_HEIGHT = 0.15, 100.0


class Relief(NamedTuple):
    """What is known of each map cell, and each point's cell `[N]`.

    `anchors [V, 3]` are the cells' lowest points. A row of `table` has the ground's gradient,
    the anchor's heights above each estimate, and then features that hold for the whole cell.
    """

    anchors: tf.Tensor
    table: tf.Tensor
    cells: tf.Tensor

    def features(self, positions: tf.Tensor) -> tf.Tensor:
        """`[N, CHANNELS]`, each of the order of 1."""
        offsets = tf.cast(positions - group(self.anchors, self.cells), tf.float32)
        gradient, heights, shared = (
            group(part, self.cells) for part in tf.split(self.table, [2, _HEIGHTS, -1], 1)
        )
        heights += _above(offsets, gradient)[:, tf.newaxis]
        return tf.concat([compress(heights), shared], 1)


def compress(heights: tf.Tensor) -> tf.Tensor:
    """Keeps centimetres visible near the ground, where most classes meet."""
    size = tf.minimum(tf.abs(heights), _GREATEST_HEIGHT)
    return tf.sign(heights) * tf.math.log(1 + size / _FINEST_HEIGHT) / 2


def measure_relief(positions: tf.Tensor, trusted: tf.Tensor) -> Relief:
    """Only `trusted` points can be ground, but every finite one gets a cell."""
    # 0 · z keeps a point out of every cell if any of its coordinates is not finite.
    cells = voxel_downsample(positions[:, :2] + 0 * positions[:, 2:], _CELL)
    count = cells.row_splits[-1]
    trusted |= ~tf.reduce_any(trusted)
    z = positions[:, 2]
    rows = _lowest(tf.where(trusted, z, math.inf), cells.inverse, count)
    anchors = tf.gather(positions, tf.boolean_mask(rows, rows >= 0))
    nearest = knn(_centres(anchors), 1, _centres(cells.points)).indices[:, 0]
    cell_of = group(nearest, cells.inverse, -1)
    tops = tf.math.unsorted_segment_max(tf.where(trusted, z, -math.inf), cell_of, _count(anchors))

    lows, parents = anchors, tf.range(_count(anchors))
    heights: list[tf.Tensor] = []
    for size in _PLANE_CELLS:
        coarser = voxel_downsample(lows[:, :2], size)
        lows = tf.gather(lows, _lowest(lows[:, 2], coarser.inverse, coarser.row_splits[-1]))
        parents = group(coarser.inverse, parents)
        carries_rays = not heights
        around = knn(lows[:, :2], 13 if carries_rays else 9).indices[:, 1:]
        offsets = tf.cast(group(lows, around, math.nan) - lows[:, tf.newaxis], tf.float32)
        gradient = group(_gradient(offsets[:, :8]), parents)
        heights.append(_above(tf.cast(anchors - group(lows, parents), tf.float32), gradient))
        if carries_rays:
            finest_gradient = gradient
            drops, shares = (group(part, parents) for part in _cast_rays(around, offsets))
    below_top = tf.cast(anchors[:, 2] - tops, tf.float32)
    table = [
        finest_gradient,
        tf.stack([tf.zeros_like(below_top), below_top, *heights], 1),
        heights[0][:, tf.newaxis] + drops,
        shares,
        tf.minimum(tf.norm(finest_gradient, axis=1, keepdims=True), 2),
    ]
    return Relief(anchors, tf.concat(table, 1), cell_of)


def _count(rows: tf.Tensor) -> tf.Tensor:
    return tf.shape(rows)[0]


def _centres(points: tf.Tensor) -> tf.Tensor:
    return tf.floor(points[:, :2] / _CELL)


def _above(offsets: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
    return offsets[:, 2] - offsets[:, 0] * gradient[:, 0] - offsets[:, 1] * gradient[:, 1]


def _lowest(z: tf.Tensor, cells: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """The row of each cell's lowest point, or a negative number if it has no finite one."""
    is_lowest = z == group(tf.math.unsorted_segment_min(z, cells, count), cells, math.nan)
    rows = tf.where(is_lowest, tf.range(tf.size(z, tf.int64)), -1)
    return tf.math.unsorted_segment_max(rows, cells, count)


def _gradient(offsets: tf.Tensor) -> tf.Tensor:
    """Fits a plane through a point to `[V, K, 3]` offsets, ignoring those beyond a step."""
    x, y, z = tf.unstack(tf.where(tf.math.is_nan(offsets), 0.0, offsets), 3, -1)
    distance = tf.sqrt(x * x + y * y) + 0.1
    x, y, z = x / distance, y / distance, z / distance
    products = tf.stack([x * x, x * y, y * y, x * z, y * z], 1)
    residuals = z
    for tolerance in (0.8, 0.25, 0.12):
        weights = 1 / tf.square(1 + tf.square(residuals / tolerance))
        xx, xy, yy, xz, yz = tf.unstack(tf.reduce_sum(products * weights[:, tf.newaxis], 2), 5, 1)
        xx, yy = xx + 0.03, yy + 0.03  # level where the neighbours say nothing
        gradient = (
            tf.stack([yy * xz - xy * yz, xx * yz - xy * xz], 1) / (xx * yy - xy * xy)[:, tf.newaxis]
        )
        residuals = z - x * gradient[:, :1] - y * gradient[:, 1:]
    return gradient


def _cast_rays(around: tf.Tensor, offsets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """How far each point lies above what its rays reach, and the share of them that step down."""
    distances = tf.norm(offsets[..., :2], axis=-1)
    along = tf.tensordot(offsets[..., :2], _DIRECTIONS, 1)
    limit = tf.where(distances < _LONGEST_HOP, _RAY_CONE * distances, math.inf)
    # A ray hops to the nearest neighbour in its cone, and stays where there is none.
    width = around.shape[1]
    slots = tf.where(along > limit[..., tf.newaxis], tf.range(width * 1.0)[:, tf.newaxis], width)
    slots = tf.cast(tf.reduce_min(slots, 1), tf.int64)
    own = tf.range(tf.shape(around, tf.int64)[0])[:, tf.newaxis]

    def of_hop(values: tf.Tensor, staying: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.concat([values, staying], 1), slots, batch_dims=1)

    nothing = tf.zeros_like(distances[:, :1])
    rise = of_hop(offsets[..., 2], nothing)
    step = tf.where(tf.abs(rise) > _STEP + _STEP_PER_METRE * of_hop(distances, nothing), rise, 0)
    rays = len(_ANGLES)
    ahead = of_hop(tf.cast(around, tf.int64), own) * rays + tf.range(rays, dtype=tf.int64)
    ahead = tf.cast(tf.reshape(ahead, [-1]), tf.int32)

    # Each round joins a ray to the one that starts where it ends, which doubles its length.
    total = tf.reshape(tf.stack([rise, step], -1), [-1, 2])
    least, drops, shares = tf.minimum(total, 0), [], []
    for doublings in range(1, max(_STEP_READINGS) + 1):
        least = tf.minimum(least, total + group(least, ahead))
        total, ahead = total + group(total, ahead), group(ahead, ahead)
        if doublings in _SLOPE_READINGS:
            drops.append(-tf.reduce_max(tf.reshape(least[:, 0], [-1, rays]), 1))
        if doublings in _STEP_READINGS:
            # Steps alone drift, since a ray may climb a roof's pitch and then step off it.
            stepped = -tf.reshape(tf.maximum(least[:, 0], least[:, 1]), [-1, rays])
            drops += [tf.reduce_min(stepped, 1), tf.reduce_mean(stepped, 1)]
            shares.append(tf.reduce_mean(tf.minimum(stepped, 2), 1))
    return tf.stack(drops, 1), tf.stack(shares, 1)
