"""Attention over neighbour lists."""

import math

import tensorflow as tf

from tf_flexops.ops._attention_steps import (
    grouped_dots,
    grouped_sum,
    list_softmax,
    points_of,
    reshaped,
)
from tf_flexops.ops._gradients import widened
from tf_flexops.ops._lists import Lists, as_lists
from tf_flexops.ops._ragged import packed_values
from tf_flexops.ops._shapes import check_shapes, checked_when_run, shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_floats, as_scalar
from tf_flexops.ops.grouping import group

_ALL, _LEADING, _LAST = slice(None), slice(-1), slice(-1, None)


@layer_instead("fx.layers.NeighborAttention")
def neighbor_attention(
    queries: TensorLike,
    keys: TensorLike,
    values: TensorLike,
    neighbors: TensorLike,
    *,
    bias: TensorLike | None = None,
    scale: TensorLike | None = None,
) -> tf.Tensor:
    """Multi-head dot-product attention, in which each query attends only to its neighbours.

    For each row `m` and head `h`, the neighbour `j = neighbors[m, k]` has the logit
    `scale * dot(queries[m, h], keys[j, h]) + bias[m, k, h]`. The result is the mean of
    `values[j, h]`, weighted by the softmax of the row's logits. A row without neighbours gives 0.

    Ragged clouds `[B, None, H, C]` count as their packed values, which `neighbors` then index.

    Args:
        queries: `[M, H, C]` or `[B, M, H, C]`, of any float type.
        keys: `[..., N, H, C]`, of the same type.
        values: `[..., N, H, V]`, of the same type.
        neighbors: `[..., M, K]` indices into the `N` points, or -1. Without a batch axis, they may
            be a `tf.RaggedTensor` `[M, None]`.
        bias: `[..., M, K, H]` of the same type, or `[M, None, H]` for ragged lists. What it holds
            at an index of -1 has no effect. A bias of -inf gives that edge the weight 0, and a head
            in which all edges have it gives 0.
        scale: A number or a scalar tensor. By default it is 1 / √C.

    Returns:
        `[..., M, H, V]`, of the same type. It is differentiable in every float argument.

    Raises:
        tf.errors.InvalidArgumentError: On the CPU, if an index is below -1 or at least `N`.

    Example:

    >>> queries, keys = [[[0.0]], [[100.0]]], [[[1.0]], [[2.0]]]
    >>> values = [[[10.0]], [[20.0]]]
    >>> fx.neighbor_attention(queries, keys, values, [[0, 1], [0, 1]]).numpy().tolist()
    [[[15.0]], [[20.0]]]
    """
    [queries] = packed_values(queries=queries)
    keys, values = packed_values(keys=keys, values=values)
    optional = {} if bias is None else {"bias": _edge_values("bias", bias, neighbors)}
    queries, keys, values, *biases = as_floats(
        queries=queries, keys=keys, values=values, **optional
    )
    _check_rank("queries", queries, "M, H, C")
    _check_rank("values", values, "N, H, V")
    if isinstance(neighbors, tf.RaggedTensor) and values.shape.rank == 4:
        raise ValueError(
            "ragged neighbors index one cloud or packed clouds, so values must have no batch axis, "
            f"got shape {values.shape.as_list()}"
        )
    points = points_of(values)
    lists = as_lists("neighbors", neighbors, "values", points)
    shapes = {"queries": (queries, "M H C"), "keys": (keys, "N H C"), "values": (values, "N H V")}
    _check_shapes(lists, shapes, {"bias": (biases[0], "H")} if biases else {})
    values = _checked("values must have a row for each of keys", values, keys, _LEADING)
    with shape_errors():
        logits = _scaled(grouped_dots(keys, lists, widened(queries)), scale, keys)
        for bias in biases:
            demand = "bias must have a value for each edge and head"
            logits += widened(_checked(demand, bias, logits, _ALL))
        weights = list_softmax(points, lists, logits)
        return tf.cast(grouped_sum(values, lists, weights), values.dtype)


