"""Flex-Convolution and its transpose."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_positions, is_real, no_splits
from tf_flexops.ops._gradients import divide_rows, invert, is_wanted, own_lists, sum_lists, widened
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._tensors import TensorLike, as_floats, as_integers

_FEATURES, _POSITIONS, _QUERY_POSITIONS, _NEIGHBORS, _THETA, _BIAS = range(6)
_OUTPUT_GRAD = 4  # among FlexConvWeightGrad's inputs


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
    features, theta, bias = as_floats(features=features, theta=theta, bias=bias)
    clouds = as_positions(positions=positions, query_positions=query_positions)
    neighbors = as_integers("neighbors", neighbors, tf.int32)
    with shape_errors():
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
    features, theta, bias = as_floats(features=features, theta=theta, bias=bias)
    clouds = as_positions(positions=positions, query_positions=query_positions)
    neighbors = as_integers("neighbors", neighbors, tf.int32)
    with shape_errors():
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
    thetas = (theta_back, theta) if transpose else (theta, theta_back)

    grads: list[tf.Tensor | None] = [None] * len(op.inputs)
    if is_wanted(op, _FEATURES):
        adjoint = raw_ops.flexops_flex_conv if transpose else raw_ops.flexops_flex_conv_transpose
        extra = [] if transpose else inverse
        grads[_FEATURES] = adjoint(output_grad, *graph, theta_back, bias_back, *extra).output
    if is_wanted(op, _THETA, _BIAS):
        weight_grads = raw_ops.flexops_flex_conv_weight_grad(at_points, *graph, at_queries)
        grads[_THETA], grads[_BIAS] = _transposed(*weight_grads) if transpose else weight_grads
    grads[_POSITIONS:_NEIGHBORS] = _position_gradients(op, at_points, at_queries, *thetas, inverse)
    return grads


def _position_gradients(
    op: tf.Operation,
    at_points: tf.Tensor,
    at_queries: tf.Tensor,
    to_queries: tf.Tensor,
    to_points: tf.Tensor,
    inverse: Sequence[tf.Tensor],
) -> list[tf.Tensor | None]:
    """The form's gradients in both clouds, given theta for each direction."""
    positions, query_positions, _ = graph = op.inputs[_POSITIONS : _NEIGHBORS + 1]
    points_grad = queries_grad = None
    if is_wanted(op, _POSITIONS):
        points_grad = raw_ops.flexops_flex_conv_offset_grad(
            at_queries, query_positions, positions, *inverse, to_points, at_points, ragged=True
        )
    if is_wanted(op, _QUERY_POSITIONS):
        queries_grad = -raw_ops.flexops_flex_conv_offset_grad(
            at_points, *graph, no_splits(), to_queries, at_queries
        )
    return [points_grad, queries_grad]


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


@tf.RegisterGradient("Flexops>FlexConvWeightGrad")
def _weight_grad_gradient(
    op: tf.Operation, theta: tf.Tensor, bias: tf.Tensor
) -> list[tf.Tensor | None]:
    """The same form again, with the upstream gradients as its weights."""
    features, *graph, output_grad = op.inputs
    positions, _, neighbors = graph
    inverse = invert(positions, neighbors) if is_wanted(op, _FEATURES, _POSITIONS) else ()
    theta_back, bias_back = _transposed(theta, bias)
    grads: list[tf.Tensor | None] = [None] * len(op.inputs)
    if is_wanted(op, _FEATURES):
        grads[_FEATURES] = raw_ops.flexops_flex_conv_transpose(
            output_grad, *graph, theta_back, bias_back, *inverse
        ).output
    if is_wanted(op, _OUTPUT_GRAD):
        grads[_OUTPUT_GRAD] = raw_ops.flexops_flex_conv(features, *graph, theta, bias).output
    grads[_POSITIONS:_NEIGHBORS] = _position_gradients(
        op, features, output_grad, theta, theta_back, inverse
    )
    return grads


@tf.RegisterGradient("Flexops>FlexConvOffsetGrad")
def _offset_grad_gradient(op: tf.Operation, moves: tf.Tensor) -> list[tf.Tensor | None]:
    """Differentiates the sum of `moves[m, d] * sums[m] @ theta[d] @ output_grad[m]`.

    `sums[m]` is the sum of row m's features. That is the form of a convolution without bias, in
    which row m has one neighbour, at the offset `moves[m]`. Positions only say which terms exist.
    """
    features, positions, query_positions, *lists, theta, output_grad = op.inputs
    ragged, dtype = op.get_attr("ragged"), features.dtype
    features, theta, output_grad = map(widened, (features, theta, output_grad))
    is_point = is_real(positions)
    sums = sum_lists(tf.where(is_point, features, 0), *lists, ragged=ragged)
    terms = sum_lists(tf.cast(is_point, tf.float32), *lists, ragged=ragged)
    own = own_lists((terms > 0) & is_real(query_positions))
    # The kernels skip an offset that is not finite, but loss scaling must see an overflow.
    is_finite = is_real(moves)
    sums, output_grad = (tf.where(is_finite, x, math.nan) for x in (sums, output_grad))
    graph = tf.where(is_finite, moves, 0), tf.zeros_like(moves), own

    def convolve(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return raw_ops.flexops_flex_conv(values, *graph, weights, tf.zeros_like(weights[0])).output

    inverse = raw_ops.flexops_invert_neighbors(positions, *lists, ragged=ragged)
    sums_grad = convolve(output_grad, *_transposed(theta))
    grads = [
        tf.where(is_point, sum_lists(sums_grad, *inverse), 0),
        raw_ops.flexops_flex_conv_weight_grad(sums, *graph, output_grad).theta_grad,
        convolve(sums, theta),
    ]
    features_grad, theta_grad, output_grad_grad = (tf.cast(grad, dtype) for grad in grads)
    return [features_grad, None, None, None, None, theta_grad, output_grad_grad]
