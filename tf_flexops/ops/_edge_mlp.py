"""The maximum of a small network over each list's edges: as one float32 op, and step by step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._fused import DenseLayers, fused_dense, has_only_cpus
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._lists import Lists, flagged_lists_of
from tf_flexops.ops._ragged import row_ids
from tf_flexops.ops._shapes import shape_errors, shape_of
from tf_flexops.ops.grouping import group
from tf_flexops.ops.pooling import global_pool

Activation: TypeAlias = Callable[[tf.Tensor], tf.Tensor]

# What the op can do.
MAX_LAYERS = 8
ACTIVATIONS: dict[str, Activation] = {
    "linear": tf.identity,
    "relu": tf.nn.relu,
    "relu6": tf.nn.relu6,
    "leaky_relu": tf.nn.leaky_relu,
}

_TERMS = ("source_terms", "row_terms")
_ATTRIBUTES = ("widths", "activation", "has_source_terms", "has_row_terms", "ragged")


class EdgeNetwork(NamedTuple):
    """Dense layers for the edge from each row m to each source j that its list names.

    The first layer's input is `points[j] - queries[m]`, which may have no columns, and
    `source_terms[j] + row_terms[m]` is added to its sums. An edge counts if both masks are true.
    """

    points: tf.Tensor
    queries: tf.Tensor
    lists: Lists
    source_mask: tf.Tensor
    row_mask: tf.Tensor
    source_terms: tf.Tensor | None
    row_terms: tf.Tensor | None
    layers: Sequence[tuple[tf.Tensor, tf.Tensor]]  # each a matrix and a bias


def pointwise(values: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """Multiplies each point's values. On a CPU, `tf.matmul` rounds by the number of threads."""
    if matrix.dtype == tf.float32 and has_only_cpus():
        return fused_dense(DenseLayers([(values, matrix)], tf.zeros(shape_of(matrix)[1:])))
    return tf.matmul(values, matrix)


def fused_edge_max(network: EdgeNetwork, activation: str) -> tuple[tf.Tensor, tf.Tensor]:
    """The maxima, and the place in its list of each one's edge. Without edges, they are 0, -1."""
    weights = tf.concat([tf.reshape(part, [-1]) for layer in network.layers for part in layer], 0)
    terms: dict[str, Any] = {}
    for name in _TERMS:
        value = getattr(network, name)
        terms |= {name: tf.zeros([0]) if value is None else value, f"has_{name}": value is not None}
    with shape_errors():
        output, winners = raw_ops.flexops_edge_mlp(
            network.points,
            network.queries,
            **network.lists.flagged_inputs(),
            source_mask=network.source_mask,
            row_mask=network.row_mask,
            **terms,
            weights=weights,
            widths=[bias.shape[0] for _, bias in network.layers],
            activation=activation,
        )
    return output, winners


def composed_edge_max(network: EdgeNetwork, activation: Activation, dtype: Any) -> tf.Tensor:
    """Stores every edge's values. The first sums have the weights' type, and the rest `dtype`."""
    indices, splits = network.lists
    rows = None if splits is None else tf.cast(row_ids(indices, splits), tf.int32)

    def at_rows(values: tf.Tensor) -> tf.Tensor:
        return tf.expand_dims(values, -2) if rows is None else group(values, rows)

    (matrix, bias), *later = network.layers
    source_mask, row_mask = network.source_mask[..., None], network.row_mask[..., None]
    counts = group(source_mask, indices, False) & at_rows(row_mask)
    sums = bias
    if matrix.shape[0] != 0:
        offsets = group(network.points, indices) - at_rows(network.queries)
        sums += _product(tf.cast(tf.where(counts, offsets, 0), matrix.dtype), matrix)
    if network.row_terms is not None:
        sums += at_rows(network.row_terms)
    if network.source_terms is not None:
        sums += group(network.source_terms, indices)
    values = activation(tf.cast(tf.where(counts, sums, 0), dtype))
    for matrix, bias in later:
        values = activation(_product(values, tf.cast(matrix, dtype)) + tf.cast(bias, dtype))
    if splits is not None:
        return global_pool(values, mask=counts[..., 0], row_splits=splits)
    # Each list is pooled as a cloud of its own.
    shape = tf.shape(values, tf.int64)
    as_clouds = tf.concat([[tf.reduce_prod(shape[:-2])], shape[-2:]], 0)
    pooled = global_pool(tf.reshape(values, as_clouds), mask=tf.reshape(counts, as_clouds[:2]))
    pooled = tf.reshape(pooled, tf.concat([shape[:-2], shape[-1:]], 0))
    return tf.ensure_shape(pooled, values.shape[:-2].concatenate(values.shape[-1:]))


