"""Random inputs. This does not import tf_flexops, so that the descriptions of ops can use it."""

import numpy as np
import tensorflow as tf

REDUCTIONS = ("max", "mean", "sum")


def cast(values, dtype):
    return np.asarray(values).astype(tf.as_dtype(dtype).as_numpy_dtype)


def normal(rng, shape, dtype="float32"):
    return cast(rng.normal(size=shape), dtype)


def random_lists(rng, shape, n):
    """Indices into n points, with repeats and about a fifth of padding."""
    indices = rng.integers(0, max(n, 1), shape, np.int32)
    return np.where((rng.random(shape) < 0.2) | (n == 0), np.int32(-1), indices)


def conv_inputs(
    rng, n=50, m=None, k=6, dims=3, channels=(5, 7), *,
    transpose=False, batch=(), dtype="float32", position_type="float32",
):  # fmt: skip
    """A convolution's arguments. Giving `m` adds that many separate query positions."""
    rows = n if m is None else m
    inputs = {
        "features": normal(rng, (*batch, rows if transpose else n, channels[0]), dtype),
        "positions": normal(rng, (*batch, n, dims), position_type),
        "neighbors": random_lists(rng, (*batch, rows, k), n),
        "theta": normal(rng, (dims, *channels), dtype),
        "bias": normal(rng, channels, dtype),
    }
    if m is not None:
        inputs["query_positions"] = normal(rng, (*batch, m, dims), position_type)
    return inputs


def kernel_point_inputs(rng, *sizes, size=5, extent=2.5, **options):
    """The arguments of `conv_inputs`, for a kernel of `size` points."""
    inputs = conv_inputs(rng, *sizes, **options)
    theta, positions = inputs.pop("theta"), inputs["positions"]
    weights = normal(rng, (size, *inputs.pop("bias").shape), theta.dtype)
    return inputs | {
        "kernel_points": normal(rng, (size, len(theta)), positions.dtype) / 2,
        "weights": weights,
        "extent": np.array(extent, positions.dtype),
    }
