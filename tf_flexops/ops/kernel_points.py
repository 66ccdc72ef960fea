"""Kernel point convolution (KPConv)."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.ops._gradients import Gradients, Op, divide_rows, gradient_of
from tf_flexops.ops._kernel_point_curvature import composed_kernel_grad, rows_of
from tf_flexops.ops._lists import flagged_lists_of
from tf_flexops.ops._ragged import packed_values
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import FLOAT_TYPES, TensorLike, as_floats, as_scalar, as_tensor
from tf_flexops.ops.convolution import Edges, as_edges, flagged_edges_of
from tf_flexops.ops.pooling import global_pool


@layer_instead("fx.layers.KPConv")
def kernel_point_conv(
    features: TensorLike,
    positions: TensorLike,
    neighbors: TensorLike,
    kernel_points: TensorLike,
    weights: TensorLike,
    extent: TensorLike,
    *,
    query_positions: TensorLike | None = None,
    normalize: bool = False,
) -> tf.Tensor:
    """Convolves the features of a cloud with matrices that sit at points around each query.

    This is KPConv (Thomas et al., 2019) with linear influence. For query `m` and its neighbour
    `j`, let `d` be the distance from `positions[j] - query_positions[m]` to `kernel_points[t]`.
    `out[m]` is the sum of `max(0, 1 - d / extent) * features[j] @ weights[t]` over all `j` in
    `neighbors[m]` and all `t`. A query without neighbours gets 0.

    Ragged clouds `[B, None, C]` count as their packed values, which `neighbors` then index.

    Args:
        features: `[N, Cin]` or `[B, N, Cin]`, of any float type.
        positions: `[..., N, D]`, float32 or float64. A point with a NaN or infinite coordinate
            is skipped.
        neighbors: `[..., M, K]` indices into `positions`, of which -1 is skipped. Without a batch
            axis, they may be a `tf.RaggedTensor` `[M, None]`.
        kernel_points: `[P, D]` offsets from a query, of any float type. They are cast to the
            positions' type.
        weights: `[P, Cin, Cout]`, a matrix for each kernel point. It has the features' type.
        extent: The distance at which a kernel point's influence ends, as a number or a scalar
            tensor.
        query_positions: `[..., M, D]`, where the results lie. By default they are `positions`.
        normalize: Whether to divide each result by its query's number of neighbours, which
            includes those that no kernel point reaches.

    Returns:
        `[..., M, Cout]`, of the features' type. It is differentiable in every float argument.

    Raises:
        tf.errors.InvalidArgumentError: If `extent` is not between 1e-30 and 1e30, or, on the CPU,
            if an index is below -1 or at least `N`.

    Example:

    >>> features, positions, neighbors = [[1.0], [10.0]], [[0.0], [1.5]], [[0, 1], [1, -1]]
    >>> points, weights = [[0.0], [2.0]], [[[1.0]], [[4.0]]]
    >>> fx.kernel_point_conv(features, positions, neighbors, points, weights, 1).numpy().tolist()
    [[21.0], [10.0]]
    """
    features, positions = packed_values(features=features, positions=positions)
    [query_positions] = packed_values(query_positions=query_positions)
    features, weights = as_floats(features=features, weights=weights)
    edges = as_edges(positions, query_positions, neighbors)
    points = as_tensor("kernel_points", kernel_points, edges.positions.dtype)
    if points.dtype not in FLOAT_TYPES:
        raise TypeError(f"kernel_points must be floats, got {points.dtype.name}")
    points = tf.cast(points, edges.positions.dtype)
    geometry = _Geometry(edges, points, as_scalar("extent", extent, tf.float64))
    with shape_errors():
        return geometry.convolve(features, weights, normalize=normalize)


class _Geometry(NamedTuple):
    """All that decides the influences.

    The ops differentiate one form: the sum of `influence * at_points[j] @ weights[t] @
    at_queries[m]`. It stays the same when points and queries change places, if the kernel points
    are mirrored and the weights transposed.
    """

    edges: Edges
    kernel_points: tf.Tensor
    extent: tf.Tensor

    def convolve(
        self, at_points: tf.Tensor, weights: tf.Tensor, *, normalize: bool = False
    ) -> tf.Tensor:
        inputs = self._inputs(at_points, weights)
        return raw_ops.flexops_kernel_point_conv(**inputs, normalize=normalize).output

    def gradients(
        self, op: Op, at_points: tf.Tensor, weights: tf.Tensor, at_queries: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """The form's gradients that `op` wants, but for the one in `at_queries`."""
        grads = {}
        if op.wants("features", "weights", "positions"):
            mirrored = _Geometry(self.edges.backwards(), -self.kernel_points, self.extent)
            back = mirrored._inputs(at_queries, tf.linalg.matrix_transpose(weights))
        if op.wants("features", "weights"):
            both = raw_ops.flexops_kernel_point_conv_with_weight_grad(**back, output_grad=at_points)
            grads["features"] = both.output
            grads["weights"] = tf.linalg.matrix_transpose(both.weights_grad)
        if op.wants("positions"):
            pulls = raw_ops.flexops_kernel_point_grad(**back, output_grad=at_points)
            grads["positions"] = _on_queries(pulls)
        if op.wants("query_positions", "kernel_points", "extent"):
            inputs = self._inputs(at_points, weights)
            pulls = raw_ops.flexops_kernel_point_grad(**inputs, output_grad=at_queries)
            grads["query_positions"] = _on_queries(pulls)
        if op.wants("kernel_points", "extent"):
            # TensorFlow's own sum over many rows depends on the number of threads.
            total = tf.reshape(global_pool(rows_of(pulls, 2), "sum"), tf.shape(pulls)[-2:])
            grads["kernel_points"] = total[:, :-1]
            grads["extent"] = tf.reduce_sum(tf.cast(total[:, -1], tf.float64))
        return grads

    def _inputs(self, at_points: tf.Tensor, weights: tf.Tensor) -> dict[str, Any]:
        positions, queries, lists = self.edges
        clouds = {"features": at_points, "positions": positions, "query_positions": queries}
        kernel = {"kernel_points": self.kernel_points, "weights": weights, "extent": self.extent}
        return clouds | lists.flagged_inputs() | kernel


