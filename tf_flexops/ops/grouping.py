"""Gathering rows by index."""

import numbers

import numpy as np
import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._gradients import invert, sum_lists
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._tensors import FLOAT_TYPES, TensorLike, as_integers, as_scalar, as_tensor


def group(values: TensorLike, indices: TensorLike, fill_value: TensorLike = 0) -> tf.Tensor:
    """Gathers the rows that `indices` name.

    >>> group([7, 8, 9], [[2, 0], [1, -1]], fill_value=-1).numpy().tolist()
    [[9, 7], [8, -1]]

    Args:
        values: `[N]`, `[N, C]` or `[B, N, C]`; floats, integers or booleans.
        indices: `[M]` or `[M, K]`, with the batch axis first if `values` has one.
        fill_value: what -1 gives. For positions use NaN, or padding lands on the origin.

    Returns:
        The shape of `indices`, followed by `C`. Differentiable in `values`.
    """
    values = as_tensor("values", values)
    dtype = values.dtype
    if not (dtype in FLOAT_TYPES or dtype.is_integer or dtype.is_bool):
        raise TypeError(f"values must be floats, integers or booleans, got {dtype.name}")
    if not dtype.is_floating and isinstance(fill_value, numbers.Real):
        low, high = (0, 1) if dtype.is_bool else (int(dtype.min), int(dtype.max))
        if fill_value % 1 != 0 or not low <= np.asarray(fill_value).item() <= high:
            raise ValueError(f"fill_value must fit the values' type {dtype.name}, got {fill_value}")
    indices = as_integers("indices", indices, tf.int32)
    fill_value = as_scalar("fill_value", fill_value, dtype)
    with shape_errors():
        return raw_ops.flexops_group(values, indices, fill_value)


@tf.RegisterGradient("Flexops>Group")
def _group_gradient(op: tf.Operation, output_grad: tf.Tensor) -> list[tf.Tensor | None]:
    values, indices, _ = op.inputs
    # Rank-1 values become one channel. The rank may be known only when the graph runs.
    shape = tf.shape(values)
    rows_shape = tf.concat([shape, [1]], 0)[: tf.maximum(tf.rank(values), 2)]
    inverse = invert(tf.reshape(values, rows_shape), indices, by_slot=True)
    # Not from the indices' own shape: taking that would copy them from a GPU to the host.
    list_rank = tf.rank(output_grad) - tf.minimum(tf.rank(values) - 1, 1)
    slots = tf.reduce_prod(tf.shape(output_grad)[tf.size(rows_shape) - 2 : list_rank])
    slot_grads = tf.reshape(output_grad, tf.concat([rows_shape[:-2], [slots], rows_shape[-1:]], 0))
    return [tf.reshape(sum_lists(slot_grads, *inverse), shape), None, None]
