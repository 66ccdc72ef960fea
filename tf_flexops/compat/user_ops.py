"""The functions of 2018.

Features are `[B, C, N]`, positions `[B, D, N]` and neighbourhoods `[B, K, N]`. The centre of point
n is `neighborhood[b, 0, n]`, which need not be n.
"""

import math
from collections.abc import Callable

import tensorflow as tf

from tf_flexops._library import raw_ops as library
from tf_flexops.compat import raw_ops
from tf_flexops.compat._shapes import check_shapes, swap
from tf_flexops.ops._clouds import as_positions, no_splits
from tf_flexops.ops._options import check_positive_int
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_floats, as_integers
from tf_flexops.ops.convolution import flex_conv, flex_conv_transpose
from tf_flexops.ops.grouping import group
from tf_flexops.ops.pooling import flex_pool
from tf_flexops.ops.search import Neighbors

__all__ = ["flex_convolution", "flex_convolution_transpose", "flex_pooling", "knn_bruteforce"]


@layer_instead("fx.compat.layers.KnnBruteforce")
def knn_bruteforce(position: TensorLike, k: int, name: str | None = None) -> Neighbors:
    """Finds each point's `k` nearest points, with each point as its own first neighbour.

    Swap the last two axes of the indices to use them as the `neighborhood` of the other functions.

    Args:
        position: float32 or float64 positions of shape `[B, D, N]`.
        k: The number of neighbours, including the point itself.
        name: The name of the op in a graph.

    Returns:
        An `fx.Neighbors` of int32 indices and Euclidean distances, both of shape `[B, N, k]` and
        ordered nearest first.

    Example:

    >>> indices, distances = fx.compat.user_ops.knn_bruteforce([[[0.0, 1.0, 5.0]]], 2)
    >>> indices.numpy().tolist()
    [[[0, 1], [1, 0], [2, 1]]]
    """
    k = check_positive_int("k", k)
    return Neighbors(*raw_ops.knn_bruteforce(position, k, name=name)[:2])


@layer_instead("fx.compat.layers.FlexConvolution")
def flex_convolution(
    features: TensorLike,
    position: TensorLike,
    neighborhood: TensorLike,
    theta: TensorLike,
    bias: TensorLike,
    name: str | None = None,
) -> tf.Tensor:
    """Applies Flex-Convolution to channels-first features.

    The output at a point is the sum of its neighbours' features, each multiplied by the filter
    `bias + offset · theta`. The offset is the neighbour's position minus that of the centre, which
    is the first point of the neighbourhood.

    Args:
        features: Features of shape `[B, Cin, N]`.
        position: float32 or float64 positions of shape `[B, D, N]`.
        neighborhood: Indices of shape `[B, K, N]`. `neighborhood[b, k, n] = j` means that point j
            is the k-th neighbour of point n. An index of -1 is skipped.
        theta: The weights that multiply the offset, of shape `[D, Cin, Cout]` or
            `[1, D, Cin, Cout]`.
        bias: The filter at offset 0, of shape `[Cin, Cout]`.
        name: The name scope of the ops in a graph.

    Returns:
        Features of shape `[B, Cout, N]`, which are differentiable in every float argument.

    Example:

    >>> features, position = [[[1.0, 10.0]]], [[[0.0, 2.0]]]
    >>> neighborhood, theta, bias = [[[0, 1], [1, 0]]], [[[0.5]]], [[1.0]]
    >>> output = fx.compat.user_ops.flex_convolution(features, position, neighborhood, theta, bias)
    >>> output.numpy().tolist()
    [[[21.0, 10.0]]]
    """
    with tf.name_scope(name or "flex_convolution"):
        return _convolve(flex_conv, features, position, neighborhood, theta, bias)


