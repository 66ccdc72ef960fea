"""Sparse convolution, in which each slot of a neighbour list has a matrix of its own."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._lists import Lists, as_lists
from tf_flexops.ops._ragged import packed_values
from tf_flexops.ops._shapes import check_shapes, checked_values, shape_errors, shape_of
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_floats


@layer_instead("fx.layers.SparseConv")
def sparse_conv(features: TensorLike, neighbors: TensorLike, weights: TensorLike) -> tf.Tensor:
    """Convolves features on a grid of which only some cells are occupied.

    `out[m]` is the sum of `features[neighbors[m, t]] @ weights[t]` over the slots `t` that do not
    hold -1. With the lists of `fx.voxel_neighbors`, this is an ordinary convolution, taken at the
    query cells. On the CPU, an empty slot costs no arithmetic.

    Ragged clouds `[B, None, C]` count as their packed values, which `neighbors` then index.

    Args:
        features: `[N, Cin]` or `[B, N, Cin]`, of any float type.
        neighbors: `[..., M, P]` indices into `features`, or -1. Without a batch axis, they may be
            a `tf.RaggedTensor` `[M, None]`, whose lists fill the first of the `P` slots.
        weights: `[P, Cin, Cout]`, of the features' type.

    Returns:
        `[..., M, Cout]`, of the features' type. It is differentiable in `features` and `weights`.

    Raises:
        tf.errors.InvalidArgumentError: If a ragged list is longer than `P`, or, on the CPU, if an
            index is below -1 or at least `N`.

    Example:

    >>> features, weights = [[1.0], [10.0]], [[[2.0]], [[3.0]]]
    >>> fx.sparse_conv(features, [[-1, 0], [0, 1]], weights).numpy().tolist()
    [[3.0], [32.0]]
    """
    [features] = packed_values(features=features)
    features, weights = as_floats(features=features, weights=weights)
    lists = as_lists("neighbors", neighbors, "features", features)
    table = _as_table(lists, weights) if lists.splits is not None else lists.indices
    with shape_errors():
        return raw_ops.flexops_sparse_conv(features, table, weights)


def _as_table(lists: Lists, weights: tf.Tensor) -> tf.Tensor:
    """Pads ragged lists with -1, to one index for each matrix."""
    check_shapes({"weights": (weights.shape, "P Cin Cout")})
    indices, splits = lists
    assert splits is not None
    slots, size = shape_of(weights)[0], tf.size(indices, tf.int64)
    starts, ends = splits[:-1, tf.newaxis], splits[1:, tf.newaxis]
    demand = "the splits of neighbors must rise, and stay within its indices"
    starts = checked_values(
        tf.reduce_all((starts >= 0) & (starts <= ends) & (ends <= size)), demand, starts
    )
    demand = "a list of neighbors must be no longer than the number of matrices in weights"
    starts = checked_values(tf.reduce_all(ends - starts <= slots), demand, starts)
    entries = starts + tf.range(slots, dtype=tf.int64)
    return tf.gather(tf.concat([indices, [-1]], 0), tf.where(entries < ends, entries, size))


def _gradients(
    features: tf.Tensor, neighbors: tf.Tensor, transposed: tf.Tensor, output_grad: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Those in the features and in the transposed weights, from one pass over the inverse."""
    inverse = Lists(neighbors).inverse(features, by_slot=True).as_inverse_inputs()
    return raw_ops.flexops_sparse_conv_grad(features, neighbors, transposed, output_grad, **inverse)


@gradient_of("Flexops>SparseConv")
def _sparse_conv_gradient(op: Op) -> Gradients:
    transposed = tf.linalg.matrix_transpose(op.inputs.weights)
    features_grad, transposed_grad = _gradients(
        op.inputs.features, op.inputs.neighbors, transposed, op.upstream.output
    )
    return {"features": features_grad, "weights": tf.linalg.matrix_transpose(transposed_grad)}


@gradient_of("Flexops>SparseConvGrad")
def _sparse_conv_grad_gradient(op: Op) -> Gradients:
    """Each upstream gradient takes the place of the features or of the weights."""
    inputs, upstream, grads = op.inputs, op.upstream, {}
    if op.wants("features", "weights"):
        grads["features"], grads["weights"] = _gradients(
            upstream.features_grad, inputs.neighbors, upstream.weights_grad, inputs.output_grad
        )
    if op.wants("output_grad"):
        pairs = (upstream.features_grad, inputs.weights), (inputs.features, upstream.weights_grad)
        first, second = (
            raw_ops.flexops_sparse_conv(x, inputs.neighbors, tf.linalg.matrix_transpose(weights))
            for x, weights in pairs
        )
        grads["output_grad"] = first + second
    return grads
