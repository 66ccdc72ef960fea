"""Gathering rows by index."""

import numbers

import numpy as np
import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._lists import Lists, as_lists
from tf_flexops.ops._ragged import packed_values
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import FLOAT_TYPES, TensorLike, as_scalar, as_tensor


@layer_instead("fx.layers.Group")
def group(
    values: TensorLike, indices: TensorLike, fill_value: TensorLike = 0
) -> tf.Tensor | tf.RaggedTensor:
    """Gathers the rows of `values` that `indices` name.

    It works like `tf.gather`, except that the index -1 gives `fill_value`, and that the gradient
    has the same bits on every run.

    Args:
        values: `[N]`, `[N, C]` or `[B, N, C]`, of floats, integers or booleans. Ragged clouds
            `[B, None, C]` count as their packed values.
        indices: `[M]` or `[M, K]`, after a batch axis if `values` have one. Without a batch axis,
            they may be a `tf.RaggedTensor` `[M, None]`.
        fill_value: What the index -1 gives. Use NaN for positions, or the padding becomes a point
            at the origin.

    Returns:
        The shape of `indices`, followed by `C` if `values` have channels. It is ragged if `indices`
        are, and differentiable in `values`.

    Raises:
        tf.errors.InvalidArgumentError: On the CPU, if an index is below -1 or at least `N`.

    Example:

    >>> fx.group([7, 8, 9], [[2, 0], [1, -1]], fill_value=-1).numpy().tolist()
    [[9, 7], [8, -1]]
    >>> fx.group([7, 8, 9], tf.ragged.constant([[2, 0], [1]])).to_list()
    [[9, 7], [8]]
    """
    values = as_tensor("values", *packed_values(values=values))
    dtype = values.dtype
    if not (dtype in FLOAT_TYPES or dtype.is_integer or dtype.is_bool):
        raise TypeError(f"values must be floats, integers or booleans, got {dtype.name}")
    if not dtype.is_floating and isinstance(fill_value, numbers.Real):
        low, high = (0, 1) if dtype.is_bool else (int(dtype.min), int(dtype.max))
        if fill_value % 1 != 0 or not low <= np.asarray(fill_value).item() <= high:
            raise ValueError(f"fill_value must fit the values' type {dtype.name}, got {fill_value}")
    lists = as_lists("indices", indices, "values", values)
    fill_value = as_scalar("fill_value", fill_value, dtype)
    with shape_errors():
        rows = raw_ops.flexops_group(values, lists.indices, fill_value)
    return indices.with_values(rows) if lists.ragged else rows


@gradient_of("Flexops>Group")
def _group_gradient(op: Op) -> Gradients:
    values, output_grad = op.inputs.values, op.upstream.output
    # Rank-1 values become one channel. The rank may be known only when the graph runs.
    shape = tf.shape(values)
    rows_shape = tf.concat([shape, [1]], 0)[: tf.maximum(tf.rank(values), 2)]
    if values.shape.rank is None:
        rows = tf.reshape(values, rows_shape)
    else:
        rows = values[:, tf.newaxis] if values.shape.rank == 1 else values
    inverse = Lists(op.inputs.indices).inverse(rows, by_slot=True)
    # Not from the indices' own shape: taking that would copy them from a GPU to the host.
    list_rank = tf.rank(output_grad) - tf.minimum(tf.rank(values) - 1, 1)
    slots = tf.reduce_prod(tf.shape(output_grad)[tf.size(rows_shape) - 2 : list_rank])
    slot_grads = tf.reshape(output_grad, tf.concat([rows_shape[:-2], [slots], rows_shape[-1:]], 0))
    return {"values": tf.reshape(inverse.sum(slot_grads), shape)}
