"""Registers gradients that reach an op's tensors by name, and has the arithmetic they share."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import tensorflow as tf

# By the name of the input. An input that is left out has no gradient.
Gradients: TypeAlias = Mapping[str, tf.Tensor]


class Op:
    """One call of an op, under the names of its registration.

    `upstream` has the gradient of each of `outputs`.
    """

    def __init__(self, op: tf.Operation, upstream: Sequence[tf.Tensor | None]) -> None:
        # A tape passes a stand-in for the operation, which has a `type` but no `op_def`.
        input_names, output_names = _argument_names(op.type)
        self.inputs = _named(input_names, op.inputs)
        self.outputs = _named(output_names, op.outputs)
        self.upstream = _named(output_names, upstream)
        skipped = getattr(op, "skip_input_indices", None) or ()
        self._wanted = {name: i not in skipped for i, name in enumerate(input_names)}
        self._op = op

    def attribute(self, name: str) -> Any:
        value = self._op.get_attr(name)
        return value.decode() if isinstance(value, bytes) else value

    def attributes(self, *names: str) -> dict[str, Any]:
        return {name: self.attribute(name) for name in names}

    def wants(self, *inputs: str) -> bool:
        """Whether any of these inputs needs a gradient. A tape says; a graph prunes instead."""
        return any(self._wanted[name] for name in inputs)


_Gradient: TypeAlias = Callable[[Op], Gradients]


def gradient_of(*op_types: str) -> Callable[[_Gradient], _Gradient]:
    """Registers a function from an `Op` to its `Gradients`, for each of these ops."""

    def register(gradient: _Gradient) -> _Gradient:
        def in_order(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
            grads, (names, _) = gradient(Op(op, upstream)), _argument_names(op.type)
            if unknown := sorted(set(grads) - set(names)):
                raise KeyError(f"{op.type} has no input {unknown[0]} to return a gradient for")
            return [grads.get(name) for name in names]

        for op_type in op_types:
            tf.RegisterGradient(op_type)(in_order)
        return gradient

    return register


@functools.cache
def _argument_names(op_type: str) -> tuple[list[str], list[str]]:
    op_def = tf.Graph().op_def_for_type(op_type)
    return [arg.name for arg in op_def.input_arg], [arg.name for arg in op_def.output_arg]


def _named(names: Sequence[str], values: Sequence[Any]) -> SimpleNamespace:
    return SimpleNamespace(**dict(zip(names, values, strict=True)))


def widened(values: tf.Tensor) -> tf.Tensor:
    """Casts to the type in which the kernels accumulate."""
    return tf.cast(values, tf.float64 if values.dtype == tf.float64 else tf.float32)


def divide_rows(rows: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Divides each row by its count of terms, which 16 bits might not hold."""
    wide = widened(rows)
    divisors = tf.maximum(tf.cast(counts, wide.dtype), 1)[..., tf.newaxis]
    return tf.cast(wide / divisors, rows.dtype)
