"""Ragged clouds, which are another spelling of packed values and their row splits."""

import tensorflow as tf

from tf_flexops.ops._shapes import checked_values
from tf_flexops.ops._tensors import TensorLike, as_integers


def as_packed(
    row_splits: TensorLike | None, splits_name: str = "row_splits", /, **per_point: TensorLike
) -> tuple[list[TensorLike], tf.Tensor | None]:
    """Takes apart those arguments that are RaggedTensors, and leaves the others as they are.

    All of them describe the same points, so the ragged ones must have the same row splits.

    Returns:
        The arguments, and their int64 row splits if they have any, in either spelling.
    """
    ragged = [name for name, value in per_point.items() if isinstance(value, tf.RaggedTensor)]
    values = dict(per_point)
    if ragged and row_splits is not None:
        raise ValueError(
            f"{ragged[0]} is a RaggedTensor, which has its own row splits, so {splits_name} must "
            "not be given too"
        )
    for name in ragged:
        values[name] = _dense(name, per_point[name].values)
        if row_splits is None:
            row_splits = per_point[name].row_splits
        elif per_point[name].row_splits is not row_splits:
            demand = f"{name} must have the same row splits as {ragged[0]}"
            agree = _are_equal(per_point[name].row_splits, row_splits)
            values[name] = checked_values(agree, demand, values[name])
    if row_splits is not None:
        row_splits = as_integers(splits_name, row_splits, tf.int64)
    return list(values.values()), row_splits


def packed_values(**per_point: TensorLike) -> list[TensorLike]:
    """The same for an op that only follows indices, and so needs no row splits."""
    return as_packed(None, **per_point)[0]


def row_ids(values: tf.Tensor, row_splits: tf.Tensor) -> tf.Tensor:
    """The cloud of each packed point, or the list of each edge.

    Unlike that of `value_rowids` or `tf.repeat`, this result has a length that XLA knows.
    """
    entries = tf.range(tf.shape(values, tf.int64)[0])
    return tf.searchsorted(row_splits[1:-1], entries, side="right", out_type=tf.int64)


def _dense(name: str, points: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
    """By default, `tf.ragged.constant` and `tf.ragged.stack` make the channels ragged too."""
    if not isinstance(points, tf.RaggedTensor):
        return points
    entries, count = _dense(name, points.values), points.nrows(tf.int64)
    shape = tf.shape(entries, tf.int64)
    width = points.shape[1] if points.shape.rank else None
    if width is None:
        width = shape[0] // tf.maximum(count, 1)
        even = tf.reduce_all(tf.cast(points.row_lengths(), tf.int64) == width)
        demand = f"{name} must have the same number of channels for every point"
        entries = checked_values(even, demand, entries)
    return tf.reshape(entries, tf.concat([[count, width], shape[1:]], 0))


def _are_equal(splits: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    common = tf.minimum(tf.size(splits), tf.size(others))
    left, right = (tf.cast(part, tf.int64)[:common] for part in (splits, others))
    return (tf.size(splits) == tf.size(others)) & tf.reduce_all(left == right)
