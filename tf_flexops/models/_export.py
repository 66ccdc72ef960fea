"""Exports models whose inputs may be ragged, which Keras's own `export` would make dense."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf


def export(
    model: keras.Model,
    filepath: Any,
    input_signature: Sequence[Any] | None = None,
    verbose: bool = True,
) -> None:
    """Exports a Keras model with ragged inputs as a TensorFlow SavedModel.

    `keras.Model.export` declares every input as a dense tensor, even a `keras.Input` with
    `ragged=True`. This function writes the same kind of SavedModel, but its `serve` endpoint takes
    a `tf.RaggedTensor` for each ragged input. `FlexSegmenter`, `FlexClassifier` and
    `VoxelSegmenter` do not need it, since their own `export` handles ragged batches.

    Args:
        model: A Keras model that has been built.
        filepath: The folder to write.
        input_signature: A list with one entry for each argument of the model's call. An entry is a
            `tf.TensorSpec`, a `tf.RaggedTensorSpec`, or a list or dict of those. A functional model
            needs none, and nor does a sequential one that starts with a ragged `keras.Input`.
        verbose: Whether to print the endpoint's signature.

    Raises:
        ValueError: If the model needs an `input_signature` and there is none.

    Example:

    >>> clouds = keras.Input((None, 3), ragged=True)
    >>> model = keras.Model(clouds, fx.layers.GlobalPool()([clouds, clouds]))
    >>> fx.models.export(model, "exported", verbose=False)
    >>> served = tf.saved_model.load("exported")
    >>> print(served.serve(tf.RaggedTensor.from_row_lengths(tf.ones((7, 3)), [5, 2])).shape)
    (2, 3)
    """
    if input_signature is None:
        input_signature = [keras.tree.map_structure(_spec, _declared_inputs(model))]
    write_saved_model(model, filepath, [input_signature], verbose)


def _declared_inputs(model: keras.Model) -> Any:
    if isinstance(model, keras.Function):
        return model.input
    # A dense input says nothing, since Keras makes one up for whatever the first call gives.
    inputs = getattr(model, "inputs", []) if isinstance(model, keras.Sequential) else []
    if len(inputs) == 1 and inputs[0].ragged:
        return inputs[0]
    raise ValueError(
        f"input_signature is needed for a {type(model).__name__}, since it is not functional and "
        "does not start with a ragged keras.Input"
    )


def write_saved_model(
    model: keras.Model, filepath: Any, signatures: Iterable[Sequence[Any]], verbose: bool
) -> None:
    """Its `serve` takes any of the signatures. The first is also TensorFlow Serving's default."""
    serve = tf.function(model.__call__, autograph=False)
    for signature in signatures:
        serve.get_concrete_function(*signature)
    archive = keras.export.ExportArchive()
    # Given a model, the archive would trace it once more, on dense inputs.
    for layer in dict.fromkeys(_built_layers(model)):
        archive.track(layer)
    archive.add_endpoint("serve", serve)
    archive.write_out(filepath, verbose=verbose)


def _built_layers(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _built_layers(layer)
        elif layer.built:
            yield layer


def _spec(symbol: keras.KerasTensor) -> tf.TypeSpec:
    shape = (None, *symbol.shape[1:])
    if symbol.ragged:
        return tf.RaggedTensorSpec(shape, symbol.dtype, ragged_rank=1)
    return tf.TensorSpec(shape, symbol.dtype, symbol.name)
