"""Ordering a cloud so that points near in space are near in memory."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import is_real, no_splits

_BITS = 16  # for each axis, so that a float64 holds a whole Morton code
# Each step moves half of every run of bits up, until two zeros follow each bit.
_SPREADS = ((16, 0x0000FF0000FF), (8, 0x00F00F00F00F), (4, 0x0C30C30C30C3), (2, 0x249249249249))


def spatial_order(positions: tf.Tensor) -> tf.Tensor:
    """The permutation that puts `[..., N, 3]` points in Morton order, with no-points last."""
    real, positions = is_real(positions), tf.stop_gradient(positions)
    lowest = tf.reduce_min(tf.where(real, positions, float("inf")), -2, keepdims=True)
    offsets = tf.where(real, positions / 2 - lowest / 2, 0)  # halved, they cannot overflow
    extent = tf.reduce_max(offsets, [-2, -1], keepdims=True)
    cells = tf.cast(tf.math.divide_no_nan(offsets, extent) * (2**_BITS - 1), tf.int64)
    for shift, mask in _SPREADS:
        cells = (cells | cells * 2**shift) & mask
    x, y, z = tf.unstack(cells, 3, -1)
    return argsort(tf.where(real[..., 0], 4 * x + 2 * y + z, 2 ** (3 * _BITS)))


def argsort(keys: tf.Tensor) -> tf.Tensor:
    """Sorts integers stably along the last axis. Of a permutation, it gives the inverse."""
    scores = -tf.cast(keys, tf.float64)
    count = scores.shape[-1]
    count = tf.shape(scores, tf.int64)[-1] if count is None else count
    return raw_ops.flexops_highest_scores(scores, count, no_splits())
