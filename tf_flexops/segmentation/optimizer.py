"""Updates a network's weights, and keeps their running average."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_MOMENTUM, _SECOND_MOMENT = 0.9, 0.99
_WEIGHT_DECAY = 0.3
# Of the quintic iteration in Muon (Jordan et al., 2024), which drives singular values towards 1.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 4
_UPDATE_SIZE = 0.3  # the root mean square of a matrix's step, about that of Adam's
_SMALLEST_SIDE = 16


class Optimizer(tf.Module):
    """Muon for the hidden matrices, and Adam for the other weights.

    The weights are many and small, so an op for each would cost as much as the network does. Here
    they lie end to end in one vector, and the matrices of one shape go through Muon together.
    """

    def __init__(self, weights: Sequence[keras.Variable]) -> None:
        super().__init__()
        self.weights = [weight.value for weight in weights]
        groups: dict[tuple[int, int] | None, list[int]] = defaultdict(list, {None: []})
        for index, weight in enumerate(self.weights):
            groups[_matrix_shape(weight.shape)].append(index)
        sizes = [weight.shape.num_elements() for weight in self.weights]
        self._order = tuple(index for group in groups.values() for index in group)
        self._sizes = tuple(sizes[index] for index in self._order)
        # Adam's part of the vector comes first.
        self._matrix_shapes = tuple(shape for shape in groups if shape is not None)
        self._group_sizes = tuple(sum(sizes[i] for i in group) for group in groups.values())
        self.step = tf.Variable(0.0)
        self.averages = tf.Variable(self._joined(self.weights))
        self.momenta = tf.Variable(tf.zeros_like(self.averages))
        self.squares = tf.Variable(tf.zeros(self._group_sizes[0]))

    def apply(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor) -> None:
        gradients = list(map(tf.convert_to_tensor, gradients))
        norm, count = tf.linalg.global_norm(gradients), self._group_sizes[0]
        (gradient,), _ = tf.clip_by_global_norm([self._joined(gradients)], 1.0, norm)
        step, weights = self.step + 1, self._joined(self.weights)
        fresh = (1 - _MOMENTUM) * gradient
        momenta = _MOMENTUM * self.momenta + fresh

        squares = self.squares + (1 - _SECOND_MOMENT) * (gradient[:count] ** 2 - self.squares)
        spread = tf.sqrt(squares / (1 - _SECOND_MOMENT**step)) + 1e-8
        changes = [momenta[:count] / (1 - _MOMENTUM**step) / spread]
        for shape, ahead, values in zip(
            self._matrix_shapes,
            tf.split(_MOMENTUM * momenta + fresh, self._group_sizes)[1:],
            tf.split(weights, self._group_sizes)[1:],
            strict=True,
        ):
            change = _orthogonalize(tf.reshape(ahead, [-1, *shape]))
            changes.append(tf.reshape(change, [-1]) + _WEIGHT_DECAY * values)
        updated = weights - rate * tf.concat(changes, 0)
        # The average spans about the last twentieth of the steps so far.
        averages = self.averages + tf.minimum(1.0, 20 / (step + 10)) * (updated - self.averages)

        # One batch that overflows must not ruin a run.
        is_sound = tf.math.is_finite(norm)
        self._assign(tf.where(is_sound, updated, weights))
        for variable, values in (
            (self.step, step),
            (self.momenta, momenta),
            (self.squares, squares),
            (self.averages, averages),
        ):
            variable.assign(tf.where(is_sound, values, variable))

    def state(self) -> list[np.ndarray]:
        """All that the next step depends on, the weights included. Checkpoints hold this order."""
        squares = tf.pad(self.squares, [(0, sum(self._group_sizes[1:]))])
        parts = map(self._parted, (self.momenta, squares, self.averages))
        return [values.numpy() for values in itertools.chain([self.step], self.weights, *parts)]

    def restore(self, state: Sequence[np.ndarray]) -> None:
        shapes, count = [tuple(weight.shape) for weight in self.weights], len(self.weights)
        if [values.shape for values in state] != [(), *4 * shapes]:
            raise ValueError("the checkpoint holds a network of another shape than this run's")
        weights, momenta, squares, averages = (
            self._joined(state[start : start + count]) for start in range(1, len(state), count)
        )
        self.step.assign(state[0])
        self._assign(weights)
        self.momenta.assign(momenta)
        self.squares.assign(squares[: self._group_sizes[0]])
        self.averages.assign(averages)

    def swap(self) -> None:
        """Exchanges the weights with their averages."""
        current = self._joined(self.weights)
        self._assign(self.averages)
        self.averages.assign(current)

    def _joined(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat([tf.reshape(parts[index], [-1]) for index in self._order], 0)

    def _parted(self, vector: tf.Tensor) -> list[tf.Tensor]:
        parts = dict(zip(self._order, tf.split(vector, self._sizes), strict=True))
        return [tf.reshape(parts[i], weight.shape) for i, weight in enumerate(self.weights)]

    def _assign(self, vector: tf.Tensor) -> None:
        for weight, values in zip(self.weights, self._parted(vector), strict=True):
            weight.assign(values, read_value=False)


def _matrix_shape(shape: tf.TensorShape) -> tuple[int, int] | None:
    """None for a weight that is left to Adam."""
    if len(shape) < 2 or min(shape[-2:]) < _SMALLEST_SIDE:
        return None
    return shape[:-1].num_elements(), shape[-1]


def _orthogonalize(matrices: tf.Tensor) -> tf.Tensor:
    if tf.config.get_visible_devices("GPU"):
        return _iterate(matrices, tf)
    # On a CPU, NumPy multiplies matrices of this size nearly three times as fast.
    return tf.numpy_function(_iterate_in_numpy, [matrices], matrices.dtype, stateful=False)


def _iterate_in_numpy(matrices: np.ndarray) -> np.ndarray:
    # `apply` drops a step that is not finite, and BLAS can raise the flags on sound input too.
    with np.errstate(all="ignore"):
        return _iterate(matrices, np)


def _iterate(matrices: Any, library: Any) -> Any:
    """`library` is NumPy or TensorFlow, whichever `matrices` belong to."""
    (_, rows, columns), (a, b, c) = matrices.shape, _QUINTIC
    # In this unit, the factor a + bG + cG² is (G + p)² + q, which takes fewer passes over G.
    unit, p = c**-0.25, b / (2 * c**0.5)
    q, identity = a - p**2, np.eye(min(rows, columns), dtype=np.float32)
    norms = library.sqrt(library.einsum("bij,bij->b", matrices, matrices)) + 1e-12
    matrices = matrices / (unit * norms[:, None, None])
    for _ in range(_ITERATIONS):
        transposed = library.transpose(matrices, (0, 2, 1))
        shifted = transposed @ matrices if rows > columns else matrices @ transposed
        shifted += p * identity
        factor = shifted @ shifted
        factor += q * identity
        matrices = matrices @ factor if rows > columns else factor @ matrices
    return matrices * (unit * _UPDATE_SIZE * max(rows, columns) ** 0.5)
