"""The offsets of neighbours from their queries."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._lists import Lists, flagged_lists_of
from tf_flexops.ops._ragged import packed_values
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike
from tf_flexops.ops.convolution import as_edges


@layer_instead("fx.layers.RelativePositions")
def relative_positions(
    positions: TensorLike, neighbors: TensorLike, *, query_positions: TensorLike | None = None
) -> tf.Tensor | tf.RaggedTensor:
    """Gives the offset of each neighbour from its query: `positions[j] - query_positions[m]`.

    The offset is 0 where the index is -1, or where either point has a NaN or infinite coordinate.
    So a padded batch brings no NaN into the layers that follow, or into their weights.

    Ragged clouds `[B, None, D]` count as their packed values, which `neighbors` then index.

    Args:
        positions: `[N, D]` or `[B, N, D]`, float32 or float64.
        neighbors: `[..., M, K]` indices into `positions`, or -1. Without a batch axis, they may be
            a `tf.RaggedTensor` `[M, None]`.
        query_positions: `[..., M, D]`. By default they are `positions`.

    Returns:
        `[..., M, K, D]` of the positions' type, or `[M, None, D]` for ragged lists. It is
        differentiable in both clouds.

    Raises:
        tf.errors.InvalidArgumentError: On the CPU, if an index is below -1 or at least `N`.

    Example:

    >>> positions = [[0.0], [2.0], [np.nan]]
    >>> fx.relative_positions(positions, [[0, 1], [0, 2], [1, -1]]).numpy()[..., 0].tolist()
    [[0.0, 2.0], [-2.0, 0.0], [0.0, 0.0]]
    """
    [positions] = packed_values(positions=positions)
    [query_positions] = packed_values(query_positions=query_positions)
    points, queries, lists = as_edges(positions, query_positions, neighbors)
    with shape_errors():
        found = raw_ops.flexops_relative_positions(points, queries, **lists.flagged_inputs())
    return neighbors.with_values(found.offsets) if lists.ragged else found.offsets


@gradient_of("Flexops>RelativePositions")
def _relative_positions_gradient(op: Op) -> Gradients:
    lists, slots, grad = flagged_lists_of(op), op.outputs.slots, op.upstream.offsets
    positions, grads = op.inputs.positions, {}
    grad = tf.where(tf.expand_dims(slots >= 0, -1), grad, 0)
    if not lists.ragged:
        shape = tf.shape(grad)
        grad = tf.reshape(grad, tf.concat([shape[:-3], [shape[-3] * shape[-2]], shape[-1:]], 0))
    if op.wants("positions"):
        grads["positions"] = lists.inverse(positions, by_slot=True).sum(grad)
    if op.wants("query_positions"):
        grads["query_positions"] = -Lists(slots, lists.splits).sum(grad)
    return grads
