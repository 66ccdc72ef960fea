"""A convolution and dense layers in one pass over the points. These ops take only float32."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf
from tensorflow.python.eager import record

from tf_flexops._library import raw_ops
from tf_flexops.ops._gradients import Gradients, Op, divide_rows, gradient_of
from tf_flexops.ops._lists import Lists
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops.convolution import Convolution, convolution_gradients, flagged_edges_of

_SLOTS = 3  # for products, in each op

# Values `[..., M, C]` and their weights `[C, width]`.
Product: TypeAlias = tuple[tf.Tensor, tf.Tensor]


class DenseLayers(NamedTuple):
    """Stands for `activation(sum(values @ weights) + bias) @ next[0] + next[1] + addend`.

    There are at most three products. The activation is "linear", "relu" or "relu6".
    """

    products: Sequence[Product]
    bias: tf.Tensor
    activation: str = "linear"
    next: tuple[tf.Tensor, tf.Tensor] | None = None
    addend: tf.Tensor | None = None


def has_only_cpus() -> bool:
    """On a GPU, TensorFlow's matrix products are the tuned ones."""
    return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())


def fused_dense(layers: DenseLayers, indices: tf.Tensor | None = None) -> tf.Tensor:
    """With `indices` `[..., M]`, the first product takes `group(values, indices)`."""
    gathering = {"indices": [] if indices is None else indices, "has_indices": indices is not None}
    return _run(lambda **inputs: raw_ops.flexops_fused_dense(**inputs, **gathering), layers)


def fused_flex_conv(convolution: Convolution, layers: DenseLayers) -> tf.Tensor:
    """Adds the convolution to the first layer's products."""
    features, (positions, queries, lists), theta, bias, normalize = convolution
    own = lists.flagged_inputs() | {"theta": theta, "bias": bias, "normalize": normalize}

    def op(**inputs: Any) -> tf.Tensor:
        return raw_ops.flexops_fused_flex_conv(features, positions, queries, **own, **inputs).output

    return _run(op, layers)


def _run(op: Callable[..., tf.Tensor], layers: DenseLayers) -> tf.Tensor:
    if layers.next is not None and record.could_possibly_record():
        # The gradient needs the first layer's result, and would otherwise compute it again.
        result = _run(op, layers._replace(next=None, addend=None))
        weights, bias = layers.next
        return fused_dense(DenseLayers([(result, weights)], bias, addend=layers.addend))
    unread = layers.bias
    next_weights, next_bias = layers.next or (unread, unread)
    with shape_errors():
        return op(
            **_product_inputs(layers.products, unread),
            feature_bias=layers.bias,
            activation=layers.activation,
            next_weights=next_weights,
            next_bias=next_bias,
            has_next=layers.next is not None,
            addend=unread if layers.addend is None else layers.addend,
            has_addend=layers.addend is not None,
        )


def _product_inputs(products: Sequence[Product], unread: tf.Tensor) -> dict[str, Any]:
    inputs: dict[str, Any] = {"num_values": len(products)}
    for i in range(_SLOTS):
        product = products[i] if i < len(products) else (unread, unread)
        inputs[f"values{i}"], inputs[f"weights{i}"] = product
    return inputs


class _LayerGradients(NamedTuple):
    """`products` has None for values whose gradient was not asked for."""

    products: list[tuple[tf.Tensor | None, tf.Tensor]]
    bias: tf.Tensor
    sums: tf.Tensor


def _layer_gradients(
    products: Sequence[Product],
    result: tf.Tensor,
    result_grad: tf.Tensor,
    num_values_grads: int,
    counts: tf.Tensor | None = None,
    **attributes: Any,
) -> _LayerGradients:
    *grads, bias, sums = raw_ops.flexops_fused_dense_grad(
        **_product_inputs(products, result),
        result=result,
        result_grad=result_grad,
        counts=[] if counts is None else counts,
        has_counts=counts is not None,
        num_values_grads=num_values_grads,
        **attributes,
    )
    values = [grads[i] if i < num_values_grads else None for i in range(len(products))]
    return _LayerGradients(list(zip(values, grads[_SLOTS:], strict=False)), bias, sums)


def _products_of(op: Op) -> list[Product]:
    inputs = vars(op.inputs)
    count = op.attribute("num_values")
    return [(inputs[f"values{i}"], inputs[f"weights{i}"]) for i in range(count)]


