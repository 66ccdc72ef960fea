"""Running sums."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import no_splits
from tf_flexops.ops._options import check_axis, check_flag
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._tensors import FLOAT_TYPES, TensorLike, as_integers, as_tensor

_TYPES = (*FLOAT_TYPES, tf.int32, tf.int64)


def cumsum(
    x: TensorLike,
    axis: int = 0,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    row_splits: TensorLike | None = None,
) -> tf.Tensor:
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
    attributes = {
        "axis": check_axis(axis),
        "exclusive": check_flag("exclusive", exclusive),
        "reverse": check_flag("reverse", reverse),
        "packed": row_splits is not None,
    }
    x = as_tensor("x", x)
    if x.dtype not in _TYPES:
        raise TypeError(f"x must be of a float type, int32 or int64, got {x.dtype.name}")
    if row_splits is None:
        row_splits = no_splits()
    row_splits = as_integers("row_splits", row_splits, tf.int64)
    with shape_errors():
        return raw_ops.flexops_cumsum(x, row_splits, **attributes)


@tf.RegisterGradient("Flexops>Cumsum")
def _cumsum_gradient(op: tf.Operation, output_grad: tf.Tensor) -> list[tf.Tensor | None]:
    same = {name: op.get_attr(name) for name in ("axis", "exclusive", "packed")}
    reverse = not op.get_attr("reverse")
    return [raw_ops.flexops_cumsum(output_grad, op.inputs[1], reverse=reverse, **same), None]
