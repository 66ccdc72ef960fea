"""What the gradients of several ops share."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._arguments import no_splits


def invert(
    points: tf.Tensor, neighbors: tf.Tensor, *, by_slot: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """For each of `points`, the rows (or flat slots) of `neighbors` that name it, with splits."""
    return raw_ops.flexops_invert_neighbors(points, neighbors, no_splits(), by_slot=by_slot)


def divide_rows(rows: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Divides each row by its count of terms, which 16 bits might not hold."""
    wide = tf.float64 if rows.dtype == tf.float64 else tf.float32
    divisors = tf.maximum(tf.cast(counts, wide), 1)[..., tf.newaxis]
    return tf.cast(tf.cast(rows, wide) / divisors, rows.dtype)


def is_wanted(op: tf.Operation, *inputs: int) -> bool:
    """Whether any of these inputs needs a gradient. An eager tape says; a graph prunes instead."""
    skipped = getattr(op, "skip_input_indices", None) or ()
    return any(index not in skipped for index in inputs)
