"""Ways of spoiling a valid call. Each changes one input or attribute in place."""

import numpy as np

from tests.fuzz.draws import FEATURE_TYPES, HUGE, Empty, empty, odd_floats

EXTREME_INTEGERS = (-(2**63), -(2**32), -(2**31), -2, -1, 0, *HUGE)


def _reshaped(draw, value, shape):
    """Keeps the values where it can, so that only the shape is wrong."""
    if 0 in shape:
        return empty(shape, value.dtype)
    values = np.zeros(1) if isinstance(value, Empty) else value
    return draw.array(shape, value.dtype, lambda: np.resize(values, shape))


def wrong_rank(draw, inputs, attributes):
    name = draw.pick(*inputs)
    shape = list(inputs[name].shape)
    if shape and draw.chance(0.5):
        axis = draw.below(len(shape))
        del shape[axis : draw.pick(axis + 1, None)]
    else:
        shape.insert(draw.below(len(shape) + 1), draw.pick(1, 1, 2))
    inputs[name] = _reshaped(draw, inputs[name], shape)


def wrong_size(draw, inputs, attributes):
    name = draw.pick(*inputs)
    shape = list(inputs[name].shape) or [1]
    axis = draw.below(len(shape))
    shape[axis] = draw.pick(0, 1, abs(shape[axis] - 1), min(shape[axis] + 1, 2**63 - 1))
    inputs[name] = _reshaped(draw, inputs[name], shape)


def hollow_shape(draw, inputs, attributes):
    name = draw.pick(*inputs)
    shape = [draw.pick(size, size, draw.pick(*HUGE)) for size in inputs[name].shape or [0]]
    shape[draw.below(len(shape))] = 0
    inputs[name] = empty(shape, inputs[name].dtype)


def _filled(inputs, keep):
    return [
        name
        for name, value in inputs.items()
        if not isinstance(value, Empty) and value.size and keep(value.dtype)
    ]


def _overwrite(draw, value, bad):
    value = value.copy()
    where = draw.pick(0, -1, draw.below(value.size), slice(None))
    value.flat[where] = np.array(bad).astype(value.dtype)
    return value


def bad_integer(draw, inputs, attributes):
    """Indices, splits, counts and sizes."""
    if names := _filled(inputs, lambda dtype: dtype.kind == "i"):
        name = draw.pick(*names)
        value = inputs[name]
        sizes = [size for other in inputs.values() for size in other.shape] or [0]
        near = draw.pick(int(value.max()), draw.pick(*sizes)) + draw.pick(-1, 0, 1)
        bad = draw.pick(min(max(near, -1), 2**63 - 1), draw.pick(*EXTREME_INTEGERS))
        shuffled = draw.rng.permutation(value.ravel()).reshape(value.shape)
        inputs[name] = shuffled if draw.chance(0.2) else _overwrite(draw, value, bad)


def bad_float(draw, inputs, attributes):
    """Reaches radii, scales and the like, which the recipes keep in range."""
    if names := _filled(inputs, lambda dtype: dtype.type in FEATURE_TYPES):
        name = draw.pick(*names)
        inputs[name] = _overwrite(draw, inputs[name], draw.pick(*odd_floats(inputs[name].dtype)))


def bad_attribute(draw, inputs, attributes):
    if names := [name for name in attributes if name not in ("T", "W")]:  # TensorFlow checks types
        name = draw.pick(*names)
        value = attributes[name]
        if isinstance(value, bool):
            attributes[name] = not value
        elif isinstance(value, int):
            attributes[name] = draw.pick(*EXTREME_INTEGERS, -5, 5)
        elif isinstance(value, list):
            attributes[name] = draw.pick([], value * 9, [*value[1:], draw.pick(*EXTREME_INTEGERS)])
        else:
            attributes[name] = draw.pick(
                "", value[1:], value * 2, value[1:2] + value[1:], "\0\0\0\0"
            )


DAMAGES = (wrong_rank, wrong_size, hollow_shape, bad_integer, bad_integer, bad_float, bad_attribute)
