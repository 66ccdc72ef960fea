"""One-hot codes of labels."""

import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._options import check_axis
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import FLOAT_TYPES, TensorLike, as_integers, as_scalar, as_tensor
from tf_flexops.ops.cumsum import cumsum

_INTEGER_TYPES = [tf.as_dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]


@layer_instead("fx.layers.OneHot")
def one_hot(
    indices: TensorLike,
    depth: TensorLike,
    *,
    on_value: TensorLike = 1,
    off_value: TensorLike = 0,
    axis: int = -1,
    dtype: Any = tf.float32,
) -> tf.Tensor | tf.RaggedTensor:
    """Turns each index into a vector that has `on_value` at that index and `off_value` elsewhere.

    An index outside `[0, depth)` gives a vector of nothing but `off_value`, so -1 can mark a point
    that has no label.

    Args:
        indices: Integers of any shape. They may be a `tf.RaggedTensor`.
        depth: The number of classes, at least 1. It may be a scalar tensor.
        on_value: A number or a scalar tensor, which is cast to `dtype`.
        off_value: A number or a scalar tensor, which is cast to `dtype`.
        axis: The axis of the result that holds the classes. A negative one counts from the end.
            It must lie after any ragged axis.
        dtype: The type of the result: a float or integer type, or bool.

    Returns:
        The shape of `indices` with `depth` inserted at `axis`, and ragged if `indices` are. It is
        differentiable in `on_value` and `off_value`.

    Raises:
        ValueError: If an integer `dtype` cannot hold `on_value` or `off_value`.

    Example:

    >>> fx.one_hot([2, -1, 0], 3).numpy().tolist()
    [[0.0, 0.0, 1.0], [0.0, 0.0, 0.0], [1.0, 0.0, 0.0]]
    """
    axis, dtype = check_axis(axis), check_dtype(dtype)
    ragged = indices if isinstance(indices, tf.RaggedTensor) else None
    if ragged is not None:
        indices, axis = ragged.flat_values, _axis_of_flat_values(axis, ragged)
    indices = as_tensor("indices", indices, tf.int64)
    if not indices.dtype.is_integer:
        raise TypeError(f"indices must be integers, got {indices.dtype.name}")
    # The largest uint64 wrap to negative numbers, which are out of range too.
    indices = tf.cast(indices, tf.int32 if indices.dtype.max <= tf.int32.max else tf.int64)
    if isinstance(depth, numbers.Number):
        depth = check_depth(depth)
    depth = as_integers("depth", depth, tf.int64)
    values = [
        as_scalar(name, check_fits(name, value, dtype), dtype)
        for name, value in [("on_value", on_value), ("off_value", off_value)]
    ]
    with shape_errors():
        codes = raw_ops.flexops_one_hot(indices, depth, *values, axis=axis)
    return codes if ragged is None else ragged.with_flat_values(codes)


def _axis_of_flat_values(axis: int, indices: tf.RaggedTensor) -> int:
    rank = indices.flat_values.shape.rank or 1
    if not (-rank <= axis < 0 or indices.ragged_rank < axis <= indices.ragged_rank + rank):
        raise ValueError(
            f"axis must lie after the ragged axes of indices, whose shape is {indices.shape}, "
            f"got {axis}"
        )
    return axis if axis < 0 else axis - indices.ragged_rank


def check_depth(depth: Any) -> int:
    if isinstance(depth, bool) or not isinstance(depth, numbers.Integral):
        raise TypeError(f"depth must be an integer, got {depth!r}")
    if not 1 <= int(depth) < 2**63:
        raise ValueError(f"depth must be at least 1 and below 2**63, got {depth}")
    return int(depth)


def check_dtype(dtype: Any) -> tf.DType:
    demand = "dtype must be a float or integer type, or bool"
    try:
        dtype = tf.as_dtype(dtype)
    except TypeError:
        raise TypeError(f"{demand}, got {dtype!r}") from None
    if not (dtype in FLOAT_TYPES or dtype in _INTEGER_TYPES or dtype.is_bool):
        raise TypeError(f"{demand}, got {dtype.name}")
    return dtype


def check_fits(name: str, value: Any, dtype: tf.DType) -> Any:
    """A cast to an integer type must not change a number, as it would a smoothed label."""
    if not dtype.is_floating and isinstance(value, numbers.Real):
        with np.errstate(invalid="ignore"):
            given = np.asarray(value)
            fits = given.dtype != object and given.astype(dtype.name).item() == given.item()
        if not fits:
            raise ValueError(f"{name} must fit the type {dtype.name}, got {value}")
    return value


@gradient_of("Flexops>OneHot")
def _one_hot_gradient(op: Op) -> Gradients:
    indices, depth, output_grad = op.inputs.indices, op.inputs.depth, op.upstream.output
    is_on = raw_ops.flexops_one_hot(indices, depth, True, False, axis=op.attribute("axis"))

    def total(mask: tf.Tensor) -> tf.Tensor:
        # Unlike a reduction over them all, this has the same bits for any number of threads.
        terms = tf.where(mask, output_grad, tf.zeros((), output_grad.dtype))
        return tf.reduce_sum(cumsum(tf.reshape(terms, [-1]))[-1:])

    return {"on_value": total(is_on), "off_value": total(~is_on)}
