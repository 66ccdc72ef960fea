"""Pooling over neighbours and over whole clouds."""

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._gradients import Gradients, Op, divide_rows, gradient_of
from tf_flexops.ops._lists import as_lists, flagged_lists_of
from tf_flexops.ops._options import check_choice
from tf_flexops.ops._ragged import as_packed, packed_values
from tf_flexops.ops._shapes import checked_when_run, one_for_each_row, shape_errors, shape_of
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_floats, as_tensor
from tf_flexops.ops.grouping import group
from tf_flexops.ops.packing import check_row_splits

REDUCTIONS = ("max", "mean", "sum")


@layer_instead("fx.layers.FlexPool")
def flex_pool(features: TensorLike, neighbors: TensorLike, reduction: str = "max") -> tf.Tensor:
    """Takes the maximum, mean or sum of the features of each row's neighbours, channel by channel.

    A row without neighbours gets 0. The maximum is NaN if any neighbour's value is, and its
    gradient goes to the first neighbour that attains it.

    Args:
        features: `[N, C]` or `[B, N, C]`, of any float type. Ragged clouds `[B, None, C]` count as
            their packed values.
        neighbors: `[..., M, K]` indices into `features`, of which -1 is skipped. Without a batch
            axis, they may be a `tf.RaggedTensor` `[M, None]`.
        reduction: `"max"`, `"mean"` or `"sum"`.

    Returns:
        `[..., M, C]`, of the features' type. It is differentiable in `features`.

    Raises:
        tf.errors.InvalidArgumentError: On the CPU, if an index is below -1 or at least `N`.

    Example:

    >>> fx.flex_pool([[1.0], [5.0]], [[0, 1], [0, -1], [-1, -1]], "mean").numpy().tolist()
    [[3.0], [1.0], [0.0]]
    >>> fx.flex_pool([[1.0], [5.0]], tf.ragged.constant([[0, 1], [0]])).numpy().tolist()
    [[5.0], [1.0]]
    """
    check_choice("reduction", reduction, REDUCTIONS)
    [features] = packed_values(features=features)
    [features] = as_floats(features=features)
    lists = as_lists("neighbors", neighbors, "features", features).flagged_inputs()
    with shape_errors():
        return raw_ops.flexops_flex_pool(features, **lists, reduction=reduction).output


@layer_instead("fx.layers.GlobalPool")
def global_pool(
    features: TensorLike,
    reduction: str = "max",
    *,
    mask: TensorLike | None = None,
    row_splits: TensorLike | None = None,
) -> tf.Tensor:
    """Takes the maximum, mean or sum of the features over each whole cloud, channel by channel.

    An empty cloud gets 0. The maximum is NaN if any point's value is, and its gradient goes to
    the first point that attains it.

    Args:
        features: Of any float type. One cloud `[N, C]`, a batch `[B, N, C]`, or clouds of unequal
            sizes as a `tf.RaggedTensor` `[B, None, C]`.
        reduction: `"max"`, `"mean"` or `"sum"`.
        mask: One boolean for each point, in the shape of `features` without the channels. A point
            whose value is false is left out.
        row_splits: `[B + 1]`, if `features` are several clouds packed into `[N, C]`.

    Returns:
        `[C]` for one cloud, and otherwise `[B, C]`. It is differentiable in `features`.

    Example:

    >>> fx.global_pool([[1.0], [5.0], [2.0]], row_splits=[0, 2, 2, 3]).numpy().tolist()
    [[5.0], [0.0], [2.0]]
    """
    check_choice("reduction", reduction, REDUCTIONS)
    (features, mask), row_splits = as_packed(row_splits, features=features, mask=mask)
    [features] = as_floats(features=features)
    demand = "features must have shape [N, C] or [B, N, C]"
    if features.shape.rank is None:
        rank = tf.rank(features)
        features = checked_when_run((rank == 2) | (rank == 3), demand, features)
    elif features.shape.rank not in (2, 3):
        raise ValueError(f"{demand}, got {features.shape}")
    shape = shape_of(features)
    # int64 until the last, since TensorFlow shapes int32 tensors in host memory.
    members = tf.broadcast_to(tf.range(shape[-2], dtype=tf.int64), shape[:-1])
    if mask is not None:
        members = tf.where(_as_mask(mask, features), members, -1)
    if row_splits is None:
        one_list = tf.cast(tf.expand_dims(members, -2), tf.int32)
        return tf.squeeze(flex_pool(features, one_list, reduction), -2)
    row_splits = check_row_splits("features", features, row_splits)
    return raw_ops.flexops_flex_pool(
        features, tf.cast(members, tf.int32), row_splits, reduction=reduction, ragged=True
    ).output


def _as_mask(mask: TensorLike, features: tf.Tensor) -> tf.Tensor:
    mask = as_tensor("mask", mask, tf.bool)
    if mask.dtype != tf.bool:
        raise TypeError(f"mask must be bool, got {mask.dtype.name}")
    demand = "mask must have one value for each row of features"
    return one_for_each_row(demand, mask, features, channels=False)


@gradient_of("Flexops>FlexPool")
def _flex_pool_gradient(op: Op) -> Gradients:
    features, lists, output_grad = op.inputs.features, flagged_lists_of(op), op.upstream.output
    inverse = lists.inverse(features)
    if op.attribute("reduction") == "max":
        winners = raw_ops.flexops_flex_pool_winners(features, **lists.flagged_inputs())
        inputs = inverse.as_inverse_inputs()
        return {"features": raw_ops.flexops_flex_pool_max_grad(output_grad, winners, **inputs)}
    if op.attribute("reduction") == "mean":
        output_grad = divide_rows(output_grad, op.outputs.counts)
    return {"features": inverse.sum(output_grad)}


tf.no_gradient("Flexops>FlexPoolWinners")


@gradient_of("Flexops>FlexPoolMaxGrad")
def _max_grad_gradient(op: Op) -> Gradients:
    """Each maximum reads its winner's entry. Winners differ by channel, so each is a cloud."""
    # int64 until the last, as in global_pool.
    winners = tf.cast(tf.linalg.matrix_transpose(op.inputs.winners), tf.int64)
    entries = tf.linalg.matrix_transpose(op.upstream.features_grad)
    shape = tf.shape(winners)
    clouds = tf.reduce_prod(shape[:-1])
    won = group(
        tf.reshape(entries, [clouds, tf.shape(entries)[-1], 1]),
        tf.cast(tf.reshape(winners, [clouds, shape[-1]]), tf.int32),
    )
    return {"output_grad": tf.linalg.matrix_transpose(tf.reshape(won, shape))}
