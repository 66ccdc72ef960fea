"""The points and neighbour lists of every scale of a network."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tf_flexops import layers
from tf_flexops.layers._base import FlexopsLayer
from tf_flexops.ops._clouds import is_real, no_splits
from tf_flexops.ops._ordering import spatial_order
from tf_flexops.ops._ragged import row_ids
from tf_flexops.ops.grouping import group
from tf_flexops.ops.pooling import global_pool

STRIDE = 4  # each scale keeps one point in this many
GROWTH = 2  # and on a surface its points are then this much farther apart


class Scale(NamedTuple):
    """`positions` are in units of the length scale, so no layer needs to know the cloud's."""

    positions: tf.Tensor
    neighbors: tf.Tensor
    # Each point's nearest on the scale below. The finest repeats `neighbors`, since Keras 3.12
    # takes no None among a layer's inputs.
    finer_neighbors: tf.Tensor
    row_splits: tf.Tensor  # empty for a dense batch

    @property
    def splits(self) -> tf.Tensor | None:
        """The row splits as the layers take them."""
        return self.row_splits if self.positions.shape.rank == 2 else None


class Pyramid(FlexopsLayer):
    """Maps spatially sorted positions, dense or packed, to a list of `Scale`, finest first."""

    def __init__(self, depth: int, k: int, length_scale: float | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.depth, self.length_scale = depth, length_scale
        self.search = layers.KNN(k, return_distances=True)
        self.downsample = layers.Downsample(1 / STRIDE)

    def call(self, positions: tf.Tensor, row_splits: tf.Tensor | None = None) -> list[Scale]:
        neighbors, distances = self.search(positions, row_splits=row_splits)
        clouds = _Clouds(positions, row_splits)
        measured = None if self.length_scale else _typical_distance(distances[..., -1:], row_splits)
        # Far from the origin, dividing would round away the offsets between neighbours.
        # The middle of the order is no outlier.
        origin = tf.stop_gradient(clouds.middles())

        def scale(clouds: _Clouds, neighbors: tf.Tensor, finer_neighbors: tf.Tensor) -> Scale:
            unit = self.length_scale or clouds.spread(measured)
            splits = no_splits() if clouds.row_splits is None else clouds.row_splits
            scaled = (clouds.positions - clouds.spread(origin)) / unit
            return Scale(scaled, neighbors, finer_neighbors, splits)

        scales = [scale(clouds, neighbors, neighbors)]
        for _ in range(self.depth - 1):
            finer, clouds = clouds, self._thin(clouds)
            neighbors, _ = self.search(clouds.positions, row_splits=clouds.row_splits)
            finer_neighbors, _ = self.search(
                [finer.positions, clouds.positions],
                row_splits=finer.row_splits,
                query_row_splits=clouds.row_splits,
            )
            scales.append(scale(clouds, neighbors, finer_neighbors))
        return scales

    def _thin(self, clouds: "_Clouds") -> "_Clouds":
        """Keeps a share of the real points, however many padded ones there are."""
        samples, _, *splits = self.downsample(clouds.positions, row_splits=clouds.row_splits)
        coarse = _Clouds(samples, *splits)
        wanted = coarse.ranks() * STRIDE < coarse.spread(clouds.counts())
        samples = tf.where(wanted, samples, math.nan)
        return _Clouds(group(samples, spatial_order(samples, coarse.row_splits).order), *splits)


class _Clouds(NamedTuple):
    """A dense batch `[B, N, 3]`, or a packed one `[P, 3]` with its row splits."""

    positions: tf.Tensor
    row_splits: tf.Tensor | None = None

    def spread(self, rows: tf.Tensor) -> tf.Tensor:
        """Makes `[B, C]`, with a row for each cloud, broadcast against the positions."""
        if self.row_splits is None:
            return rows[:, tf.newaxis]
        return tf.gather(rows, row_ids(self.positions, self.row_splits))

    def ranks(self) -> tf.Tensor:
        """Each point's index within its cloud, with a last axis of length 1."""
        rows = tf.range(tf.shape(self.positions, tf.int64)[-2])[:, tf.newaxis]
        return rows if self.row_splits is None else rows - self.spread(self._starts())

    def counts(self) -> tf.Tensor:
        """The number of real points in each cloud, as `[B, 1]`."""
        real = tf.cast(is_real(self.positions), tf.int64)
        if self.row_splits is None:
            return tf.reduce_sum(real, -2)
        sums = global_pool(tf.cast(real, tf.float64), "sum", row_splits=self.row_splits)
        return tf.cast(sums, tf.int64)

    def middles(self) -> tf.Tensor:
        """`[B, 3]`: the point halfway through each cloud's real ones, which must come first."""
        middles = (self.counts() - 1) // 2
        if self.row_splits is not None:
            middles += self._starts()
        return group(self.positions, middles)[:, 0]

    def _starts(self) -> tf.Tensor:
        assert self.row_splits is not None
        return self.row_splits[:-1, tf.newaxis]


def _typical_distance(distances: tf.Tensor, row_splits: tf.Tensor | None) -> tf.Tensor:
    """Each cloud's geometric mean, which outliers hardly move; 1 if no distance is usable."""
    usable = tf.math.is_finite(distances) & (distances > 0)
    logarithms = tf.cast(tf.math.log(tf.where(usable, tf.stop_gradient(distances), 1)), tf.float64)
    mean = global_pool(logarithms, "mean", mask=usable[..., 0], row_splits=row_splits)
    return tf.cast(tf.exp(mean), distances.dtype)
