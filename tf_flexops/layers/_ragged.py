"""Joins packed clouds and their row splits in a `tf.RaggedTensor` that is known to be valid."""

from typing import Any

import tensorflow as tf

from tf_flexops.layers._base import FlexopsLayer
from tf_flexops.ops._ragged import as_packed, packed_values
from tf_flexops.ops._shapes import checked_when_run
from tf_flexops.ops._tensors import TensorLike, as_tensor
from tf_flexops.ops.packing import check_row_splits


def as_ragged(name: str, clouds: TensorLike, row_splits: TensorLike | None) -> tf.RaggedTensor:
    """Takes ragged clouds, or packed ones with their splits. The result's splits are int64."""
    [values], splits = as_packed(row_splits, **{name: clouds})
    values = _as_rows(name, values)
    if row_splits is not None:
        rows = values if values.shape.rank == 2 else tf.zeros([tf.shape(values)[0], 0])
        # XLA cannot take sizes from the result of one of our ops, so the check is only waited for.
        with tf.control_dependencies([check_row_splits(name, rows, splits)]):
            splits = tf.identity(splits)
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def ragged_like(name: str, rows: TensorLike, clouds: tf.RaggedTensor) -> tf.RaggedTensor:
    """Takes a row for each point of `clouds`, packed or ragged."""
    if isinstance(rows, tf.RaggedTensor):
        _, values = packed_values(positions=clouds, **{name: rows})
        return clouds.with_values(values)
    values, points = _as_rows(name, rows), clouds.values
    demand = f"{name} must have one row for each of positions"
    if not values.shape[:1].is_compatible_with(points.shape[:1]):
        raise ValueError(f"{demand}, shape {points.shape[:1]}, got {values.shape}")
    fits = tf.shape(values)[0] == tf.shape(points)[0]
    return clouds.with_values(checked_when_run(fits, demand, values))


class NeedsChannels(FlexopsLayer):
    """For a layer whose weights depend on the channels, which `tf.ragged.stack` leaves unknown."""

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, list | tuple) and any(map(_has_ragged_channels, inputs)):
            inputs = [
                as_ragged("inputs", x, None) if _has_ragged_channels(x) else x for x in inputs
            ]
        return super().__call__(inputs, *args, **kwargs)


def _has_ragged_channels(value: Any) -> bool:
    return isinstance(value, tf.RaggedTensor) and value.ragged_rank > 1


def _as_rows(name: str, value: TensorLike) -> tf.Tensor:
    rows = as_tensor(name, value)
    if rows.shape.rank == 0:
        raise ValueError(f"{name} must have a row for each point, got a scalar")
    return rows
