"""What the gradients of several ops share."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import no_splits


def invert(
    points: tf.Tensor, neighbors: tf.Tensor, *, by_slot: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """For each of `points`, the rows (or flat slots) of `neighbors` that name it, with splits."""
    return raw_ops.flexops_invert_neighbors(points, neighbors, no_splits(), by_slot=by_slot)


tf.no_gradient("Flexops>InvertNeighbors")


def sum_lists(
    values: tf.Tensor, indices: tf.Tensor, splits: tf.Tensor, *, ragged: bool = True
) -> tf.Tensor:
    """Sums the rows that each list names. Over inverse lists, this does the job of a scatter."""
    return raw_ops.flexops_flex_pool(values, indices, splits, reduction="sum", ragged=ragged).output


def own_lists(mask: tf.Tensor) -> tf.Tensor:
    """Lists `[..., M, 1]` in which each row names itself, or nothing where `mask` is false."""
    rows = tf.range(tf.shape(mask)[-2], dtype=tf.int64)[:, tf.newaxis]
    return tf.cast(tf.where(mask, rows, -1), tf.int32)


def widened(values: tf.Tensor) -> tf.Tensor:
    """Casts to the type in which the kernels accumulate."""
    return tf.cast(values, tf.float64 if values.dtype == tf.float64 else tf.float32)


def divide_rows(rows: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Divides each row by its count of terms, which 16 bits might not hold."""
    wide = widened(rows)
    divisors = tf.maximum(tf.cast(counts, wide.dtype), 1)[..., tf.newaxis]
    return tf.cast(wide / divisors, rows.dtype)


def is_wanted(op: tf.Operation, *inputs: int) -> bool:
    """Whether any of these inputs needs a gradient. An eager tape says; a graph prunes instead."""
    skipped = getattr(op, "skip_input_indices", None) or ()
    return any(index not in skipped for index in inputs)
