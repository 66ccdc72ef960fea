"""Finds the points of a scan that belong to no surface: noise, birds and no-data values.

Lengths are metres. The tests count voxels and not points, so a clump of noise is hardly more
than one stray point.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from tf_flexops.models._narrow import side_by_side
from tf_flexops.ops.grouping import group
from tf_flexops.ops.pooling import flex_pool
from tf_flexops.ops.search import is_found, knn
from tf_flexops.ops.voxels import Voxels, count_voxels, voxel_downsample

_GRAIN = 0.5  # points closer than this count once towards the density
_VOXEL = 1.5
_COLUMN = 12.0  # the map cell in which the density is measured
_NEIGHBORS = 16
_CLUMP = 2.2  # voxels this near may be the same clump of noise, so they are no support
_SUPPORTS, _MOST_SUPPORTS = 3, 6
_DENSITY_PER_SUPPORT = 20.0  # in points/m²
_GAP, _GAP_IN_SPACINGS = 4.5, 6.0
# A layer is searched in a flat ellipsoid. It is what tells sparse forest floor from noise.
_LAYER_RADIUS, _LAYER_RADIUS_IN_SPACINGS, _LAYER_FLATNESS = 8.0, 7.0, 5.0
# Nothing real lies this far from most of its surroundings, or this deep under all but a few.
_FAR, _DEEP, _FEW = 800.0, 80.0, 0.02
_DRIFT_CELL = 24.0
# A sheet, such as open ground or a roof, lets no pulse through.
_SHEET_GRAINS, _SHEET_ROUGHNESS = 6, 0.07
_SHEET_REACH, _BURIED, _MOST_BURIED_GRAINS = 3.0, 3.0, 2


class Support(NamedTuple):
    """For each point: whether it may be ground, and whether it is noise."""

    trusted: tf.Tensor
    stray: tf.Tensor


def find_support(positions: tf.Tensor) -> Support:
    """A stray is in no layer, and a gap parts its clump from everything else."""
    grains = voxel_downsample(positions, _GRAIN)
    voxels = voxel_downsample(grains.points, _VOXEL)
    voxel_of = group(voxels.inverse, grains.inverse, -1)
    points = voxels.points
    counts = tf.concat([_count(voxels.inverse, voxels), _count(voxel_of, voxels)], 1)
    spacing, density = _spacing_and_density(points, counts)
    layered = _is_layered(points, spacing, density)

    around = knn(points, _NEIGHBORS)
    gap = tf.maximum(_GAP_IN_SPACINGS * spacing, _GAP)
    in_shell = (around.distances > _CLUMP) & (around.distances <= gap)
    attached = layered | (_number(in_shell) >= _SUPPORTS)
    # The tip of a mast or of a tree has little around it, but touches what has.
    touching = tf.where(around.distances <= _CLUMP, tf.cast(around.indices, tf.int64), -1)
    held = tf.cast(attached, tf.float32)[:, tf.newaxis]
    for _ in range(3):
        held = flex_pool(held, tf.cast(touching, tf.int32))

    adrift = _is_adrift(points, counts[:, 1:])
    trusted = layered & ~adrift & ~_is_buried(grains.points, voxels, counts[:, 0])
    return Support(group(trusted, voxel_of), group((held[:, 0] == 0) | adrift, voxel_of))


def _count(members: tf.Tensor, voxels: Voxels) -> tf.Tensor:
    return _total(tf.ones((tf.size(members), 1), tf.float64), members, voxels)


def _total(values: tf.Tensor, members: tf.Tensor, voxels: Voxels) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(values, members, count_voxels(voxels.row_splits))


def _number(supports: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(supports, tf.float64), -1)


def _spacing_and_density(points: tf.Tensor, counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """1 / √(grains per m²) as `[V, 1]`, and points per m² as `[V]`, given each voxel's counts."""
    columns = voxel_downsample(points[:, :2], _COLUMN)
    around = knn(columns.points, 9)
    distances = tf.where(is_found(around.indices), around.distances, 0)
    area = math.pi * tf.square(tf.maximum(tf.reduce_max(distances, 1, True), _COLUMN / 2))
    totals = flex_pool(_total(counts, columns.inverse, columns), around.indices, "sum")
    grains, density = tf.unstack(group(totals / area, columns.inverse), 2, 1)
    logarithms = -tf.math.log(grains) / 2
    usual = tf.reduce_sum(logarithms * counts[:, 0]) / tf.reduce_sum(counts[:, 0])
    # Or a point far from the scan would pass for a very sparse part of it.
    return tf.exp(tf.minimum(logarithms, usual + math.log(4)))[:, tf.newaxis], density


def _is_layered(points: tf.Tensor, spacing: tf.Tensor, density: tf.Tensor) -> tf.Tensor:
    around = knn(points * [1, 1, _LAYER_FLATNESS], _NEIGHBORS)
    offsets = group(points[:, :2], around.indices) - points[:, tf.newaxis, :2]
    within = around.distances <= tf.maximum(_LAYER_RADIUS_IN_SPACINGS * spacing, _LAYER_RADIUS)
    supports = within & (tf.reduce_sum(tf.square(offsets), -1) > _CLUMP**2)
    # A dense scan has dense noise, whose points meet by chance. It needs more supports, and
    # they need their own.
    surplus = tf.floor(density / _DENSITY_PER_SUPPORT)
    layered = _number(supports) >= tf.minimum(_SUPPORTS + surplus, _MOST_SUPPORTS)
    seconded = _number(supports & group(layered, around.indices))
    return layered & (seconded >= tf.minimum(2 * surplus, _SUPPORTS))


def _is_buried(grains: tf.Tensor, voxels: Voxels, counts: tf.Tensor) -> tf.Tensor:
    """Finds nearly empty voxels under sheets. Much noise forms layers there by chance."""
    x, y, z = tf.unstack(grains - group(voxels.points, voxels.inverse), 3, 1)
    products = side_by_side([x * x, x * y, y * y, x * z, y * z, z * z])
    xx, xy, yy, xz, yz, zz = tf.unstack(_total(products, voxels.inverse, voxels), 6, 1)
    off_plane = zz - (yy * xz * xz - 2 * xy * xz * yz + xx * yz * yz) / (xx * yy - xy * xy + 1e-6)
    is_sheet = (counts >= _SHEET_GRAINS) & (off_plane < counts * _SHEET_ROUGHNESS**2)
    sheets = tf.boolean_mask(voxels.points, is_sheet)
    around = knn(sheets[:, :2], 4, voxels.points[:, :2], radius=_SHEET_REACH).indices
    depths = tf.reduce_min(group(sheets[:, 2], around, math.inf), 1) - voxels.points[:, 2]
    return (counts <= _MOST_BURIED_GRAINS) & is_found(around[:, 0]) & (depths > _BURIED)


def _is_adrift(points: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Finds layers far from the bulk of their map cells, as no-data values in z make them."""
    cells = voxel_downsample(points / [_DRIFT_CELL, _DRIFT_CELL, _DEEP], 1.0)
    totals = _total(counts, cells.inverse, cells)[:, 0]
    places = tf.concat([tf.floor(cells.points[:, :2]), cells.points[:, 2:] * _DEEP], 1)
    around = knn(places[:, :2], 48, radius=1.5).indices
    weights, rises = group(totals, around), group(places[:, 2], around) - places[:, 2:]

    def share(chosen: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.where(chosen, weights, 0), 1) / tf.reduce_sum(weights, 1)

    is_far = (share(tf.abs(rises) > _FAR) > 0.5) | (share(rises > _DEEP) > 1 - _FEW)
    return group(is_far, cells.inverse)
