"""Channels-first shapes. The ops' own rules would report them with their axes swapped."""

import tensorflow as tf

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
    bound: dict[str, tuple[int, str]] = {}
    for name, tensor in tensors.items():
        if tensor.shape.rank is None:
            continue
        axes, sizes = _AXES[name].split(), tensor.shape.as_list()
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


def swap(tensor: tf.Tensor) -> tf.Tensor:
    """Moves the channels from first to last, or back."""
    return tf.transpose(tensor, [0, 2, 1])
