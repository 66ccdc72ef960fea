"""The op `KnnBruteforce` of 2018, with its output for timings."""

from typing import NamedTuple

import tensorflow as tf

from tf_flexops._library import raw_ops
from tf_flexops.compat._shapes import swap
from tf_flexops.ops._clouds import as_positions
from tf_flexops.ops._gradients import Gradients, Op, gradient_of
from tf_flexops.ops._lists import Lists
from tf_flexops.ops._options import check_flag, check_positive_int
from tf_flexops.ops._shapes import shape_errors
from tf_flexops.ops._symbolic import layer_instead
from tf_flexops.ops._tensors import TensorLike
from tf_flexops.ops.search import distance_gradients

__all__ = ["knn_bruteforce"]


class TimedNeighbors(NamedTuple):
    indices: tf.Tensor
    distances: tf.Tensor
    timings: tf.Tensor


@layer_instead("fx.compat.layers.KnnBruteforce")
def knn_bruteforce(
    position: TensorLike, K: int, return_timings: bool = False, name: str | None = None
) -> TimedNeighbors:
    """Finds each point's `K` nearest points, and optionally times the search.

    The search follows the rules of `fx.knn`, so each point is its own first neighbour. Despite the
    name, large clouds are searched with a tree. The result is exact either way.

    Args:
        position: float32 or float64 positions of shape `[B, D, N]`.
        K: The number of neighbours, including the point itself.
        return_timings: Whether to measure the search. On a GPU, the op then waits for the device.
        name: The name of the op in a graph.

    Returns:
        A named tuple `(indices, distances, timings)`. The int32 indices and the Euclidean
        distances have shape `[B, N, K]`, and the distances are differentiable. `timings` has shape
        `[1]` and holds the time in milliseconds, or 0 without `return_timings`.

    Example:

    >>> position = [[[0.0, 3.0], [0.0, 4.0]]]  # the points (0, 0) and (3, 4)
    >>> found = fx.compat.raw_ops.knn_bruteforce(position, 2)
    >>> found.distances.numpy().tolist()
    [[[0.0, 5.0], [0.0, 5.0]]]
    """
    K = check_positive_int("K", K)
    return_timings = check_flag("return_timings", return_timings)
    position, _ = as_positions(position=position, queries=None)
    with shape_errors():
        return TimedNeighbors(*raw_ops.knn_bruteforce(position, K, return_timings, name=name))


@gradient_of("KnnBruteforce")
def _knn_bruteforce_gradient(op: Op) -> Gradients:
    points = swap(op.inputs.position)
    as_point, as_query = distance_gradients(
        points, points, Lists(op.outputs.indices), op.outputs.distances, op.upstream.distances
    )
    return {"position": swap(as_point + as_query)}
