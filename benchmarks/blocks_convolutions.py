"""Kernel point and sparse convolution, and the same mathematics in plain TensorFlow."""

import functools

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds
from benchmarks.block_inputs import CHANNELS, POINTS, Block, Forms, K, random, scan

VOXEL_SIZE = 0.4  # metres, at which a cell of the scan has about a third of its 27 slots filled


def kernel() -> tuple[np.ndarray, float]:
    """The layer's points for the usual size of a neighbourhood, and the authors' extent."""
    positions, neighbors = scan()
    radius = float(np.median(fx.knn(positions, K).distances[:, -1]))
    layer = fx.layers.KPConv(1, radius)
    layer([positions, positions, neighbors])
    return layer.kernel_points.numpy(), 0.48 * radius


def _kernel_points() -> Forms:
    features, (points, extent) = random(POINTS, CHANNELS), kernel()

    def ours(x: tf.Tensor, weights: tf.Tensor, positions: tf.Tensor, lists: tf.Tensor) -> tf.Tensor:
        return fx.kernel_point_conv(x, positions, lists, points, weights, extent)

    def plain(
        x: tf.Tensor, weights: tf.Tensor, positions: tf.Tensor, lists: tf.Tensor, *, expand: bool
    ) -> tf.Tensor:
        offsets = tf.gather(positions, lists) - positions[:, tf.newaxis]
        if expand:  # the square, as |a|² + |b|² - 2ab
            own = tf.reduce_sum(offsets**2, -1, keepdims=True) + tf.reduce_sum(points**2, -1)
            squared = tf.nn.relu(own - 2 * tf.tensordot(offsets, points, [[2], [1]]))
        else:
            squared = tf.reduce_sum(tf.square(offsets[:, :, tf.newaxis] - points), -1)
        influences = tf.nn.relu(1 - tf.sqrt(squared) / extent)
        sums = tf.matmul(influences, tf.gather(x, lists), transpose_a=True)
        return tf.reshape(sums, [POINTS, -1]) @ tf.reshape(weights, [-1, CHANNELS])

    forms = {
        "differences": functools.partial(plain, expand=False),
        "expanded squares": functools.partial(plain, expand=True),
    }
    return Forms(ours, forms, [features, random(len(points), CHANNELS, CHANNELS)], scan())


def occupied_cells() -> np.ndarray:
    """Those of the airborne scan, in the order in which its points reach them."""
    cells = np.floor(clouds.airborne(5 * POINTS) / VOXEL_SIZE).astype(np.int32)
    return cells[np.sort(np.unique(cells, axis=0, return_index=True)[1])[:POINTS]]


def _sparse() -> Forms:
    table = fx.voxel_neighbors(occupied_cells())
    # As spconv does, the second form lists each slot's pairs. That is not timed.
    pairs = [(np.flatnonzero(slot >= 0), slot[slot >= 0]) for slot in table.numpy().T]

    def whole_table(x: tf.Tensor, weights: tf.Tensor, table: tf.Tensor, _: object) -> tf.Tensor:
        gathered = tf.gather(tf.pad(x, [[1, 0], [0, 0]]), table + 1)
        return tf.reshape(gathered, [POINTS, -1]) @ tf.reshape(weights, [-1, CHANNELS])

    def by_slot(x: tf.Tensor, weights: tf.Tensor, _: tf.Tensor, ends: list[tf.Tensor]) -> tf.Tensor:
        parts = tf.split(tf.gather(x, ends[1]), [len(rows) for rows, _ in pairs])
        products = [part @ matrix for part, matrix in zip(parts, tf.unstack(weights), strict=True)]
        return tf.math.unsorted_segment_sum(tf.concat(products, 0), ends[0], POINTS)

    return Forms(
        lambda x, weights, table, _: fx.sparse_conv(x, table, weights),
        {"all slots": whole_table, "occupied slots": by_slot},
        [random(POINTS, CHANNELS), random(27, CHANNELS, CHANNELS)],
        [table, [tf.constant(np.concatenate(end), tf.int32) for end in zip(*pairs, strict=True)]],
    )


KP_CONV = Block("KPConv, 15 kernel points", _kernel_points)
SPARSE_CONV = Block("Sparse convolution 3×3×3", _sparse)
CASES = [KP_CONV, SPARSE_CONV]
