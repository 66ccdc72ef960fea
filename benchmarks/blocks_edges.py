"""EdgeConv and SetAbstraction with one, two and three layers, beside plain TensorFlow."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

import tf_flexops as fx
from benchmarks.block_inputs import CHANNELS, POINTS, Block, Forms, random, scan


def _finish(layer: Any, sums: tf.Tensor) -> tf.Tensor:
    """From the first layer's sums. The last bias and ReLU are cheaper after the maximum."""
    values = tf.reshape(sums, [-1, CHANNELS])
    for bias, kernel in zip(layer.biases, layer.kernels[1:], strict=False):
        values = tf.nn.relu(tf.nn.bias_add(values, bias)) @ kernel
    return tf.nn.relu(tf.reduce_max(tf.reshape(values, sums.shape), 1) + layer.biases[-1])


def _first_sums(layer: Any, *parts: tf.Tensor) -> tf.Tensor:
    return tf.tensordot(tf.concat(parts, -1), tf.convert_to_tensor(layer.kernels[0]), 1)


def _edge_conv(layer: Any, x: tf.Tensor, _: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    others = tf.gather(x, neighbors)
    own = tf.broadcast_to(x[:, None], others.shape)
    return _finish(layer, _first_sums(layer, own, others - own))


def _factored_edge_conv(layer: Any, x: tf.Tensor, _: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    own, difference = tf.split(layer.kernels[0], 2)
    others, rows = tf.gather(x @ difference, neighbors), x @ (own - difference)
    if len(layer.kernels) == 1:
        return tf.nn.relu(tf.reduce_max(others, 1) + rows + layer.biases[0])
    return _finish(layer, others + rows[:, None])


def _abstraction(layer: Any, x: tf.Tensor, points: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    offsets = tf.gather(points, neighbors) - points[:, None]
    return _finish(layer, _first_sums(layer, offsets, tf.gather(x, neighbors)))


def _factored_abstraction(
    layer: Any, x: tf.Tensor, points: tf.Tensor, neighbors: tf.Tensor
) -> tf.Tensor:
    """It factors the offsets too, and so is less precise on a wide scan."""
    kernel = tf.convert_to_tensor(layer.kernels[0])
    placed = (points - tf.reduce_mean(points, 0)) @ kernel[:3]
    others = tf.gather(x @ kernel[3:] + placed, neighbors)
    if len(layer.kernels) == 1:
        return tf.nn.relu(tf.reduce_max(others, 1) - placed + layer.biases[0])
    return _finish(layer, others - placed[:, None])


def _prepare(kind: type, depth: int, by_edge: Callable, factored: Callable) -> Forms:
    layer = kind([CHANNELS] * depth, bias_initializer="random_normal")
    features, (positions, neighbors) = random(POINTS, CHANNELS), scan()
    layer.build([features.shape, positions.shape, neighbors.shape])
    return Forms(
        ours=lambda *inputs: layer(list(inputs)),
        plain={"by edge": partial(by_edge, layer), "factored": partial(factored, layer)},
        trained=[features],
        fixed=[positions, neighbors],
        variables=layer.trainable_variables,
    )


CASES: list[Block] = [
    Block(f"{kind.__name__}, {layers}", partial(_prepare, kind, depth, *plain), has_corners=True)
    for kind, *plain in [
        (fx.layers.EdgeConv, _edge_conv, _factored_edge_conv),
        (fx.layers.SetAbstraction, _abstraction, _factored_abstraction),
    ]
    for depth, layers in enumerate(["one layer", "two layers", "three layers"], 1)
]