def _by_name(product_grads: Sequence[tuple[Any, Any]], start: int = 0) -> dict[str, tf.Tensor]:
    return {
        f"{name}{i}": grad
        for i, pair in enumerate(product_grads, start)
        for name, grad in zip(("values", "weights"), pair, strict=True)
    }


def _back_to_sums(
    op: Op, run_again: Callable[..., tf.Tensor], start: int, **options: Any
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """The gradients of the dense layers, from product `start` on, and of the first one's sums.

    `run_again` runs the op's first layer, for when the output does not show that layer's result.
    """
    has_addend, activation = op.attribute("has_addend"), op.attribute("activation")
    result, grad = op.outputs.output, op.upstream.output
    grads = {"addend": grad} if has_addend else {}
    if op.attribute("has_next") or (has_addend and activation != "linear"):
        result = run_again(**vars(op.inputs), **op.attributes("num_values", "activation"))
    if op.attribute("has_next"):
        found = _layer_gradients([(result, op.inputs.next_weights)], grad, grad, 1)
        [(grad, grads["next_weights"])], grads["next_bias"], _ = found
    products = _products_of(op)[start:]
    wanted = [i + 1 for i in range(len(products)) if op.wants(f"values{start + i}")]
    product_grads, grads["feature_bias"], sums_grad = _layer_gradients(
        products, result, grad, max(wanted, default=0), activation=activation, **options
    )
    return grads | _by_name(product_grads, start), sums_grad


@gradient_of("Flexops>FusedDense")
def _fused_dense_gradient(op: Op) -> Gradients:
    gathers = op.attribute("has_indices")
    run_again = partial(raw_ops.flexops_fused_dense, has_indices=gathers)
    grads, sums_grad = _back_to_sums(op, run_again, int(gathers), has_sums_grad=gathers)
    if not gathers:
        return grads
    # The rows that took the same values are summed first, so that the products have fewer rows.
    shared = Lists(op.inputs.indices).inverse(op.inputs.values0, by_slot=True).sum(sums_grad)
    found = _layer_gradients(_products_of(op)[:1], shared, shared, int(op.wants("values0")))
    return grads | _by_name(found.products)


@gradient_of("Flexops>FusedFlexConv")
def _fused_flex_conv_gradient(op: Op) -> Gradients:
    def run_again(**inputs: Any) -> tf.Tensor:
        attributes = op.attributes("ragged", "normalize")
        return raw_ops.flexops_fused_flex_conv(**inputs, **attributes).output

    counts = op.outputs.counts if op.attribute("normalize") else None
    grads, sums_grad = _back_to_sums(op, run_again, 0, counts=counts, has_sums_grad=True)
    return grads | convolution_gradients(op, flagged_edges_of(op), sums_grad, gather_once=True)


@gradient_of("Flexops>FusedDenseGrad")
def _fused_dense_grad_gradient(op: Op) -> Gradients:
    """The op is linear in `result_grad`, and `result` only says where the slope is 0."""
    upstream, result = vars(op.upstream), op.inputs.result

    def where_sloped(grad: tf.Tensor) -> tf.Tensor:
        activation = op.attribute("activation")
        if activation == "linear":
            return grad
        return tf.where((result > 0) & ((activation == "relu") | (result < 6)), grad, 0)

    sums_grad = where_sloped(op.inputs.result_grad)
    total = tf.zeros_like(result) + op.upstream.feature_bias_grad
    if op.attribute("has_sums_grad"):
        has_counts, grad = op.attribute("has_counts"), op.upstream.sums_grad
        total += divide_rows(grad, op.inputs.counts) if has_counts else grad
    grads = {}
    for i, (values, weights) in enumerate(_products_of(op)):
        total += tf.matmul(values, upstream[f"weights{i}_grad"])
        grads[f"values{i}"] = tf.matmul(sums_grad, upstream[f"weights{i}_grad"], transpose_b=True)
        if i < op.attribute("num_values_grads"):
            total += tf.matmul(upstream[f"values{i}_grad"], weights)
            found = _layer_gradients([(upstream[f"values{i}_grad"], weights)], result, sums_grad, 0)
            [(_, grads[f"weights{i}"])] = found.products
    return grads | {"result_grad": where_sloped(total)}
