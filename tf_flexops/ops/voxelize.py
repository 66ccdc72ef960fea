"""Turning points into the integer cells of a sparse grid, and cells into coarser ones."""

import math
from typing import NamedTuple

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._cells import PADDING, as_cells
from tf_flexops.ops._clouds import as_points, is_real
from tf_flexops.ops._options import check_number
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops._shapes import checked_values, one_for_each_row, shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_floats, as_scalar, as_tensor
from tf_flexops.ops.grouping import group
from tf_flexops.ops.voxels import check_voxel_size, count_voxels


class VoxelGrid(NamedTuple):
    """The occupied cells of one or more clouds, as `fx.voxelize` gives them.

    For a dense batch, each tensor has a first axis `B`, and `V` is `N`. The rows that a cloud does
    not fill are padding, with cells of `-2**31`, NaN points and features of 0.

    Attributes:
        cells: int32 `[V, D]`, distinct within each cloud.
        points: `[V, D]`, the mean position of the points in each cell.
        features: `[V, C]`, the mean of their features, or None if no features were given.
        inverse: int32 `[N]`, the row of each point's cell. It is -1 for padding.
        row_splits: int64 `[B + 1]`, where the cells of each cloud start. It is None unless the
            clouds were packed or ragged.

    Example:

    >>> grid = fx.voxelize([[2.5], [-0.5], [2.0]], 1.0)
    >>> isinstance(grid, fx.VoxelGrid)
    True
    >>> fx.group(grid.cells, grid.inverse).numpy().tolist()  # back to the points
    [[2], [-1], [2]]
    """

    cells: tf.Tensor
    points: tf.Tensor
    features: tf.Tensor | None
    inverse: tf.Tensor
    row_splits: tf.Tensor | None


@layer_instead("fx.layers.Voxelize")
def voxelize(
    points: TensorLike,
    voxel_size: float,
    *,
    features: TensorLike | None = None,
    row_splits: TensorLike | None = None,
) -> VoxelGrid:
    """Finds the occupied cells of a regular grid, as a sparse convolution takes them.

    The cell of a point `p` is `floor(p / voxel_size)`, as in `fx.voxel_downsample`. Given cells in
    place of points, and a stride as `voxel_size`, it finds the cells of the coarser grid.

    Args:
        points: float32 or float64 points, or integer cells. One cloud `[N, D]`, a dense batch
            `[B, N, D]` or a `tf.RaggedTensor` `[B, None, D]`. A row with a coordinate that is not
            finite, or the integer `-2**31`, is padding.
        voxel_size: The length of a cell's edge, a number above 0. A point that lies `2**31` cells
            or more from the origin raises `InvalidArgumentError`.
        features: A row for each point, of any float type. They are averaged over each cell.
        row_splits: `[B + 1]`, if `points` are several clouds packed into `[N, D]`.

    Returns:
        `fx.VoxelGrid`, in the order of each cell's first point. It is packed for ragged clouds. The
        mean positions and features are differentiable, and the means of integers are float64.

    Example:

    >>> grid = fx.voxelize([[2.5], [-0.5], [2.0], [3.0]], 1.0)
    >>> grid.cells.numpy().tolist(), grid.inverse.numpy().tolist()
    ([[2], [-1], [3]], [0, 1, 0, 2])
    >>> fx.voxelize(grid.cells, 2).cells.numpy().tolist()
    [[1], [-1]]
    """
    voxel_size = check_number("voxel_size", voxel_size)
    check_voxel_size(voxel_size)
    (points, features), row_splits = as_packed(row_splits, points=points, features=features)
    points = _as_points_or_cells(points)
    if points.shape.rank not in ((None, 2, 3) if row_splits is None else (None, 2)):
        shapes = "[N, D] or [B, N, D]" if row_splits is None else "[N, D] with row_splits"
        raise ValueError(f"points must have shape {shapes}, got {points.shape}")
    if features is not None:
        [features] = as_floats(features=features)
        demand = "features must have a row for each of points"
        features = one_for_each_row(demand, features, points, channels=True)
    cells = _cells_of(points, voxel_size)
    with shape_errors():
        if points.shape.rank == 2 or row_splits is not None:
            return _packed_grid(cells, points, features, row_splits)
        grid = _padded_grid(cells, points, features)
    return grid if points.shape.rank == 3 else _unpadded_if_one_cloud(grid)


