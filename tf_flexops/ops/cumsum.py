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
    """Sums along an axis. Floats are summed in float64, and integers wrap around.

    >>> cumsum([1, 2, 3, 4, 5], row_splits=[0, 3, 5]).numpy().tolist()
    [1, 3, 6, 4, 9]

    Args:
        x: of rank 1 or more; any float type, int32 or int64.
        axis: along which to sum; a negative one counts from the end.
        exclusive: leaves each value out of its own sum.
        reverse: sums from the end.
        row_splits: `[B + 1]`, to restart the sum at each split along `axis`.

    Returns:
        The shape and type of `x`. Differentiable.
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
