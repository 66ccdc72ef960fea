"""Converts the integer cells of a sparse grid."""

import tensorflow as tf

from tf_flexops.ops._shapes import checked_values
from tf_flexops.ops._tensors import TensorLike, as_integers, as_tensor

# Integers have no NaN, so in a padded batch this coordinate marks a row as padding.
PADDING = -(2**31)


def as_cells(name: str, value: TensorLike) -> tf.Tensor:
    """Converts to int32. Saturating, as indices do, would move a cell next to others."""
    cells = as_tensor(name, value, tf.int64)
    if cells.dtype.is_floating:
        raise TypeError(
            f"{name} must be integers, got {cells.dtype.name}. fx.voxelize and the layer Voxelize "
            "turn points into cells"
        )
    narrow = as_integers(name, cells, tf.int32)
    if cells.dtype.max <= tf.int32.max:
        return narrow
    fits = tf.reduce_all(tf.cast(narrow, cells.dtype) == cells)
    return checked_values(fits, f"{name} must fit in int32", narrow)
