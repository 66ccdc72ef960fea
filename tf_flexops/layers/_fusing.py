"""Says which layers and activations the fused ops can stand in for."""

from typing import Any

import keras
import tensorflow as tf

from tf_flexops.ops._fused import has_only_cpus

_ACTIVATIONS = {
    "linear": (keras.activations.linear,),
    "relu": (keras.activations.relu, tf.nn.relu),
    "relu6": (keras.activations.relu6, tf.nn.relu6),
}


def fused_name(activation: Any) -> str | None:
    """What the fused ops call this function, if they have it."""
    return next((name for name, forms in _ACTIVATIONS.items() if activation in forms), None)


def can_fuse(layer: keras.layers.Layer) -> bool:
    """The ops take only float32."""
    is_float32 = layer.compute_dtype == layer.variable_dtype == "float32"
    return is_float32 and layer.quantization_mode is None and has_only_cpus()