def _as_points_or_cells(points: TensorLike) -> tf.Tensor:
    tensor = as_tensor("points", points)
    if not tensor.dtype.is_integer:
        return as_points("points", tensor)
    # float64 holds every cell, and rounds no quotient of two int32 to a whole number.
    cells = as_cells("points", tensor)
    return tf.where(cells == PADDING, tf.constant(math.nan, tf.float64), tf.cast(cells, tf.float64))


def _cells_of(points: tf.Tensor, voxel_size: float) -> tf.Tensor:
    """Each point's cell in the points' type, which has a NaN for padding."""
    # Graph optimisers replace a constant divisor by its reciprocal, which rounds differently.
    size = as_scalar("voxel_size", voxel_size, points.dtype)
    divisor = tf.where(tf.math.is_finite(points), size, math.nan)
    cells = tf.floor(tf.stop_gradient(points) / divisor)
    demand = "points must lie fewer than 2**31 cells from the origin; raise voxel_size or move them"
    too_far = tf.reduce_any(tf.abs(cells) >= 2.0**31, -1, keepdims=True) & is_real(points)
    return checked_values(~tf.reduce_any(too_far), demand, cells)


def _merged(
    cells: tf.Tensor,
    points: tf.Tensor,
    features: tf.Tensor | None,
    rows: tf.Tensor,
    count: tf.Tensor,
) -> VoxelGrid:
    """Merges packed points into `count` rows. A row that gets no point is padding."""
    # Any point of a row has its cell. The maximum of no integers is negative.
    members = tf.math.unsorted_segment_max(tf.range(tf.size(rows)), rows, count)
    cells = group(tf.cast(cells, tf.int32), tf.maximum(members, -1), PADDING)
    points = raw_ops.flexops_voxel_means(points, rows, count).means
    points = tf.where(cells == PADDING, tf.constant(math.nan, points.dtype), points)
    if features is not None:
        features = raw_ops.flexops_voxel_means(features, rows, count).means
    return VoxelGrid(cells, points, features, rows, None)


def _packed_grid(
    cells: tf.Tensor, points: tf.Tensor, features: tf.Tensor | None, row_splits: tf.Tensor | None
) -> VoxelGrid:
    one_cloud = tf.pad(tf.shape(points, tf.int64)[:1], [[1, 0]])
    inverse, splits = raw_ops.flexops_voxelize(
        cells, 1, one_cloud if row_splits is None else row_splits
    )
    grid = _merged(cells, points, features, inverse, count_voxels(splits))
    return grid if row_splits is None else grid._replace(row_splits=splits)


def _padded_grid(cells: tf.Tensor, points: tf.Tensor, features: tf.Tensor | None) -> VoxelGrid:
    """Gives each cloud as many rows as it had, so that no shape depends on the data."""
    shape = tf.shape(points, tf.int64)
    clouds, size = tf.reduce_prod(shape[:-2]), shape[-2]
    starts, count = tf.range(clouds + 1) * size, clouds * size

    def packed(values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(values, [count, tf.shape(values, tf.int64)[-1]])

    def like(original: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.reshape(values, tf.shape(original)), original.shape)

    voxels, splits = raw_ops.flexops_voxelize(packed(cells), 1, starts)
    voxels = tf.reshape(voxels, [clouds, size])
    inverse = tf.where(voxels < 0, -1, voxels - tf.cast(splits[:-1, None], tf.int32))
    rows = tf.where(voxels < 0, -1, inverse + tf.cast(starts[:-1, None], tf.int32))
    grid = _merged(
        packed(cells),
        packed(points),
        None if features is None else packed(features),
        tf.reshape(rows, [count]),
        count,
    )
    inverse = tf.ensure_shape(tf.reshape(inverse, shape[:-1]), points.shape[:-1])
    means = None if features is None else like(features, grid.features)
    return VoxelGrid(like(points, grid.cells), like(points, grid.points), means, inverse, None)


def _unpadded_if_one_cloud(grid: VoxelGrid) -> VoxelGrid:
    """For a graph that does not know the rank, and so took its points for a dense batch."""
    filled = tf.maximum(tf.reduce_max(grid.inverse), -1) + 1
    rows = tf.where(tf.rank(grid.inverse) == 1, filled, tf.shape(grid.inverse)[-1])
    cells, points, features = (None if part is None else part[..., :rows, :] for part in grid[:3])
    return VoxelGrid(cells, points, features, grid.inverse, None)
