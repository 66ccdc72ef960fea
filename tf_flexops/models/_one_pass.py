"""Runs several of a network's layers as one op where it can, and one by one where it cannot."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tf_flexops.layers._fusing import can_fuse, fused_name
from tf_flexops.layers.convolution import FlexConv
from tf_flexops.ops._fused import DenseLayers, Product, fused_dense, fused_flex_conv
from tf_flexops.ops.grouping import group

# A layer and its input. A dense layer may have a list of tensors, which it takes side by side.
Term: TypeAlias = tuple[FlexConv | keras.layers.Dense, Any]
Activation: TypeAlias = Callable[[tf.Tensor], tf.Tensor]


def in_one_pass(
    terms: Sequence[Term],
    activation: Activation = keras.activations.linear,
    *,
    indices: tf.Tensor | None = None,
    then: keras.layers.Dense | None = None,
    addend: tf.Tensor | None = None,
) -> tf.Tensor:
    """Gives `then(activation(sum(layer(inputs) for layer, inputs in terms))) + addend`.

    Only the first term may be a convolution. If it is a dense layer, `indices` may gather its rows;
    where they can be -1, it must have no bias. The dense layers take at most three tensors in all.
    """
    layers = [layer for layer, _ in terms]
    activations = [*(layer.activation for layer in layers), activation]
    if len(terms) == 1 and fused_name(activation) == "linear":
        activations.pop()  # the layer's own is the last
    name = fused_name(activations.pop())
    if then is not None:
        layers.append(then)
        activations.append(then.activation)
    is_plain = all(fused_name(other) == "linear" for other in activations)
    if name is None or not is_plain or not all(map(_can_stand_in_for, layers)):
        return _one_by_one(terms, activation, indices, then, addend)

    first, inputs = terms[0]
    convolves = isinstance(first, FlexConv)
    products = [product for term in terms[convolves:] for product in _products(*term)]
    following = None if then is None else (tf.convert_to_tensor(then.kernel), _bias([then]))
    dense = DenseLayers(products, _bias(layers[: len(terms)]), name, following, addend)
    if convolves:
        return fused_flex_conv(first._convolution(inputs), dense)
    return fused_dense(dense, indices)


def _can_stand_in_for(layer: keras.layers.Layer) -> bool:
    """Only a call builds a layer, and only a call adds a loss for its output."""
    return layer.built and layer.activity_regularizer is None and can_fuse(layer)


def _products(layer: keras.layers.Dense, inputs: Any) -> list[Product]:
    parts = [tf.cast(part, tf.float32) for part in tf.nest.flatten(inputs)]
    kernel = tf.convert_to_tensor(layer.kernel)  # with its LoRA update, if it has one
    if len(parts) == 1:
        return [(parts[0], kernel)]
    return list(zip(parts, tf.split(kernel, [part.shape[-1] for part in parts]), strict=True))


def _bias(layers: Sequence[keras.layers.Layer]) -> tf.Tensor:
    biases = [
        tf.convert_to_tensor(layer.feature_bias if isinstance(layer, FlexConv) else layer.bias)
        for layer in layers
        if layer.use_bias
    ]
    return sum(biases[1:], biases[0]) if biases else tf.zeros([layers[-1].units])


def _one_by_one(
    terms: Sequence[Term],
    activation: Activation,
    indices: tf.Tensor | None,
    then: keras.layers.Dense | None,
    addend: tf.Tensor | None,
) -> tf.Tensor:
    first, *others = (
        layer(inputs if isinstance(layer, FlexConv) else tf.concat(tf.nest.flatten(inputs), -1))
        for layer, inputs in terms
    )
    sums = sum(others, first if indices is None else group(first, indices))
    # With oneDNN, TensorFlow would fuse a dense layer, the sum and the activation into a node with
    # no op, and give up optimising the graph. The check of the shape keeps them apart.
    result = activation(tf.ensure_shape(sums, sums.shape) if others else sums)
    result = result if then is None else then(result)
    return result if addend is None else result + addend
