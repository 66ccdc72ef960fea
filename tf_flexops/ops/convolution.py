"""Flex-Convolution and its transpose."""

from typing import Any

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops import _arguments as arguments
from tf_flexops.ops._arguments import TensorLike
from tf_flexops.ops._gradients import divide_rows, invert, is_wanted

_FEATURES, _POSITIONS, _QUERY_POSITIONS, _NEIGHBORS, _THETA, _BIAS = range(6)


def flex_conv(
    features: TensorLike,
    positions: TensorLike,
    neighbors: TensorLike,
    theta: TensorLike,
    bias: TensorLike,
    *,
    query_positions: TensorLike | None = None,
    normalize: bool = False,
) -> tf.Tensor:
    """Convolves with a filter that is affine in each neighbour's offset.

    With `W(m, j) = bias + sum_d (positions[j, d] - query_positions[m, d]) * theta[d]`,
    `out[m]` is the sum of `features[j] @ W(m, j)` over `j` in `neighbors[m]`.

    >>> flex_conv([[1.0], [10.0]], [[0.0], [2.0]], [[0, 1], [1, -1]], [[[0.5]]], [[1.0]]).numpy()
    array([[21.],
           [10.]], dtype=float32)

    Args:
        features: `[N, Cin]` or `[B, N, Cin]`, of any float type.
        positions: `[..., N, D]`, float32 or float64. Points that are not finite are skipped.
        neighbors: `[..., M, K]` indices into `positions`; -1 is skipped.
        theta: `[D, Cin, Cout]`, of the features' type.
        bias: `[Cin, Cout]`, the filter at offset 0.
        query_positions: `[..., M, D]`, by default `positions`.
        normalize: divides each output row by its number of terms.

    Returns:
        `[..., M, Cout]`, differentiable in every float argument.
    """
    features, theta, bias = arguments.as_floats(features=features, theta=theta, bias=bias)
    clouds = arguments.as_positions(positions=positions, query_positions=query_positions)
    neighbors = arguments.as_integers("neighbors", neighbors, tf.int32)
    with arguments.shape_errors():
        return raw_ops.flexops_flex_conv(
            features, *clouds, neighbors, theta, bias, normalize=normalize
        ).output


def flex_conv_transpose(
    features: TensorLike,
    positions: TensorLike,
    neighbors: TensorLike,
    theta: TensorLike,
    bias: TensorLike,
    *,
    query_positions: TensorLike | None = None,
    normalize: bool = False,
) -> tf.Tensor:
    """Spreads each query's features over its neighbours: `out[j] += features[m] @ W(m, j)`.

    The arguments are those of `flex_conv`, but `features` is `[..., M, Cin]` and the result
    `[..., N, Cout]`. A point that no list names gets 0.

    >>> features, positions, neighbors = [[1.0], [10.0]], [[0.0], [2.0]], [[0, 1], [1, -1]]
    >>> flex_conv_transpose(features, positions, neighbors, [[[0.5]]], [[1.0]]).numpy()
    array([[ 1.],
           [12.]], dtype=float32)
    """
    features, theta, bias = arguments.as_floats(features=features, theta=theta, bias=bias)
    clouds = arguments.as_positions(positions=positions, query_positions=query_positions)
    neighbors = arguments.as_integers("neighbors", neighbors, tf.int32)
    with arguments.shape_errors():
        inverse = invert(clouds[0], neighbors)
        return raw_ops.flexops_flex_conv_transpose(
            features, *clouds, neighbors, theta, bias, *inverse, normalize=normalize
        ).output


def _transposed(*weights: tf.Tensor) -> list[tf.Tensor]:
    return [tf.linalg.matrix_transpose(weight) for weight in weights]


def _gradients(op: tf.Operation, output_grad: tf.Tensor, transpose: bool) -> list[tf.Tensor | None]:
    """Both ops differentiate one form: the sum of `at_points[j] @ W(m, j) @ at_queries[m]`.

    The convolution has its features at the points and the upstream gradient at the queries.
    The transpose has them the other way round, and its weights transposed.
    """
    features, positions, query_positions, neighbors, theta, bias, *inverse = op.inputs
    if op.get_attr("normalize"):
        output_grad = divide_rows(output_grad, op.outputs[1])
    if not transpose and is_wanted(op, _FEATURES, _POSITIONS):
        inverse = list(invert(positions, neighbors))
    graph = positions, query_positions, neighbors
    at_points, at_queries = (output_grad, features) if transpose else (features, output_grad)
    theta_back, bias_back = _transposed(theta, bias)
    to_queries, to_points = (theta_back, theta) if transpose else (theta, theta_back)

    grads: list[tf.Tensor | None] = [None] * len(op.inputs)
    if is_wanted(op, _FEATURES):
        adjoint = raw_ops.flexops_flex_conv if transpose else raw_ops.flexops_flex_conv_transpose
        extra = [] if transpose else inverse
        grads[_FEATURES] = adjoint(output_grad, *graph, theta_back, bias_back, *extra).output
    if is_wanted(op, _THETA, _BIAS):
        weight_grads = raw_ops.flexops_flex_conv_weight_grad(at_points, *graph, at_queries)
        grads[_THETA], grads[_BIAS] = _transposed(*weight_grads) if transpose else weight_grads
    if is_wanted(op, _POSITIONS):
        grads[_POSITIONS] = raw_ops.flexops_flex_conv_offset_grad(
            at_queries, query_positions, positions, *inverse, to_points, at_points, ragged=True
        )
    if is_wanted(op, _QUERY_POSITIONS):
        grads[_QUERY_POSITIONS] = -raw_ops.flexops_flex_conv_offset_grad(
            at_points, *graph, arguments.no_splits(), to_queries, at_queries
        )
    return grads


@tf.RegisterGradient("Flexops>FlexConv")
def _flex_conv_gradient(
    op: tf.Operation, output_grad: tf.Tensor, _counts_grad: Any
) -> list[tf.Tensor | None]:
    return _gradients(op, output_grad, transpose=False)


@tf.RegisterGradient("Flexops>FlexConvTranspose")
def _flex_conv_transpose_gradient(
    op: tf.Operation, output_grad: tf.Tensor, _counts_grad: Any
) -> list[tf.Tensor | None]:
    return _gradients(op, output_grad, transpose=True)