@layer_instead("fx.layers.PointTransformer")
def softmax_pool(
    values: TensorLike,
    neighbors: TensorLike,
    logits: TensorLike,
    *,
    edge_values: TensorLike | None = None,
) -> tf.Tensor:
    """Averages each row's neighbours, with weights that are the softmax of the given logits.

    The `C` channels form `G` groups of consecutive channels, and each group has logits of its own.
    With `g = c // (C // G)`, the result `[m, c]` is the sum over `k` of
    `softmax(logits[m, :, g])[k] * (values[neighbors[m, k], c] + edge_values[m, k, c])`.
    What `logits` and `edge_values` hold at an index of -1 has no effect, and a row without
    neighbours gives 0.

    Args:
        values: `[N, C]` or `[B, N, C]`, of any float type. Ragged clouds `[B, None, C]` count as
            their packed values.
        neighbors: `[..., M, K]` indices into the `N` points, or -1. Without a batch axis, they may
            be a `tf.RaggedTensor` `[M, None]`.
        logits: `[..., M, K, G]` of the same type, or `[M, None, G]` for ragged lists. `G` must
            divide `C`. A logit of -inf gives that edge the weight 0, and a group in which all edges
            have it gives 0.
        edge_values: `[..., M, K, C]` of the same type, or `[M, None, C]` for ragged lists.

    Returns:
        `[..., M, C]`, of the same type. It is differentiable in every float argument.

    Raises:
        tf.errors.InvalidArgumentError: On the CPU, if an index is below -1 or at least `N`.

    Example:

    >>> values = [[10.0, 1.0], [20.0, 2.0]]
    >>> logits = [[[0.0, 0.0], [0.0, -np.inf]]]
    >>> fx.softmax_pool(values, [[0, 1]], logits).numpy().tolist()
    [[15.0, 1.0]]
    """
    [values] = packed_values(values=values)
    at_edges = {"logits": logits} | ({} if edge_values is None else {"edge_values": edge_values})
    values, logits, *extras = as_floats(
        values=values, **{name: _edge_values(name, x, neighbors) for name, x in at_edges.items()}
    )
    _check_rank("values", values, "N, C")
    lists = as_lists("neighbors", neighbors, "values", values)
    shapes = {"logits": (logits, "G")} | ({"edge_values": (extras[0], "C")} if extras else {})
    _check_shapes(lists, {"values": (values, "N C")}, shapes)
    channels, groups = _size(values), _size(logits)
    grouped = _in_groups(values, groups)
    with shape_errors():
        weights = list_softmax(points_of(grouped), lists, widened(logits))
        sums = grouped_sum(grouped, lists, weights)
        for extra in extras:
            extra = _checked("edge_values must have a row for each edge", extra, logits, _LEADING)
            extra = _checked("edge_values must have the channels of values", extra, values, _LAST)
            sums += grouped_sum(*_as_points(extra, lists, grouped), weights)
    return tf.cast(reshaped(sums, 2, channels), values.dtype)


def _edge_values(name: str, value: TensorLike, neighbors: TensorLike) -> TensorLike:
    """Takes the values out of an argument that is ragged as the lists are."""
    if not isinstance(neighbors, tf.RaggedTensor):
        return value
    if not isinstance(value, tf.RaggedTensor):
        raise TypeError(f"{name} must be a RaggedTensor like neighbors, got {type(value).__name__}")
    return packed_values(neighbors=neighbors, **{name: value})[1]


def _check_rank(name: str, tensor: tf.Tensor, axes: str) -> None:
    rank = len(axes.split())
    if tensor.shape.rank not in (None, rank, rank + 1):
        sizes = tensor.shape.as_list()
        raise ValueError(f"{name} must have shape [{axes}] or [B, {axes}], got {sizes}")


