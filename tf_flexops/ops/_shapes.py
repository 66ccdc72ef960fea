"""Checks what an op's own shape rule cannot, or would report under the wrong name."""

import contextlib
from collections.abc import Iterator, Mapping

import tensorflow as tf

from tf_flexops._library import raw_ops


@contextlib.contextmanager
def shape_errors() -> Iterator[None]:
    """Makes a wrong shape the same ValueError in eager execution as in a graph."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        message = error.experimental_payloads.get(b"tf_flexops/shape_error")
        if message is None:
            raise
        raise ValueError(message.decode()) from None


def check_shapes(shapes: Mapping[str, tuple[tf.TensorShape, str]]) -> None:
    """Checks what is known of each argument's shape against its axes, such as "B N D".

    Axes of one name have one size, and D and K are at least 1.
    """
    bound: dict[str, tuple[int, str]] = {}
    for name, (shape, axis_names) in shapes.items():
        if shape.rank is None:
            continue
        axes, sizes = axis_names.split(), shape.as_list()
        demand = f"{name} must have shape [{', '.join(axes)}]"
        if len(sizes) != len(axes):
            raise ValueError(f"{demand}, got {sizes}")
        for axis, size in zip(axes, sizes, strict=True):
            if size is None:
                continue
            if size == 0 and axis in ("D", "K"):
                raise ValueError(f"{demand} with {axis} >= 1, got {sizes}")
            expected, source = bound.setdefault(axis, (size, name))
            if size != expected:
                raise ValueError(f"{demand} with {axis} = {expected} as in {source}, got {sizes}")


def shape_of(tensor: tf.Tensor) -> tuple[int, ...] | tf.Tensor:
    """Python numbers in eager execution, where slicing a tensor takes longer than a small op."""
    return tuple(tensor.shape) if tf.executing_eagerly() else tf.shape(tensor, tf.int64)


def one_for_each_row(demand: str, value: tf.Tensor, of: tf.Tensor, *, channels: bool) -> tf.Tensor:
    """Returns `value` if it has an entry, or with `channels` a row, for each row of `of`."""
    rows = slice(-1 if channels else None)
    if not value.shape[rows].is_compatible_with(of.shape[:-1]):
        raise ValueError(f"{demand}, shape {of.shape[:-1]}, got {value.shape}")
    if value.shape.is_fully_defined() and of.shape.is_fully_defined():
        return value
    # A size of 1 or a missing axis would otherwise broadcast. Padding makes the ranks comparable.
    actual, expected = (
        tf.concat([shape, [-1] * 3], 0)[:3] for shape in (tf.shape(value)[rows], tf.shape(of)[:-1])
    )
    return checked_when_run(tf.reduce_all(actual == expected), demand, value)


def checked_when_run(condition: tf.Tensor, demand: str, tensor: tf.Tensor) -> tf.Tensor:
    """Returns `tensor`, once the running graph has checked its shape."""
    with tf.control_dependencies([tf.Assert(condition, [f"{demand}, got", tf.shape(tensor)])]):
        # XLA drops assertions. It knows every shape, so this fails to compile, under that name.
        failures = tf.fill([tf.cast(~condition, tf.int32)], 0)
        confirmed = tf.ensure_shape(failures, [0], name=_as_node_name(demand))
    with tf.control_dependencies([confirmed]):
        return tf.identity(tensor)


def checked_values(condition: tf.Tensor, demand: str, tensor: tf.Tensor) -> tf.Tensor:
    """Returns `tensor`, once a condition that depends on data is known to hold."""
    if tf.executing_eagerly():
        if not condition:
            raise tf.errors.InvalidArgumentError(None, None, demand)
        return tensor
    with tf.control_dependencies([tf.Assert(condition, [demand])]):
        # XLA drops assertions, but it runs this op, which takes no splits but [0].
        failures = tf.cast(~condition, tf.int64)[tf.newaxis]
        confirmed = raw_ops.flexops_check_row_splits(tf.zeros((0, 1)), failures)
    return tf.where(confirmed[0] == 0, tensor, tf.zeros_like(tensor))


def _as_node_name(demand: str) -> str:
    return "_".join("".join(c if c.isalnum() else " " for c in demand).split())