def _on_queries(pulls: tf.Tensor) -> tf.Tensor:
    """To move a query is to move all of its kernel points."""
    return tf.reduce_sum(pulls, -2)[..., :-1]


def _geometry_of(op: Op) -> _Geometry:
    return _Geometry(flagged_edges_of(op), op.inputs.kernel_points, op.inputs.extent)


@gradient_of("Flexops>KernelPointConv")
def _kernel_point_conv_gradient(op: Op) -> Gradients:
    grad = op.upstream.output
    if op.attribute("normalize"):
        grad = divide_rows(grad, op.outputs.counts)
    return _geometry_of(op).gradients(op, op.inputs.features, op.inputs.weights, grad)


@gradient_of("Flexops>KernelPointConvWithWeightGrad")
def _with_weight_grad_gradient(op: Op) -> Gradients:
    geometry, features, moved = _geometry_of(op), op.inputs.features, op.upstream.weights_grad
    grads = geometry.gradients(op, features, op.inputs.weights, op.upstream.output)
    for name, grad in geometry.gradients(op, features, moved, op.inputs.output_grad).items():
        if name != "weights":
            grads[name] += grad
    if op.wants("output_grad"):
        grads["output_grad"] = geometry.convolve(features, moved)
    return grads


@gradient_of("Flexops>KernelPointGrad")
def _kernel_point_grad_gradient(op: Op) -> Gradients:
    # Copies, since one tensor may be several inputs.
    floats = {name: tf.identity(x) for name, x in vars(op.inputs).items() if x.dtype.is_floating}
    wanted = {name: x for name, x in floats.items() if op.wants(name)}
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(wanted)
        pulls = composed_kernel_grad(flagged_lists_of(op), **floats)
    return tape.gradient(pulls, wanted, rows_of(op.upstream.kernel_grad, 2))
