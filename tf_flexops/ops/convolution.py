"""Flex-Convolution and its transpose."""

import math
from typing import NamedTuple

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._clouds import as_positions, is_real
from tf_flexops.ops._gradients import Gradients, Op, divide_rows, gradient_of, widened
from tf_flexops.ops._lists import Lists, as_lists, flagged_lists_of, inverse_of, lists_of, own_lists
from tf_flexops.ops._ragged import packed_values
from tf_flexops.ops._shapes import check_shapes, shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike, as_floats


@layer_instead("fx.layers.FlexConv")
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
    """Convolves the features of a cloud with a filter that is affine in each neighbour's offset.

    The filter between query `m` and its neighbour `j` is the matrix
    `W(m, j) = bias + sum_d (positions[j, d] - query_positions[m, d]) * theta[d]`, and `out[m]` is
    the sum of `features[j] @ W(m, j)` over all `j` in `neighbors[m]`. A query without
    neighbours gets 0.

    Ragged clouds `[B, None, C]` count as their packed values, which `neighbors` then index.

    Args:
        features: `[N, Cin]` or `[B, N, Cin]`, of any float type.
        positions: `[..., N, D]`, float32 or float64. A point with a NaN or infinite coordinate
            is skipped.
        neighbors: `[..., M, K]` indices into `positions`, of which -1 is skipped. Without a batch
            axis, they may be a `tf.RaggedTensor` `[M, None]`.
        theta: `[D, Cin, Cout]`, how the filter changes along each axis. It has the features' type.
        bias: `[Cin, Cout]`, the filter at offset 0. It has the features' type.
        query_positions: `[..., M, D]`, where the results lie. By default they are `positions`.
        normalize: Whether to divide each result by the number of neighbours that it sums.

    Returns:
        `[..., M, Cout]`, of the features' type. It is differentiable in every float argument.

    Raises:
        tf.errors.InvalidArgumentError: On the CPU, if an index is below -1 or at least `N`.

    Example:

    >>> features, positions = [[1.0], [10.0]], [[0.0], [2.0]]
    >>> theta, bias = [[[0.5]]], [[1.0]]
    >>> fx.flex_conv(features, positions, [[0, 1], [1, -1]], theta, bias).numpy().tolist()
    [[21.0], [10.0]]
    """
    features, edges, theta, bias, _ = as_convolution(
        features, positions, neighbors, theta, bias, query_positions, normalize
    )
    with shape_errors():
        return edges.convolve(features, theta, bias, normalize=normalize)


@layer_instead("fx.layers.FlexConvTranspose")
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
    """Spreads the features of each query over its neighbours, with the filter of `fx.flex_conv`.

    For every `j` in `neighbors[m]`, it adds `features[m] @ W(m, j)` to `out[j]`. So the features
    belong to the queries and the result to `positions`. A point that no list names gets 0.

    Ragged clouds `[B, None, C]` count as their packed values, which `neighbors` then index.

    Args:
        features: `[M, Cin]` or `[B, M, Cin]`, of any float type.
        positions: `[..., N, D]`, float32 or float64, where the results lie. A point with a NaN or
            infinite coordinate is skipped.
        neighbors: `[..., M, K]` indices into `positions`, of which -1 is skipped. Without a batch
            axis, they may be a `tf.RaggedTensor` `[M, None]`.
        theta: `[D, Cin, Cout]`, how the filter changes along each axis. It has the features' type.
        bias: `[Cin, Cout]`, the filter at offset 0. It has the features' type.
        query_positions: `[..., M, D]`, where the features lie. By default they are `positions`.
        normalize: Whether to divide each result by the number of queries that it sums.

    Returns:
        `[..., N, Cout]`, of the features' type. It is differentiable in every float argument.

    Raises:
        tf.errors.InvalidArgumentError: On the CPU, if an index is below -1 or at least `N`.

    Example:

    >>> features, positions, neighbors = [[1.0], [10.0]], [[0.0], [2.0]], [[0, 1], [1, -1]]
    >>> theta, bias = [[[0.5]]], [[1.0]]
    >>> fx.flex_conv_transpose(features, positions, neighbors, theta, bias).numpy().tolist()
    [[1.0], [12.0]]
    """
    if query_positions is None:
        features, positions = packed_values(features=features, positions=positions)
    else:
        features, query_positions = packed_values(
            features=features, query_positions=query_positions
        )
        [positions] = packed_values(positions=positions)
    features, theta, bias = as_floats(features=features, theta=theta, bias=bias)
    edges = as_edges(positions, query_positions, neighbors)
    with shape_errors():
        inverse = edges.lists.checked_inverse(edges.positions)
        return edges.spread(features, theta, bias, inverse, normalize=normalize)