def _check_shapes(
    lists: Lists,
    in_clouds: dict[str, tuple[tf.Tensor, str]],
    at_edges: dict[str, tuple[tf.Tensor, str]],
) -> None:
    """Checks what is known, under the caller's names. The first tensor decides on a batch axis."""
    first, axes = next(iter(in_clouds.values()))
    if first.shape.rank is None:
        return
    batch = "B " if first.shape.rank > len(axes.split()) else ""
    shapes = {name: (x.shape, batch + axes) for name, (x, axes) in in_clouds.items()}
    if lists.splits is None:
        edges = f"{batch}M slots"
        shapes["neighbors"] = lists.indices.shape, edges
    else:
        edges = "edges"
        [ends] = lists.splits.shape.with_rank(1)
        shapes["neighbors"] = tf.TensorShape([ends and ends - 1, None]), "M None"
    check_shapes(shapes | {name: (x.shape, f"{edges} {c}") for name, (x, c) in at_edges.items()})


def _checked(demand: str, tensor: tf.Tensor, other: tf.Tensor, axes: slice) -> tf.Tensor:
    """Returns `tensor` if it matches `other` in these axes. `_check_shapes` saw the known sizes."""
    if tensor.shape.is_fully_defined() and other.shape.is_fully_defined():
        return tensor
    # Padding makes the ranks comparable.
    actual, expected = (tf.concat([tf.shape(x)[axes], [-1] * 4], 0)[:4] for x in (tensor, other))
    return checked_when_run(tf.reduce_all(actual == expected), demand, tensor)


def _size(tensor: tf.Tensor, axis: int = -1) -> int | tf.Tensor:
    known = tensor.shape[axis] if tensor.shape.rank else None
    return tf.shape(tensor, tf.int64)[axis] if known is None else known


def _scaled(dots: tf.Tensor, scale: TensorLike | None, keys: tf.Tensor) -> tf.Tensor:
    if scale is None:
        # Not `1 / root`, which a graph turns into an approximate reciprocal.
        root = tf.sqrt(tf.cast(_size(keys), tf.float64))
        return dots * tf.cast(tf.math.divide_no_nan(tf.ones_like(root), root), dots.dtype)
    factor = as_scalar("scale", scale, dots.dtype)
    if not factor.shape.is_compatible_with([]):
        raise ValueError(f"scale must be a scalar, got shape {factor.shape.as_list()}")
    if not tf.is_tensor(scale):
        return dots * factor
    # The gradient of broadcasting would sum in an order that depends on the number of threads.
    shape = tf.shape(dots, tf.int64)
    heads = tf.fill([1, shape[-1]], tf.ensure_shape(factor, []))
    factors = group(heads, tf.zeros([tf.reduce_prod(shape[:-1])], tf.int32))
    return dots * tf.reshape(factors, shape)


def _in_groups(values: tf.Tensor, groups: int | tf.Tensor) -> tf.Tensor:
    channels = _size(values)
    demand = "the number of groups in logits must divide the channels of values"
    if isinstance(channels, int) and isinstance(groups, int):
        width = channels // max(groups, 1)
        if groups * width != channels:
            raise ValueError(f"{demand}, got {groups} groups and {channels} channels")
    else:
        width = channels // tf.maximum(tf.cast(groups, tf.int64), 1)
        values = checked_when_run(groups * width == channels, demand, values)
    return reshaped(values, 1, groups, width)


def _as_points(edge_values: tf.Tensor, lists: Lists, like: tf.Tensor) -> tuple[tf.Tensor, Lists]:
    """Makes each edge a point of its own, with the groups of `like`, and lists that name these."""
    edges = [_size(edge_values, axis) for axis in ((-2,) if lists.ragged else (-3, -2))]
    count = math.prod(edges)
    slots = tf.reshape(tf.range(tf.cast(count, tf.int32)), edges)
    # A GPU skips an index that is too large as it skips -1.
    real = (lists.indices >= 0) & (lists.indices < tf.cast(_size(like, -3), tf.int32))
    points = reshaped(edge_values, len(edges) + 1, count, _size(like, -2), _size(like))
    return points, Lists(tf.where(real, slots, -1), lists.splits)
