"""Updates a network's weights, and keeps their running average."""

from collections import defaultdict
from collections.abc import Sequence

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

    Keras's own Muon takes each matrix on its own, which for many small ones costs as much as the
    network does. Here, those of one shape go through the iteration together.
    """

    def __init__(self, weights: Sequence[keras.Variable]) -> None:
        super().__init__()
        self.weights = [weight.value for weight in weights]
        self.step = tf.Variable(0.0)
        self.momenta, self.squares, self.averages = (
            [tf.Variable(start(weight)) for weight in self.weights]
            for start in (tf.zeros_like, tf.zeros_like, tf.identity)
        )

    def apply(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor) -> None:
        gradients, norm = tf.clip_by_global_norm(list(map(tf.convert_to_tensor, gradients)), 1.0)
        # One batch that overflows must not ruin a run.
        tf.cond(tf.math.is_finite(norm), lambda: self._update(gradients, rate), lambda: None)

    def _update(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor) -> None:
        step = self.step.assign_add(1)
        changes, by_shape = {}, defaultdict(dict)  # type: ignore[var-annotated]
        for index, gradient in enumerate(gradients):
            momentum = self.momenta[index]
            momentum = momentum.assign(_MOMENTUM * momentum + (1 - _MOMENTUM) * gradient)
            if len(gradient.shape) > 1 and min(gradient.shape[-2:]) >= _SMALLEST_SIDE:
                ahead = _MOMENTUM * momentum + (1 - _MOMENTUM) * gradient
                matrix = tf.reshape(ahead, [-1, gradient.shape[-1]])
                by_shape[tuple(matrix.shape)][index] = matrix
            else:
                square = self.squares[index]
                square = square.assign_add((1 - _SECOND_MOMENT) * (gradient**2 - square))
                spread = tf.sqrt(square / (1 - _SECOND_MOMENT**step)) + 1e-8
                changes[index] = momentum / (1 - _MOMENTUM**step) / spread
        for matrices in by_shape.values():
            steps = tf.unstack(_orthogonalize(tf.stack(list(matrices.values()))))
            for index, change in zip(matrices, steps, strict=True):
                weight = self.weights[index]
                changes[index] = tf.reshape(change, weight.shape) + _WEIGHT_DECAY * weight
        # The average spans about the last twentieth of the steps so far.
        share = tf.minimum(1.0, 20 / (step + 10))
        for index, change in changes.items():
            weight, average = self.weights[index].assign_sub(rate * change), self.averages[index]
            average.assign_add(share * (weight - average))

    def state(self) -> list[np.ndarray]:
        """All that the next step depends on, the weights included. Checkpoints hold this order."""
        return [variable.numpy() for variable in self._variables()]

    def restore(self, state: Sequence[np.ndarray]) -> None:
        variables = self._variables()
        if [tuple(each.shape) for each in variables] != [values.shape for values in state]:
            raise ValueError("the checkpoint holds a network of another shape than this run's")
        for variable, values in zip(variables, state, strict=True):
            variable.assign(values)

    def _variables(self) -> list[tf.Variable]:
        return [self.step, *self.weights, *self.momenta, *self.squares, *self.averages]

    def swap(self) -> None:
        """Exchanges the weights with their averages."""
        for weight, average in zip(self.weights, self.averages, strict=True):
            current = weight.numpy()
            weight.assign(average)
            average.assign(current)


def _orthogonalize(matrices: tf.Tensor) -> tf.Tensor:
    is_tall = matrices.shape[1] > matrices.shape[2]
    matrices /= tf.sqrt(tf.reduce_sum(tf.square(matrices), [1, 2], keepdims=True)) + 1e-12
    a, b, c = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = tf.matmul(matrices, matrices, transpose_a=is_tall, transpose_b=not is_tall)
        factor = b * gram + c * (gram @ gram)
        matrices = a * matrices + (matrices @ factor if is_tall else factor @ matrices)
    return matrices * (_UPDATE_SIZE * max(matrices.shape[1:]) ** 0.5)
