"""The raw op KernelPointGrad, composed of other ops, which gives it derivatives of any order.

Every sum over rows or edges is one of our own ops, so that it is repeatable.
"""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._attention_steps import grouped_dots
from tf_flexops.ops._gradients import widened
from tf_flexops.ops._lists import Lists, own_lists
from tf_flexops.ops._ragged import row_ids
from tf_flexops.ops.grouping import group
from tf_flexops.ops.sparse import sparse_conv


def rows_of(values: tf.Tensor, row_rank: int = 1) -> tf.Tensor:
    """A matrix, each of whose rows holds the last `row_rank` axes."""
    shape = tf.shape(values)
    return tf.reshape(
        values, [tf.reduce_prod(shape[:-row_rank]), tf.reduce_prod(shape[-row_rank:])]
    )


def composed_kernel_grad(
    lists: Lists,
    features: tf.Tensor,
    positions: tf.Tensor,
    query_positions: tf.Tensor,
    kernel_points: tf.Tensor,
    weights: tf.Tensor,
    extent: tf.Tensor,
    output_grad: tf.Tensor,
) -> tf.Tensor:
    """Returns `[rows of all clouds, P * (D + 1)]`."""
    lists = _packed(lists, positions, query_positions)
    offsets, slots = raw_ops.flexops_relative_positions(
        rows_of(positions), rows_of(query_positions), **lists.flagged_inputs()
    )
    terms = Lists(tf.where(slots >= 0, lists.indices, -1), lists.splits)
    slopes = _influence_grads(terms, *map(widened, (features, weights, output_grad)))

    def for_each_edge(value: tf.Tensor) -> tf.Tensor:
        copies = group(tf.reshape(tf.cast(value, slopes.dtype), [1, -1]), tf.zeros_like(slots))
        return tf.reshape(copies, tf.concat([tf.shape(slots), tf.shape(value)], 0))

    scale = 1 / for_each_edge(tf.reshape(extent, [1, 1]))
    gaps = (tf.cast(offsets, slopes.dtype)[:, tf.newaxis] - for_each_edge(kernel_points)) * scale
    squared = tf.reduce_sum(tf.square(gaps), -1, keepdims=True)
    is_idle = (squared >= 1) | (squared == 0)
    distances = tf.sqrt(tf.where(is_idle, tf.ones_like(squared), squared))
    slopes = tf.where(is_idle, tf.zeros_like(squared), slopes[..., tf.newaxis]) * scale
    pulls = tf.concat([gaps / distances, distances], -1) * slopes
    return tf.cast(Lists(slots, lists.splits).sum(rows_of(pulls, 2)), positions.dtype)


def _packed(lists: Lists, positions: tf.Tensor, query_positions: tf.Tensor) -> Lists:
    """Ragged lists that count through the whole batch."""
    points, queries = (tf.shape(x, tf.int64) for x in (positions, query_positions))
    indices = tf.reshape(tf.cast(lists.indices, tf.int64), [-1])
    if lists.splits is None:
        splits = tf.range(tf.reduce_prod(queries[:-1]) + 1) * tf.shape(lists.indices, tf.int64)[-1]
    else:
        starts = tf.reshape(lists.splits[..., :-1], [-1])
        splits = tf.concat(
            [starts, [tf.reduce_max(tf.pad(rows_of(lists.splits), [[1, 0]] * 2))]], 0
        )
    clouds = row_ids(indices, splits) // tf.maximum(queries[-2], 1)
    indices = tf.where(indices >= 0, indices + clouds * points[-2], -1)
    return Lists(tf.cast(indices, tf.int32), splits)


def _influence_grads(
    terms: Lists, features: tf.Tensor, weights: tf.Tensor, output_grad: tf.Tensor
) -> tf.Tensor:
    """`features[j] @ weights[t] @ output_grad[m]` for each edge and kernel point."""
    features, output_grad = rows_of(features), rows_of(output_grad)
    has_terms = terms.sum(tf.ones_like(features[:, :1])) > 0
    side_by_side = rows_of(tf.transpose(weights, [2, 0, 1]), 2)[tf.newaxis]
    sums_grads = sparse_conv(output_grad, own_lists(has_terms), side_by_side)
    shape = tf.concat([tf.shape(sums_grads)[:1], tf.shape(weights)[:2]], 0)
    copies = tf.tile(features[:, tf.newaxis], [1, shape[1], 1])
    return grouped_dots(copies, terms, tf.reshape(sums_grads, shape))
