"""Converts arguments to tensors, and checks their types."""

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
        raise TypeError(f"{name} must be dense, got a RaggedTensor")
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


def as_integers(name: str, value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """Converts to int32 or int64. Narrowing saturates, so a bad index stays bad."""
    tensor = as_tensor(name, value, tf.int64)
    if not tensor.dtype.is_integer:
        raise TypeError(f"{name} must be integers, got {tensor.dtype.name}")
    if tensor.dtype == dtype:
        return tensor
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