class Edges(NamedTuple):
    """Two clouds and the lists between them. Each method runs the dense or the ragged op."""

    positions: tf.Tensor
    query_positions: tf.Tensor
    lists: Lists

    def convolve(
        self, at_points: tf.Tensor, theta: tf.Tensor, bias: tf.Tensor, *, normalize: bool = False
    ) -> tf.Tensor:
        op = raw_ops.flexops_ragged_flex_conv if self.lists.ragged else raw_ops.flexops_flex_conv
        return op(at_points, **self._inputs(), theta=theta, bias=bias, normalize=normalize).output

    def spread(
        self,
        at_queries: tf.Tensor,
        theta: tf.Tensor,
        bias: tf.Tensor,
        inverse: Lists,
        *,
        normalize: bool = False,
    ) -> tf.Tensor:
        op = (
            raw_ops.flexops_ragged_flex_conv_transpose
            if self.lists.ragged
            else raw_ops.flexops_flex_conv_transpose
        )
        inputs = self._inputs() | inverse.as_inverse_inputs()
        return op(at_queries, **inputs, theta=theta, bias=bias, normalize=normalize).output

    def weight_grads(self, at_points: tf.Tensor, at_queries: tf.Tensor) -> list[tf.Tensor]:
        op = (
            raw_ops.flexops_ragged_flex_conv_weight_grad
            if self.lists.ragged
            else raw_ops.flexops_flex_conv_weight_grad
        )
        grads = op(at_points, **self._inputs(), output_grad=at_queries)
        return [grads.theta_grad, grads.bias_grad]

    def convolve_with_weight_grads(
        self, at_points: tf.Tensor, theta: tf.Tensor, bias: tf.Tensor, at_queries: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Gathers the neighbours once for both."""
        inputs = self._inputs() | self.lists.flagged_inputs()
        return raw_ops.flexops_flex_conv_with_weight_grad(
            at_points, **inputs, theta=theta, bias=bias, output_grad=at_queries
        )

    def offsets_grad(
        self, at_points: tf.Tensor, theta: tf.Tensor, at_queries: tf.Tensor
    ) -> tf.Tensor:
        inputs = self._inputs() | self.lists.flagged_inputs()
        return raw_ops.flexops_flex_conv_offset_grad(
            at_points, **inputs, theta=theta, output_grad=at_queries
        )

    def backwards(self) -> "Edges":
        """The same edges, listed for each point."""
        return Edges(self.query_positions, self.positions, self.lists.inverse(self.positions))

    def _inputs(self) -> dict[str, tf.Tensor]:
        clouds = {"positions": self.positions, "query_positions": self.query_positions}
        return clouds | self.lists.inputs()


class Convolution(NamedTuple):
    """The arguments of `flex_conv`, converted and checked."""

    features: tf.Tensor
    edges: Edges
    theta: tf.Tensor
    bias: tf.Tensor
    normalize: bool


def as_convolution(
    features: TensorLike,
    positions: TensorLike,
    neighbors: TensorLike,
    theta: TensorLike,
    bias: TensorLike,
    query_positions: TensorLike | None,
    normalize: bool,
) -> Convolution:
    features, positions = packed_values(features=features, positions=positions)
    [query_positions] = packed_values(query_positions=query_positions)
    features, theta, bias = as_floats(features=features, theta=theta, bias=bias)
    edges = as_edges(positions, query_positions, neighbors)
    return Convolution(features, edges, theta, bias, normalize)


def as_edges(
    positions: TensorLike, query_positions: TensorLike | None, neighbors: TensorLike
) -> Edges:
    rows = "positions" if query_positions is None else "query_positions"
    positions, queries = as_positions(positions=positions, query_positions=query_positions)
    lists = as_lists("neighbors", neighbors, "positions", positions)
    if lists.ragged:
        # The op would speak of `neighbor_splits`.
        check_shapes({rows: (queries.shape, "M D"), "neighbors": (neighbors.shape, "M None")})
    return Edges(positions, queries, lists)


def _edges_of(op: Op) -> Edges:
    return Edges(op.inputs.positions, op.inputs.query_positions, lists_of(op))


def flagged_edges_of(op: Op) -> Edges:
    return Edges(op.inputs.positions, op.inputs.query_positions, flagged_lists_of(op))


def _transposed(*weights: tf.Tensor) -> list[tf.Tensor]:
    return [tf.linalg.matrix_transpose(weight) for weight in weights]


# These ops all differentiate one form: the sum of `at_points[j] @ W(m, j) @ at_queries[m]`.


@gradient_of("Flexops>FlexConv", "Flexops>RaggedFlexConv")
def _flex_conv_gradient(op: Op) -> Gradients:
    return convolution_gradients(op, _edges_of(op), _sums_grad(op))


def convolution_gradients(
    op: Op, edges: Edges, sums_grad: tf.Tensor, *, gather_once: bool = False
) -> dict[str, tf.Tensor]:
    """The features are at the points, and the upstream gradient is at the queries.

    `gather_once` is faster, but the rounding of the weights' gradient then depends on whether the
    features want one too.
    """
    features, theta, bias = op.inputs.features, op.inputs.theta, op.inputs.bias
    grads = _gradients_in_clouds(op, edges, sums_grad, theta)
    if gather_once and op.wants("features") and op.wants("theta", "bias"):
        # Seen from the points, the offsets have the other sign.
        theta, bias = _transposed(-theta, bias)
        grads["features"], theta_grad, bias_grad = edges.backwards().convolve_with_weight_grads(
            sums_grad, theta, bias, features
        )
        grads["theta"], grads["bias"] = _transposed(-theta_grad, bias_grad)
        return grads
    if op.wants("theta", "bias"):
        grads["theta"], grads["bias"] = edges.weight_grads(features, sums_grad)
    return grads | _gradient_in_features(op, edges, sums_grad, theta, bias)


@gradient_of("Flexops>FlexConvTranspose", "Flexops>RaggedFlexConvTranspose")
def _flex_conv_transpose_gradient(op: Op) -> Gradients:
    """The features are at the queries, and the weights are transposed."""
    edges, features, output_grad = _edges_of(op), op.inputs.features, _sums_grad(op)
    theta, bias = _transposed(op.inputs.theta, op.inputs.bias)
    grads = {}
    if op.wants("features") and op.wants("theta", "bias"):
        grads["features"], *both = edges.convolve_with_weight_grads(
            output_grad, theta, bias, features
        )
        grads["theta"], grads["bias"] = _transposed(*both)
    elif op.wants("features"):
        grads["features"] = edges.convolve(output_grad, theta, bias)
    elif op.wants("theta", "bias"):
        grads["theta"], grads["bias"] = _transposed(*edges.weight_grads(output_grad, features))
    if op.wants("positions"):
        backwards = Edges(edges.query_positions, edges.positions, inverse_of(op))
        grads["positions"] = backwards.offsets_grad(features, op.inputs.theta, output_grad)
    if op.wants("query_positions"):
        grads["query_positions"] = -edges.offsets_grad(output_grad, theta, features)
    return grads


@gradient_of("Flexops>FlexConvWeightGrad", "Flexops>RaggedFlexConvWeightGrad")
def _weight_grad_gradient(op: Op) -> Gradients:
    return _weight_grad_gradients(op, _edges_of(op))


def _weight_grad_gradients(op: Op, edges: Edges) -> dict[str, tf.Tensor]:
    """The upstream gradients are the weights."""
    theta, bias = op.upstream.theta_grad, op.upstream.bias_grad
    grads = _gradients_in_clouds(op, edges, op.inputs.output_grad, theta)
    grads |= _gradient_in_features(op, edges, op.inputs.output_grad, theta, bias)
    if op.wants("output_grad"):
        grads["output_grad"] = edges.convolve(op.inputs.features, theta, bias)
    return grads


@gradient_of("Flexops>FlexConvWithWeightGrad")
def _with_weight_grad_gradient(op: Op) -> Gradients:
    edges = flagged_edges_of(op)
    grads = convolution_gradients(op, edges, op.upstream.output)
    for name, grad in _weight_grad_gradients(op, edges).items():
        grads[name] = grads[name] + grad if name in grads else grad
    return grads


def _sums_grad(op: Op) -> tf.Tensor:
    """The gradient of a convolution's sums, before `normalize` divides them."""
    grad = op.upstream.output
    return divide_rows(grad, op.outputs.counts) if op.attribute("normalize") else grad


def _gradient_in_features(
    op: Op, edges: Edges, at_queries: tf.Tensor, theta: tf.Tensor, bias: tf.Tensor
) -> dict[str, tf.Tensor]:
    """The form's gradient in features that are at the points."""
    if not op.wants("features"):
        return {}
    inverse, (theta, bias) = edges.lists.inverse(edges.positions), _transposed(theta, bias)
    return {"features": edges.spread(at_queries, theta, bias, inverse)}


def _gradients_in_clouds(
    op: Op, edges: Edges, at_queries: tf.Tensor, theta: tf.Tensor
) -> dict[str, tf.Tensor]:
    """The form's gradients in both clouds, for features that are at the points."""
    features, grads = op.inputs.features, {}
    if op.wants("positions"):
        [theta_back] = _transposed(theta)
        grads["positions"] = edges.backwards().offsets_grad(at_queries, theta_back, features)
    if op.wants("query_positions"):
        grads["query_positions"] = -edges.offsets_grad(features, theta, at_queries)
    return grads


@gradient_of("Flexops>FlexConvOffsetGrad")
def _offset_grad_gradient(op: Op) -> Gradients:
    """Differentiates the sum of `moves[m, d] * sums[m] @ theta[d] @ output_grad[m]`.

    `sums[m]` is the sum of row m's features. That is the form of a convolution without bias, in
    which row m has one neighbour, at the offset `moves[m]`. Positions only say which terms exist.
    """
    inputs, lists, moves = op.inputs, flagged_lists_of(op), op.upstream.offsets_grad
    features, theta, output_grad = map(widened, (inputs.features, inputs.theta, inputs.output_grad))
    is_point = is_real(inputs.positions)
    sums = lists.sum(tf.where(is_point, features, 0))
    terms = lists.sum(tf.cast(is_point, tf.float32))
    own = Lists(own_lists((terms > 0) & is_real(inputs.query_positions)))
    # The kernels skip an offset that is not finite, but loss scaling must see an overflow.
    is_finite = is_real(moves)
    sums, output_grad = (tf.where(is_finite, x, math.nan) for x in (sums, output_grad))
    edges = Edges(tf.where(is_finite, moves, 0), tf.zeros_like(moves), own)

    def convolve(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return edges.convolve(values, weights, tf.zeros_like(weights[0]))

    sums_grad = convolve(output_grad, *_transposed(theta))
    theta_grad, _ = edges.weight_grads(sums, output_grad)
    grads = {
        "features": tf.where(is_point, lists.inverse(inputs.positions).sum(sums_grad), 0),
        "theta": theta_grad,
        "output_grad": convolve(sums, theta),
    }
    return {name: tf.cast(grad, inputs.features.dtype) for name, grad in grads.items()}
