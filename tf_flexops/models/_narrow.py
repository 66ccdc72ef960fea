"""Steps on tensors of many short rows, which TensorFlow broadcasts and slices slowly on a CPU."""

from collections.abc import Sequence

import tensorflow as tf

from tf_flexops.ops.grouping import group


def where_rows(kept: tf.Tensor, rows: tf.Tensor, filler: float) -> tf.Tensor:
    """`tf.where(kept[:, None], rows, filler)` for rows `[N, C]`."""
    places = (tf.range(tf.size(kept)) + 1) * tf.cast(kept, tf.int32) - 1
    return group(rows, places, filler)


def where_values(kept: tf.Tensor, values: tf.Tensor, filler: float) -> tf.Tensor:
    """`tf.where(kept, values, filler)` for tensors of one shape."""
    return tf.where(kept, values, tf.fill(tf.shape(values), tf.constant(filler, values.dtype)))


def side_by_side(columns: Sequence[tf.Tensor]) -> tf.Tensor:
    """`tf.stack(columns, 1)`."""
    return tf.transpose(tf.stack(columns))


def scaled(points: tf.Tensor, horizontal: float, vertical: float) -> tf.Tensor:
    """Multiplies the x and y of `[N, 3]` points by one factor, and z by another."""
    if horizontal == vertical:
        return points if vertical == 1 else points * vertical
    x, y, z = tf.unstack(points, 3, 1)
    return side_by_side([x * horizontal, y * horizontal, z * vertical])
