"""What the benchmarks of the network blocks share: one scan, and a forward and backward pass."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds

POINTS, CHANNELS, K = 100_000, 64, 16

Forward = Callable[..., tf.Tensor]


class Forms(NamedTuple):
    """The same mathematics in several forms, each called as `form(*trained, *fixed)`.

    The gradients are taken in `trained`, and in `variables`, which the forms read by themselves.
    """

    ours: Forward
    plain: Mapping[str, Forward]  # each is timed with and without XLA
    trained: Sequence[tf.Tensor]
    fixed: Sequence[Any]
    variables: Sequence[Any] = ()


class Block(NamedTuple):
    name: str
    prepare: Callable[[], Forms]
    has_corners: bool = False  # a ReLU or a maximum, at which rounding can change a gradient


@functools.cache
def scan() -> tuple[tf.Tensor, tf.Tensor]:
    """A piece of an airborne scan in the file's order, and each point's nearest neighbours."""
    positions = tf.constant(clouds.airborne(2 * POINTS)[:POINTS])
    return positions, fx.knn(positions, K).indices


def random(*shape: int, seed: int = 0, scale: float = 1) -> tf.Tensor:
    rng = np.random.default_rng([seed, *shape])
    return tf.constant(scale * rng.standard_normal(shape, np.float32))
