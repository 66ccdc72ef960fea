"""Channels-first shapes. The ops' own rules would report them with their axes swapped."""

import tensorflow as tf

from tf_flexops.ops import _shapes

# The axes of each argument, under the names that the functions and the layers give it.
_AXES = {
    "features": "B Cin N",
    "position": "B D N",
    "positions": "B D N",
    "neighborhood": "B K N",
    "neighborhoods": "B K N",
    "theta": "D Cin Cout",
    "bias": "Cin Cout",
}


def check_shapes(**tensors: tf.Tensor) -> None:
    """Checks what is known of the shapes before the ops run."""
    _shapes.check_shapes({name: (tensor.shape, _AXES[name]) for name, tensor in tensors.items()})


def swap(tensor: tf.Tensor) -> tf.Tensor:
    """Moves the channels from first to last, or back."""
    return tf.transpose(tensor, [0, 2, 1])
