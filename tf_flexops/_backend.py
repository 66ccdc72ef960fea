"""Refuses a Keras that does not run on TensorFlow, whose layers would fail in obscure ways."""

import os


def _refusal(backend: str) -> ImportError:
    setting = "KERAS_BACKEND" if os.environ.get("KERAS_BACKEND") else "~/.keras/keras.json"
    return ImportError(
        f"tf_flexops needs Keras to run on TensorFlow, but it is set to {backend!r} (see "
        f"{setting}). Set KERAS_BACKEND=tensorflow before Keras or TensorFlow is imported."
    )


try:
    import keras
except ModuleNotFoundError as error:
    if error.name in ("jax", "torch", "openvino"):  # chosen, and not installed
        raise _refusal(error.name) from error
    raise

if keras.config.backend() != "tensorflow":
    raise _refusal(keras.config.backend())
