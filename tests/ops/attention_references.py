"""Attention in float64, one row at a time, with TensorFlow's own ops and so its gradients."""

import numpy as np
import tensorflow as tf


def wide(values):
    if tf.is_tensor(values):
        return tf.cast(values, tf.float64)
    return tf.constant(np.asarray(values).astype(np.float64))


def _rows(neighbors):
    """Each row's number, its real slots, and the points that they name."""
    for m, row in enumerate(np.asarray(neighbors)):
        slots = np.flatnonzero(row >= 0)
        yield m, slots, row[slots]


def neighbor_attention(queries, keys, values, neighbors, bias=None, scale=None):
    scale = queries.shape[-1] ** -0.5 if scale is None else scale
    rows = []
    for m, slots, points in _rows(neighbors):
        logits = scale * tf.reduce_sum(queries[m] * tf.gather(keys, points), -1)
        if bias is not None:
            logits += tf.gather(bias[m], slots)
        rows.append(tf.reduce_sum(_softmax(logits)[..., None] * tf.gather(values, points), 0))
    return tf.stack(rows)


def softmax_pool(values, neighbors, logits, edge_values=None):
    group_of = np.arange(values.shape[-1]) // (values.shape[-1] // logits.shape[-1])
    rows = []
    for m, slots, points in _rows(neighbors):
        terms = tf.gather(values, points)
        if edge_values is not None:
            terms += tf.gather(edge_values[m], slots)
        weights = _softmax(tf.gather(logits[m], slots))
        rows.append(tf.reduce_sum(tf.gather(weights, group_of, axis=1) * terms, 0))
    return tf.stack(rows)


def _softmax(logits):
    powers = tf.exp(logits - np.max(logits, 0, initial=-np.inf))
    return powers / tf.reduce_sum(powers, 0)
