"""Finds the points of a scan that belong to no surface: noise, birds and no-data values.

Lengths are metres. The tests count voxels and not points, so a clump of noise is hardly more
than one stray point, and repeated points change nothing.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from tf_flexops.ops.grouping import group
from tf_flexops.ops.pooling import flex_pool
from tf_flexops.ops.search import is_found, knn
from tf_flexops.ops.voxels import merge_voxels, voxel_downsample

_GRAIN = 0.5  # points closer than this count once towards the density
_VOXEL = 1.5
_COLUMN = 12.0  # the map cell in which the density is measured
_NEIGHBORS = 16
_CLUMP = 2.2  # voxels this near may be the same clump of noise, so they are no support
_SUPPORTS = 3
_GAP, _GAP_IN_SPACINGS = 4.5, 6.0
# A layer is searched in a flat ellipsoid. It is what tells sparse forest floor from noise.
_LAYER_RADIUS, _LAYER_RADIUS_IN_SPACINGS, _LAYER_FLATNESS = 8.0, 7.0, 5.0


class Support(NamedTuple):
    """For each point: whether others lie around it at its height, and whether it is noise."""

    layered: tf.Tensor
    stray: tf.Tensor


def find_support(positions: tf.Tensor) -> Support:
    """A stray is in no layer, and a gap parts its clump from everything else."""
    grains = voxel_downsample(positions, _GRAIN)
    voxels = voxel_downsample(grains.points, _VOXEL)
    spacing = merge_voxels(_spacing(grains.points), voxels)
    points = voxels.points

    around = knn(points * [1, 1, _LAYER_FLATNESS], _NEIGHBORS)
    offsets = group(points[:, :2], around.indices) - points[:, tf.newaxis, :2]
    beside = tf.reduce_sum(tf.square(offsets), -1) > _CLUMP**2
    reach = tf.maximum(_LAYER_RADIUS_IN_SPACINGS * spacing, _LAYER_RADIUS)
    layered = _is_supported(beside & (around.distances <= reach))

    around = knn(points, _NEIGHBORS)
    gap = tf.maximum(_GAP_IN_SPACINGS * spacing, _GAP)
    attached = layered | _is_supported((around.distances > _CLUMP) & (around.distances <= gap))
    # The tip of a mast or of a tree has little around it, but touches what has.
    touching = tf.where(around.distances <= _CLUMP, tf.cast(around.indices, tf.int64), -1)
    held = tf.cast(attached, tf.float32)[:, tf.newaxis]
    for _ in range(3):
        held = flex_pool(held, tf.cast(touching, tf.int32))

    voxel_of = group(voxels.inverse, grains.inverse, -1)
    stray = group(held[:, 0] == 0, voxel_of) & is_found(voxel_of)
    return Support(group(layered, voxel_of), stray)


def _is_supported(supports: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(supports, tf.float32), -1) >= _SUPPORTS


def _spacing(points: tf.Tensor) -> tf.Tensor:
    """1 / √density around each point, as `[N, 1]`."""
    columns = voxel_downsample(points[:, :2], _COLUMN)
    counts = tf.math.unsorted_segment_sum(
        tf.ones_like(points[:, :1]), columns.inverse, columns.row_splits[-1]
    )
    around = knn(columns.points, 9)
    distances = tf.where(is_found(around.indices), around.distances, 0)
    area = math.pi * tf.square(tf.maximum(tf.reduce_max(distances, 1, True), _COLUMN / 2))
    logarithms = tf.math.log(area / flex_pool(counts, around.indices, "sum")) / 2
    logarithms = group(logarithms, columns.inverse)
    # Or a point far from the scan would pass for a very sparse part of it.
    return tf.exp(tf.minimum(logarithms, tf.reduce_mean(logarithms) + math.log(4)))
