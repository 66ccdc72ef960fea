"""The loss of logits against labels that may each allow several classes."""

import numpy as np
import tensorflow as tf

from tf_flexops.ops.grouping import group

_BALANCE = 0.35


def label_weights(counts: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The mean IoU counts rare classes fully, but full balance would predict them too often."""
    classes = allowed.shape[1]
    shares = allowed * (counts[:classes] + 1)  # a set's points fall as its classes' own do
    shares /= shares.sum(1, keepdims=True)
    balance = shares @ np.maximum(counts @ shares, 1e-3 * counts.sum()) ** -_BALANCE
    return (balance / np.average(balance, weights=counts)).astype(np.float32)


def segmentation_loss(
    logits: tf.Tensor, labels: tf.Tensor, allowed: np.ndarray, weights: np.ndarray
) -> tf.Tensor:
    """Weighted cross-entropy of the allowed classes together, plus one minus a smooth mean IoU."""
    # With a row for each class, TensorFlow's loops run along the points, and use SIMD.
    logits = tf.transpose(tf.reshape(logits, [-1, allowed.shape[1]]))
    labels = tf.reshape(labels, [-1])
    permitted, weight = tf.transpose(group(allowed, labels)), group(weights, labels)
    predicted, everything = _softmax(logits)
    _, allowance = _softmax(logits + 1e4 * (permitted - 1))
    surprise = everything - allowance  # -log Σ allowed probabilities
    entropy = tf.math.divide_no_nan(tf.reduce_sum(weight * surprise), tf.reduce_sum(weight))

    # Only points of one class count here, or the IoU would reward any confident choice in a set.
    exact = group((allowed.sum(1) == 1).astype(np.float32), labels)
    predicted, truth = predicted * exact, permitted * exact
    hits = tf.reduce_sum(predicted * truth, 1)
    unions = tf.reduce_sum(predicted + truth, 1) - hits
    return entropy + 1 - tf.reduce_mean((hits + 1) / (unions + 1))


def _softmax(logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Of each column, and the logarithm of what it is divided by."""
    greatest = tf.stop_gradient(tf.reduce_max(logits, 0))
    powers = tf.exp(logits - greatest)
    total = tf.reduce_sum(powers, 0)
    return powers * (1 / total), greatest + tf.math.log(total)
