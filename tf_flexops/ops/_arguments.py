"""Converts and checks arguments. Shapes are checked by the library's own rules."""

import contextlib
import numbers
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

# A tensor, a variable, a NumPy array or nested lists.
TensorLike: TypeAlias = Any

FLOAT_TYPES = (tf.float16, tf.bfloat16, tf.float32, tf.float64)


def required(name: str, value: TensorLike) -> TensorLike:
    if value is None:
        raise TypeError(f"{name} must be a tensor, got None")
    return value


def as_tensor(name: str, value: TensorLike, hint: tf.DType | None = None) -> tf.Tensor:
    """Converts `value`. Only Python numbers, which have no type of their own, take the hint."""
    if isinstance(value, tf.RaggedTensor):
        raise TypeError(f"{name} must be dense, got a RaggedTensor: pass its values and row_splits")
    if _has_type(required(name, value)):
        hint = None
    try:
        return tf.convert_to_tensor(value, dtype_hint=hint)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} cannot be converted to a tensor: {error}") from None


def _has_type(value: TensorLike) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return hasattr(value, "dtype")


def as_floats(**arguments: TensorLike) -> list[tf.Tensor]:
    """Converts arguments that must share one floating-point type."""
    typed = [name for name, value in arguments.items() if _has_type(value)]
    leader = (typed or list(arguments))[0]
    tensors = {leader: as_tensor(leader, arguments[leader], tf.float32)}
    dtype = tensors[leader].dtype
    if dtype not in FLOAT_TYPES:
        raise TypeError(f"{leader} must be float16, bfloat16, float32 or float64, got {dtype.name}")
    for name, value in arguments.items():
        if name != leader:
            tensors[name] = as_tensor(name, value, dtype)
        if tensors[name].dtype != dtype:
            raise TypeError(
                f"{name} must be {dtype.name} like {leader}, got {tensors[name].dtype.name}"
            )
    return [tensors[name] for name in arguments]


def as_positions(**arguments: TensorLike | None) -> tuple[tf.Tensor, tf.Tensor]:
    """Converts a cloud and its queries, which default to the cloud itself."""
    (name, cloud), (query_name, queries) = arguments.items()
    tensors = as_floats(**{name: cloud} | ({} if queries is None else {query_name: queries}))
    tensors = _widened(name, tensors)
    return tensors[0], tensors[-1]


def as_points(name: str, value: TensorLike) -> tf.Tensor:
    """Converts one cloud's positions."""
    return _widened(name, as_floats(**{name: value}))[0]


def _widened(name: str, positions: list[tf.Tensor]) -> list[tf.Tensor]:
    if positions[0].dtype.size > 2:
        return positions
    warnings.warn(
        f"{name} are {positions[0].dtype.name}, so their precision is already lost; they are "
        "widened to float32. Under mixed precision, give a subclassed Keras model or layer "
        "autocast=False.",
        stacklevel=4,
    )
    return [tf.cast(tensor, tf.float32) for tensor in positions]


def is_real(rows: tf.Tensor) -> tf.Tensor:
    """Whether each point is finite, with a last axis of length 1."""
    return tf.reduce_all(tf.math.is_finite(rows), -1, keepdims=True)


def as_integers(name: str, value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """Converts to int32 or int64. Narrowing saturates, so a bad index stays bad."""
    tensor = as_tensor(name, value, tf.int64)
    if not tensor.dtype.is_integer:
        raise TypeError(f"{name} must be integers, got {tensor.dtype.name}")
    if tensor.dtype.is_unsigned and tensor.dtype.max > dtype.max:
        # saturate_cast has no kernel for uint32 and uint64.
        return tf.cast(tf.minimum(tensor, tf.constant(int(dtype.max), tensor.dtype)), dtype)
    if tensor.dtype.max > dtype.max:
        return tf.saturate_cast(tensor, dtype)
    # XLA cannot work out a size through saturate_cast.
    return tf.cast(tensor, dtype)


def as_scalar(name: str, value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """Converts a number, or a tensor of any real type, to `dtype`."""
    if not tf.is_tensor(value) and np.asarray(value).dtype.kind in "biuf":
        with np.errstate(over="ignore"):
            return tf.constant(np.asarray(value).astype(dtype.as_numpy_dtype))
    tensor = as_tensor(name, value)
    if not (tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool):
        raise TypeError(f"{name} must be a number, got {tensor.dtype.name}")
    return tf.cast(tensor, dtype)


def no_splits() -> tf.Tensor:
    """Stands in for splits that an op does not read."""
    return tf.constant(np.empty(0, np.int64))


def as_splits(name: str, value: TensorLike | None) -> tf.Tensor:
    return no_splits() if value is None else as_integers(name, value, tf.int64)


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
        confirmed = tf.ensure_shape(failures, [0], name=re.sub(r"\W+", "_", demand))
    with tf.control_dependencies([confirmed]):
        return tf.identity(tensor)


def check_positive_int(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python integer, got {value!r}")
    if not 1 <= int(value) < 2**31:
        raise ValueError(f"{name} must be at least 1 and below 2**31, got {value}")
    return int(value)


def check_number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number, got {value!r}") from None


def check_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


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


@contextlib.contextmanager
def renamed(**names: str) -> Iterator[None]:
    """Has the errors of an inner op call its arguments what the outer function calls them."""

    def rename(message: str) -> str:
        pattern = rf"(?<!number of )\b({'|'.join(names)})\b"
        return re.sub(pattern, lambda match: names[match[0]], message)

    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(rename(str(error))) from None
    except tf.errors.InvalidArgumentError as error:
        raise type(error)(error.node_def, error.op, rename(error.message)) from None
