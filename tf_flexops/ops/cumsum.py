"""Running sums."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_splits
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._options import check_axis, check_flag
from tf_flexops.ops._ragged import as_packed
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import FLOAT_TYPES, TensorLike, as_tensor

_TYPES = (*FLOAT_TYPES, tf.int32, tf.int64)


@layer_instead("fx.layers.Cumsum")
def cumsum(
    x: TensorLike,
    axis: int = 0,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    row_splits: TensorLike | None = None,
) -> tf.Tensor | tf.RaggedTensor:
    """Computes running sums along an axis, which may restart for each cloud.

    Floats are summed in float64 and rounded only when they are stored. Integers wrap around.

    Args:
        x: Of rank 1 or more, and of any float type, int32 or int64. It may be a `tf.RaggedTensor`
            `[B, None, ...]`.
        axis: The axis along which to sum. A negative one counts from the end. For a ragged `x`,
            both 0 and 1 sum along each of its rows, and later axes are counted as in `x`.
        exclusive: Whether to leave each value out of its own sum.
        reverse: Whether to sum from the end.
        row_splits: `[B + 1]`, from 0 to the length of `axis`. The sum restarts at each split.

    Returns:
        The sums, in the shape and type of `x`, and ragged if it is. They are differentiable.

    Example:

    >>> fx.cumsum([1, 2, 3, 4, 5], row_splits=[0, 3, 5]).numpy().tolist()
    [1, 3, 6, 4, 9]
    >>> fx.cumsum(tf.ragged.constant([[1, 2, 3], [4, 5]])).to_list()
    [[1, 3, 6], [4, 9]]
    """
    axis = check_axis(axis)
    flags = {
        "exclusive": check_flag("exclusive", exclusive),
        "reverse": check_flag("reverse", reverse),
    }
    [values], row_splits = as_packed(row_splits, x=x)
    values = as_tensor("x", values)
    if values.dtype not in _TYPES:
        raise TypeError(f"x must be of a float type, int32 or int64, got {values.dtype.name}")
    is_ragged = isinstance(x, tf.RaggedTensor)
    if is_ragged:
        axis = _axis_of_values(axis, x.shape)
        row_splits = row_splits if axis == 0 else None
    with shape_errors():
        sums = raw_ops.flexops_cumsum(
            values,
            as_splits("row_splits", row_splits),
            axis=axis,
            packed=row_splits is not None,
            **flags,
        )
    return x.with_values(sums) if is_ragged else sums


def _axis_of_values(axis: int, shape: tf.TensorShape) -> int:
    """The first two axes of a RaggedTensor are both the first axis of its values."""
    if shape.rank is None and axis < 0:
        raise ValueError(f"axis must not be negative for a ragged x of unknown rank, got {axis}")
    if shape.rank is not None and not -shape.rank <= axis < shape.rank:
        raise ValueError(
            f"axis must be in [-{shape.rank}, {shape.rank}) for x of shape {shape}, got {axis}"
        )
    return max((axis + shape.rank if axis < 0 else axis) - 1, 0)


@gradient_of("Flexops>Cumsum")
def _cumsum_gradient(op: Op) -> Gradients:
    same, reverse = op.attributes("axis", "exclusive", "packed"), not op.attribute("reverse")
    splits = op.inputs.row_splits
    return {"x": raw_ops.flexops_cumsum(op.upstream.output, splits, reverse=reverse, **same)}
