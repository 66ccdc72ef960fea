"""Estimates of the ground under a scan, which hold on slopes, at cliffs and under large roofs.

Lengths are metres. No one estimate is right everywhere, so a network is given them all: planes
through the lowest points of map cells of several sizes, above which a slope changes no height, and
what rays over those points reach.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.models._narrow import side_by_side, where_values
from tf_flexops.models._rays import NEIGHBORS, Rays, cast_rays
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops.grouping import group
from tf_flexops.ops.search import knn
from tf_flexops.ops.voxels import count_voxels, voxel_downsample

_CELL = 1.0
_PLANE_CELLS = (2.0, 4.0, 8.0, 16.0)
# By cell size. Long rays use large cells, in which trees and houses no longer make steps.
_RAYS = {2.0: Rays((2, 4), 20.0, 0.9, 0.3), 8.0: Rays((3, 5), 50.0, 1.5, 0.08)}
_READINGS = sum(len(rays.readings) for rays in _RAYS.values())
_HEIGHTS = 2 + len(_PLANE_CELLS) + 3 * _READINGS
CHANNELS = _HEIGHTS + 2 * _READINGS + 1
# The channel with the best single guess at the height above the ground.
GROUND_CHANNEL = 2 + _PLANE_CELLS.index(8.0)
_FINEST_HEIGHT = 0.15  # as in cc/kernels/relief/relief.h


class Relief(NamedTuple):
    """What is known of each map cell, and each point's cell `[N]`.

    `anchors [V, 3]` are the cells' lowest points. A row of `table` has the ground's gradient,
    the anchor's heights above each estimate, and then features that hold for the whole cell.
    """

    anchors: tf.Tensor
    table: tf.Tensor
    cells: tf.Tensor

    def features(self, positions: tf.Tensor, own: Sequence[tf.Tensor]) -> tf.Tensor:
        """`CHANNELS` features of the order of 1 for each point, followed by the columns `own`."""
        parts = tf.split(self.table, [2, _HEIGHTS, CHANNELS - _HEIGHTS], 1)
        return raw_ops.flexops_relief_features(
            positions, self.cells, self.anchors, *parts, tf.stack(own)
        )


@gradient_of("Flexops>ReliefFeatures")
def _features_gradient(op: Op) -> Gradients:
    """The ground is measured and not learnt, so only the points' own features have a gradient."""
    columns = tf.transpose(op.upstream.features)
    return {"own_features": columns[tf.shape(columns)[0] - tf.shape(op.inputs.own_features)[0] :]}


def feature_of_height(metres: float) -> float:
    """What `Relief.features` makes of a height of a few metres above the ground."""
    return math.log1p(metres / _FINEST_HEIGHT) / 2


def measure_relief(positions: tf.Tensor, trusted: tf.Tensor) -> Relief:
    """Only `trusted` points can be ground, but every finite one gets a cell."""
    x, y, z = tf.unstack(positions, 3, 1)
    # 0 · z keeps a point out of every cell if any of its coordinates is not finite.
    cells = voxel_downsample(side_by_side([x + 0 * z, y]), _CELL)
    count = count_voxels(cells.row_splits)
    trusted |= ~tf.reduce_any(trusted)
    rows = _lowest(where_values(trusted, z, math.inf), cells.inverse, count)
    anchors = tf.gather(positions, tf.boolean_mask(rows, rows >= 0))
    nearest = knn(_centres(anchors), 1, _centres(cells.points)).indices[:, 0]
    cell_of = group(nearest, cells.inverse, -1)
    tops = tf.math.unsorted_segment_max(
        where_values(trusted, z, -math.inf), cell_of, _count(anchors)
    )

    lows, parents = anchors, tf.range(_count(anchors))
    gradients, planes, drops, shares = [], [], [], []
    for size in _PLANE_CELLS:
        coarser = voxel_downsample(lows[:, :2], size)
        lowest = _lowest(lows[:, 2], coarser.inverse, count_voxels(coarser.row_splits))
        lows = tf.gather(lows, lowest)
        parents = group(coarser.inverse, parents)
        around = knn(lows[:, :2], 1 + (NEIGHBORS if size in _RAYS else 8)).indices[:, 1:]
        offsets = tf.cast(group(lows, around, math.nan) - lows[:, tf.newaxis], tf.float32)
        gradient = _gradient(offsets[:, :8])
        gradients.append(group(gradient, parents))
        planes.append(_above(tf.cast(anchors - group(lows, parents), tf.float32), gradients[-1]))
        if size in _RAYS:
            drop, share = cast_rays(_RAYS[size], around, offsets, gradient)
            drops.append(planes[-1][:, tf.newaxis] + group(drop, parents))
            shares.append(group(share, parents))
    below_top = tf.cast(anchors[:, 2] - tops, tf.float32)
    heights = tf.stack([tf.zeros_like(below_top), below_top, *planes], 1)
    steepness = tf.minimum(tf.norm(gradients[0], axis=1, keepdims=True), 2)
    table = tf.concat([gradients[0], heights, *drops, *shares, steepness], 1)
    return Relief(anchors, table, cell_of)


def _count(rows: tf.Tensor) -> tf.Tensor:
    return tf.shape(rows)[0]


def _centres(points: tf.Tensor) -> tf.Tensor:
    return tf.floor(points[:, :2] / _CELL)


def _above(offsets: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
    return offsets[:, 2] - offsets[:, 0] * gradient[:, 0] - offsets[:, 1] * gradient[:, 1]


def _lowest(z: tf.Tensor, cells: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """The row of each cell's lowest point, or a negative number if it has no finite one."""
    is_lowest = z == group(tf.math.unsorted_segment_min(z, cells, count), cells, math.nan)
    rows = where_values(is_lowest, tf.range(tf.size(z, tf.int64)), -1)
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
