"""Finds a layer's symbolic outputs by tracing it. Keras's own tracing makes every tensor dense."""

from typing import Any

import keras
import tensorflow as tf


def trace_outputs(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
    """What `keras.Operation.compute_output_spec` gives, with ragged inputs and outputs too."""
    ragged_inputs = _find_ragged(keras.tree.flatten((args, kwargs)))
    ragged_outputs: list[bool] = []

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _convert(_ragged_placeholder, (args, kwargs), ragged_inputs)
        outputs = layer.call(*args, **kwargs)
        ragged_outputs.extend(isinstance(x, tf.RaggedTensor) for x in keras.tree.flatten(outputs))
        return outputs

    # Keras's errors name the operation and its class.
    stand_in = type(type(layer).__name__, (keras.Operation,), {"call": staticmethod(call)})
    outputs = stand_in(name=layer.name).compute_output_spec(*args, **kwargs)
    return _convert(_ragged_symbol, outputs, ragged_outputs)


def _find_ragged(inputs: list[Any]) -> list[bool]:
    """Most of Keras's layers forget that their output is ragged.

    No layer takes a dense batch beside a ragged tensor, so there `[B, None, C]` is ragged too.
    """
    if not any(getattr(x, "ragged", False) for x in inputs):
        return [False] * len(inputs)
    return [
        isinstance(x, keras.KerasTensor) and (x.ragged or (x.ndim == 3 and x.shape[1] is None))
        for x in inputs
    ]


def _convert(function: Any, nest: Any, chosen: list[bool]) -> Any:
    if not any(chosen):
        return nest
    pairs = zip(keras.tree.flatten(nest), chosen, strict=True)
    return keras.tree.pack_sequence_as(nest, [function(x) if pick else x for x, pick in pairs])


def _ragged_placeholder(dense: tf.Tensor) -> tf.RaggedTensor:
    if dense.shape.rank < 2:
        raise ValueError(f"a ragged input must have shape [B, None, ...], got {dense.shape}")
    rows, _, *inner = dense.shape
    values = tf.compat.v1.placeholder(dense.dtype, [None, *inner])
    row_splits = tf.compat.v1.placeholder(tf.int64, [None if rows is None else rows + 1])
    return tf.RaggedTensor.from_row_splits(values, row_splits, validate=False)


def _ragged_symbol(symbol: keras.KerasTensor) -> keras.KerasTensor:
    return keras.KerasTensor(symbol.shape, symbol.dtype, ragged=True)
