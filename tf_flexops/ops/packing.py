"""Packing clouds of unequal sizes."""

from collections.abc import Iterable

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_splits
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops._shapes import check_shapes, shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_tensor


@layer_instead("fx.layers.Pack")
def pack(clouds: Iterable[TensorLike]) -> tuple[tf.Tensor, tf.Tensor]:
    """Joins clouds of unequal sizes into one array, and says where each of them starts.

    Cloud `i` is `values[row_splits[i]:row_splits[i + 1]]`. Functions that search, sample or pool
    whole clouds take these splits as their argument `row_splits`.

    Args:
        clouds: One or more arrays of one type, which differ only in their first dimension, or a
            `tf.RaggedTensor` `[B, None, C]`.

    Returns:
        `(values, row_splits)`: the clouds joined along their first axis, and int64 `[B + 1]`. The
        values are differentiable.

    Example:

    >>> values, row_splits = fx.pack([[[1.0], [2.0]], [[3.0]]])
    >>> values.numpy().tolist(), row_splits.numpy().tolist()
    ([[1.0], [2.0], [3.0]], [0, 2, 3])
    """
    if isinstance(clouds, tf.RaggedTensor):
        [values], row_splits = as_packed(None, clouds=clouds)
        return values, row_splits
    tensors = [as_tensor(f"clouds[{i}]", cloud) for i, cloud in enumerate(clouds)]
    if not tensors:
        raise ValueError("clouds must hold at least one array, got none")
    first = tensors[0]
    for i, tensor in enumerate(tensors):
        if tensor.dtype != first.dtype:
            raise TypeError(
                f"clouds[{i}] must be {first.dtype.name} like clouds[0], got {tensor.dtype.name}"
            )
        if tensor.shape.rank == 0:
            raise ValueError(f"clouds[{i}] must have a row for each point, got a scalar")
        if not tensor.shape[1:].is_compatible_with(first.shape[1:]):
            raise ValueError(
                f"clouds[{i}] must have rows of shape {first.shape[1:]} like clouds[0], "
                f"got shape {tensor.shape}"
            )
    sizes = [tf.shape(tensor, tf.int64)[0] for tensor in tensors]
    return tf.concat(tensors, 0), tf.cumsum(tf.stack([tf.constant(0, tf.int64), *sizes]))


def check_row_splits(name: str, values: tf.Tensor, row_splits: TensorLike) -> tf.Tensor:
    """Returns int64 `row_splits`, once they are known to divide the rows of `values`."""
    check_shapes({f"{name} with row_splits": (values.shape, "N C")})
    with shape_errors():
        return raw_ops.flexops_check_row_splits(values, as_splits("row_splits", row_splits))


tf.no_gradient("Flexops>CheckRowSplits")