def _product(values: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """One product for all rows, where `tf.matmul` would keep a gradient for each list."""
    return tf.tensordot(values, matrix, 1)


def _layers_of(op: Op, weights: tf.Tensor) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """Takes apart the op's vector of weights."""
    widths, inputs = op.attribute("widths"), op.inputs.points.shape[-1]
    if inputs is None:
        inputs = tf.shape(op.inputs.points)[-1]
    layers, start = [], 0
    for width in widths:
        end = start + (inputs + 1) * width
        rows = tf.reshape(weights[start:end], [inputs + 1, width])
        layers.append((rows[:-1], rows[-1]))
        start, inputs = end, width
    return layers


@gradient_of("Flexops>EdgeMlp")
def _edge_mlp_gradient(op: Op) -> Gradients:
    has_offsets = op.inputs.points.shape[-1] != 0
    terms = [name for name in _TERMS if op.attribute(f"has_{name}") and op.wants(name)]
    ends = [name for name in ("points", "queries") if has_offsets and op.wants(name)]
    found = raw_ops.flexops_edge_mlp_grad(
        **vars(op.inputs),
        **vars(op.outputs),
        output_grad=op.upstream.output,
        **op.attributes(*_ATTRIBUTES),
        has_source_grad="source_terms" in terms or "points" in ends,
        has_row_grad="row_terms" in terms or "queries" in ends,
    )
    grads = {name: getattr(found, f"{name}_grad") for name in ("weights", *terms)}
    # An end of an edge moves the first sums as its term does, but through the first matrix.
    for name in ends:
        matrix = tf.transpose(_layers_of(op, op.inputs.weights)[0][0])
        if name == "points":
            grad = pointwise(found.source_terms_grad, matrix)
        else:
            grad = pointwise(found.row_terms_grad, -matrix)
        grads[name] = tf.cast(grad, op.inputs.points.dtype)
    return grads


@gradient_of("Flexops>EdgeMlpGrad")
def _edge_mlp_grad_gradient(op: Op) -> Gradients:
    """Differentiates the composition twice."""
    given = [name for name in _TERMS if op.attribute(f"has_{name}")]
    names = ("points", "queries", "weights", "output_grad", *given)
    # Copies, since a tape could not tell the points from the queries if they were one tensor.
    inputs = {name: tf.identity(getattr(op.inputs, name)) for name in names}
    masks = op.inputs.source_mask, op.inputs.row_mask
    width = op.attribute("widths")[0]
    terms = [
        inputs[name] if name in given else tf.zeros(tf.concat([tf.shape(mask), [width]], 0))
        for name, mask in zip(_TERMS, masks, strict=True)
    ]
    sources, upstream = [inputs["weights"]], [op.upstream.weights_grad]
    for name, term, flag in zip(_TERMS, terms, ("has_source_grad", "has_row_grad"), strict=True):
        if op.attribute(flag):
            sources.append(term)
            upstream.append(getattr(op.upstream, f"{name}_grad"))
    with tf.GradientTape() as outer:
        outer.watch(inputs)
        with tf.GradientTape() as inner:
            inner.watch(sources)
            network = EdgeNetwork(
                inputs["points"],
                inputs["queries"],
                flagged_lists_of(op),
                masks[0],
                masks[1],
                terms[0],
                terms[1],
                _layers_of(op, inputs["weights"]),
            )
            output = composed_edge_max(network, ACTIVATIONS[op.attribute("activation")], tf.float32)
        grads = inner.gradient(output, sources, inputs["output_grad"])
    found: Gradients = outer.gradient(grads, inputs, upstream, tf.UnconnectedGradients.ZERO)
    return found
