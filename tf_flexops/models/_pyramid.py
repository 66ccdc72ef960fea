"""The points and neighbour lists of every scale of a network."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tf_flexops import layers
from tf_flexops.layers._base import FlexopsLayer
from tf_flexops.ops._clouds import is_real
from tf_flexops.ops._ordering import spatial_order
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


class Pyramid(FlexopsLayer):
    """Maps spatially sorted `[B, N, 3]` positions to a list of `Scale`, finest first."""

    def __init__(self, depth: int, k: int, length_scale: float | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.depth, self.length_scale = depth, length_scale
        self.search = layers.KNN(k, return_distances=True)
        self.downsample = layers.Downsample(1 / STRIDE)

    def call(self, positions: tf.Tensor) -> list[Scale]:
        neighbors, distances = self.search(positions)
        length_scale = self.length_scale or _typical_distance(distances[..., -1:])
        # Far from the origin, dividing would round away the offsets between neighbours.
        # The middle of the order is no outlier.
        origin = tf.stop_gradient(group(positions, (_count(positions)[:, 0] - 1) // 2))
        scales = [Scale((positions - origin) / length_scale, neighbors, neighbors)]
        for _ in range(self.depth - 1):
            finer, positions = positions, self._thin(positions)
            lists = (self.search(clouds)[0] for clouds in (positions, [finer, positions]))
            scales.append(Scale((positions - origin) / length_scale, *lists))
        return scales

    def _thin(self, positions: tf.Tensor) -> tf.Tensor:
        """Keeps a share of the real points, however many padded ones there are."""
        samples, _ = self.downsample(positions)
        ranks = tf.range(tf.shape(samples, tf.int64)[1])[:, tf.newaxis]
        samples = tf.where(ranks * STRIDE < _count(positions), samples, math.nan)
        return group(samples, spatial_order(samples))


def _count(positions: tf.Tensor) -> tf.Tensor:
    """The number of real points, as `[B, 1, 1]`."""
    return tf.reduce_sum(tf.cast(is_real(positions), tf.int64), -2, keepdims=True)


def _typical_distance(distances: tf.Tensor) -> tf.Tensor:
    """Each cloud's geometric mean, which outliers hardly move; 1 if no distance is usable."""
    usable = tf.math.is_finite(distances) & (distances > 0)
    logarithms = tf.math.log(tf.where(usable, tf.stop_gradient(distances), 1))
    mean = global_pool(tf.cast(logarithms, tf.float64), "mean", mask=usable[..., 0])
    return tf.cast(tf.exp(mean), distances.dtype)[:, tf.newaxis]
