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
    logits, labels = tf.reshape(logits, [-1, allowed.shape[1]]), tf.reshape(labels, [-1])
    permitted, weight = group(allowed, labels), group(weights, labels)
    counted = tf.reduce_max(permitted, 1, keepdims=True)
    # The truth is the prediction, confined to what the label allows.
    truth = tf.stop_gradient(tf.nn.softmax(logits + 1e4 * (permitted - 1)) * counted)
    logarithms = tf.nn.log_softmax(logits)
    # Without the entropy of `truth`, which has no gradient, this is -log Σ allowed probabilities.
    surprise = tf.reduce_sum(tf.math.xlogy(truth, truth) - truth * logarithms, 1)
    entropy = tf.math.divide_no_nan(tf.reduce_sum(weight * surprise), tf.reduce_sum(weight))

    # Only points of one class count here, or the IoU would reward any confident choice in a set.
    exact = tf.cast(tf.reduce_sum(permitted, 1, keepdims=True) == 1, tf.float32)
    predicted, truth = tf.exp(logarithms) * exact, permitted * exact
    hits = tf.reduce_sum(predicted * truth, 0)
    unions = tf.reduce_sum(predicted + truth, 0) - hits
    return entropy + 1 - tf.reduce_mean((hits + 1) / (unions + 1))
