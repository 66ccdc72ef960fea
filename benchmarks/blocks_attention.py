"""Attention over neighbours, beside the same mathematics in plain TensorFlow.

The scan's lists have no missing neighbour, so the plain forms do not pay for masking any.
"""

import tensorflow as tf

import tf_flexops as fx
from benchmarks.block_inputs import CHANNELS, POINTS, Block, Forms, K, random, scan

HEADS, GROUPS = 4, 8


def _weighted(logits: tf.Tensor, terms: tf.Tensor) -> tf.Tensor:
    """Takes logits `[M, K, G]` and terms `[M, K, C]`."""
    terms = tf.reshape(terms, [POINTS, K, logits.shape[-1], -1])
    sums = tf.reduce_sum(tf.nn.softmax(logits, 1)[..., tf.newaxis] * terms, 1)
    return tf.reshape(sums, [POINTS, CHANNELS])


def _attention() -> Forms:
    shape = POINTS, HEADS, CHANNELS // HEADS
    scale = shape[-1] ** -0.5

    def broadcast(q: tf.Tensor, k: tf.Tensor, v: tf.Tensor, lists: tf.Tensor) -> tf.Tensor:
        logits = tf.reduce_sum(scale * q[:, tf.newaxis] * tf.gather(k, lists), -1)
        return tf.reshape(_weighted(logits, tf.gather(v, lists)), shape)

    def einsum(q: tf.Tensor, k: tf.Tensor, v: tf.Tensor, lists: tf.Tensor) -> tf.Tensor:
        weights = tf.nn.softmax(tf.einsum("mhc,mkhc->mhk", scale * q, tf.gather(k, lists)))
        return tf.einsum("mhk,mkhc->mhc", weights, tf.gather(v, lists))

    trained = [random(*shape, seed=seed) for seed in range(3)]
    plain = {"broadcast": broadcast, "einsum": einsum}
    return Forms(fx.neighbor_attention, plain, trained, [scan()[1]])


def _softmax_pool() -> Forms:
    return Forms(
        lambda values, logits, lists: fx.softmax_pool(values, lists, logits),
        {"broadcast": lambda values, logits, lists: _weighted(logits, tf.gather(values, lists))},
        [random(POINTS, CHANNELS), random(POINTS, K, GROUPS)],
        [scan()[1]],
    )


def _point_transformer() -> Forms:
    features, layer = random(POINTS, CHANNELS), fx.layers.PointTransformer(CHANNELS, GROUPS)
    layer.build([features.shape, *(x.shape for x in scan())])

    def dense(rows: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        flat = tf.matmul(tf.reshape(rows, [-1, kernel.shape[0]]), kernel)
        return tf.reshape(flat, [*rows.shape[:-1], kernel.shape[1]])

    def hidden_of(positions: tf.Tensor, lists: tf.Tensor) -> tf.Tensor:
        offsets = tf.gather(positions, lists) - positions[:, tf.newaxis]
        return tf.nn.relu(dense(offsets, layer.offset_kernel) + layer.offset_bias)

    def direct(x: tf.Tensor, positions: tf.Tensor, lists: tf.Tensor) -> tf.Tensor:
        delta = dense(hidden_of(positions, lists), layer.position_kernel) + layer.position_bias
        q, k, v = (dense(x, w) for w in (layer.query_kernel, layer.key_kernel, layer.value_kernel))
        sums = dense(q[:, tf.newaxis] - tf.gather(k, lists) + delta, layer.relation_kernel)
        logits = dense(tf.nn.relu(sums + layer.relation_bias), layer.logit_kernel)
        return _weighted(logits, tf.gather(v, lists) + delta) + layer.feature_bias

    def factored(x: tf.Tensor, positions: tf.Tensor, lists: tf.Tensor) -> tf.Tensor:
        hidden, relation = hidden_of(positions, lists), layer.relation_kernel
        q, k = (dense(x, dense(w, relation)) for w in (layer.query_kernel, layer.key_kernel))
        q += dense(layer.position_bias, relation) + layer.relation_bias
        sums = dense(hidden, dense(layer.position_kernel, relation))
        logits = dense(
            tf.nn.relu(sums + q[:, tf.newaxis] - tf.gather(k, lists)), layer.logit_kernel
        )
        weights = tf.nn.softmax(logits, 1)
        values = tf.gather(tf.reshape(dense(x, layer.value_kernel), [POINTS, GROUPS, -1]), lists)
        means = tf.einsum("mkg,mkp->mgp", weights, hidden)
        encoding = tf.reshape(layer.position_kernel, [layer.position_units, GROUPS, -1])
        rows = tf.reduce_sum(weights[..., tf.newaxis] * values, 1)
        rows += tf.einsum("mgp,pgc->mgc", means, encoding)
        return tf.reshape(rows, [POINTS, CHANNELS]) + tf.add(
            layer.position_bias, layer.feature_bias
        )

    plain = {"direct": direct, "factored": factored}
    return Forms(lambda *inputs: layer(list(inputs)), plain, [features], scan(), layer.weights)


CASES: list[Block] = [
    Block("neighbor_attention, 4 heads", _attention),
    Block("softmax_pool, 8 groups", _softmax_pool),
    Block("PointTransformer", _point_transformer, has_corners=True),
]