@layer_instead("fx.compat.layers.FlexConvolutionTranspose")
def flex_convolution_transpose(
    features: TensorLike,
    position: TensorLike,
    neighborhood: TensorLike,
    theta: TensorLike,
    bias: TensorLike,
    name: str | None = None,
) -> tf.Tensor:
    """Applies the transpose of Flex-Convolution to channels-first features.

    The centre of each neighbourhood, which is its first point, adds its features to the output of
    every point in the neighbourhood. They are multiplied by the filter `bias + offset · theta`,
    where the offset is the neighbour's position minus that of the centre.

    Args:
        features: Features of shape `[B, Cin, N]`.
        position: float32 or float64 positions of shape `[B, D, N]`.
        neighborhood: Indices of shape `[B, K, N]`. `neighborhood[b, k, n] = j` means that point j
            is the k-th neighbour of point n. An index of -1 is skipped.
        theta: The weights that multiply the offset, of shape `[D, Cin, Cout]` or
            `[1, D, Cin, Cout]`.
        bias: The filter at offset 0, of shape `[Cin, Cout]`.
        name: The name scope of the ops in a graph.

    Returns:
        Features of shape `[B, Cout, N]`, which are differentiable in every float argument.

    Example:

    >>> features, position = [[[1.0, 10.0]]], [[[0.0, 2.0]]]
    >>> neighborhood, theta, bias = [[[0, 1], [1, 0]]], [[[0.5]]], [[1.0]]
    >>> output = fx.compat.user_ops.flex_convolution_transpose(
    ...     features, position, neighborhood, theta, bias
    ... )
    >>> output.numpy().tolist()
    [[[1.0, 12.0]]]
    """
    with tf.name_scope(name or "flex_convolution_transpose"):
        return _convolve(flex_conv_transpose, features, position, neighborhood, theta, bias)


@layer_instead("fx.compat.layers.FlexPooling")
def flex_pooling(
    features: TensorLike, neighborhood: TensorLike, name: str | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Takes the maximum of each channel over each point's neighbours.

    Args:
        features: Features of shape `[B, C, N]`.
        neighborhood: Indices of shape `[B, K, N]`. An index of -1 is skipped.
        name: The name scope of the ops in a graph.

    Returns:
        A tuple of the maxima and the int32 indices of the points that they came from, both of
        shape `[B, C, N]`. If several neighbours have the maximum, the first in the list is taken.

    Example:

    >>> features, neighborhood = [[[1.0, 5.0, 2.0]]], [[[0, 1, 2], [1, 2, 0]]]
    >>> maxima, indices = fx.compat.user_ops.flex_pooling(features, neighborhood)
    >>> maxima.numpy().tolist(), indices.numpy().tolist()
    ([[[5.0, 5.0, 2.0]]], [[[1, 1, 2]]])
    """
    with tf.name_scope(name or "flex_pooling"):
        [features] = as_floats(features=features)
        neighborhood = as_integers("neighborhood", neighborhood, tf.int32)
        check_shapes(features=features, neighborhood=neighborhood)
        lists = swap(features), swap(neighborhood)
        values = flex_pool(*lists)
        return swap(values), swap(library.flexops_flex_pool_winners(*lists, no_splits()))


def _convolve(
    convolve: Callable[..., tf.Tensor],
    features: TensorLike,
    position: TensorLike,
    neighborhood: TensorLike,
    theta: TensorLike,
    bias: TensorLike,
) -> tf.Tensor:
    features, theta, bias = as_floats(features=features, theta=theta, bias=bias)
    position, _ = as_positions(position=position, queries=None)
    neighborhood = as_integers("neighborhood", neighborhood, tf.int32)
    theta = _without_degree(theta)
    check_shapes(
        features=features, position=position, neighborhood=neighborhood, theta=theta, bias=bias
    )
    features, position, neighbors = swap(features), swap(position), swap(neighborhood)
    centres = neighborhood[:, 0]
    if convolve is flex_conv_transpose:
        features = group(features, centres)
    queries = group(position, centres, math.nan)
    return swap(convolve(features, position, neighbors, theta, bias, query_positions=queries))


def _without_degree(theta: tf.Tensor) -> tf.Tensor:
    """Early versions gave theta a first axis, for polynomial degrees of which only 1 worked."""
    if theta.shape.rank is None:
        return tf.reshape(theta, tf.shape(theta)[-3:])
    if theta.shape.rank == 3:
        return theta
    if not theta.shape.is_compatible_with([1, None, None, None]):
        sizes = theta.shape.as_list()
        raise ValueError(f"theta must have shape [D, Cin, Cout] or [1, D, Cin, Cout], got {sizes}")
    return tf.squeeze(theta, 0)
