"""Sparse grids for tests, and what is expected of them."""

import itertools

import numpy as np
import tensorflow as tf

PADDING = -(2**31)


def distinct_cells(rng, count, dims=3, filled=0.3):
    """Shuffled cells that fill about this share of a cube around the origin."""
    edge = int(np.ceil((max(count, 1) / filled) ** (1 / dims)))
    chosen = rng.choice(edge**dims, count, replace=False)
    return np.int32(np.stack(np.unravel_index(chosen, [edge] * dims), -1) - edge // 2)


def voxel_neighbors(
    cells, kernel_size=3, query_cells=None, stride=1, dilation=1, transpose=False, first=0
):
    """One cloud's table, in Python's integers, which never wrap around."""
    cells = np.asarray(cells)
    queries = cells if query_cells is None else np.asarray(query_cells)
    steps = [(t - (kernel_size - 1) // 2) * dilation for t in range(kernel_size)]
    offsets = list(itertools.product(steps, repeat=cells.shape[1]))
    rows = {tuple(cell): first + row for row, cell in enumerate(cells.tolist())}

    def find(query, offset):
        if not transpose:
            return rows.get(tuple(q * stride + o for q, o in zip(query, offset, strict=True)), -1)
        cell, rest = zip(
            *(divmod(q - o, stride) for q, o in zip(query, offset, strict=True)), strict=True
        )
        return -1 if any(rest) else rows.get(cell, -1)

    table = [[find(query, offset) for offset in offsets] for query in queries.tolist()]
    return np.int32(table).reshape(len(queries), len(offsets))


def dense_convolution(features, cells, queries, weights, stride, dilation, transpose):
    """`tf.nn.conv3d` or its transpose on a grid with zeros in the empty cells, at the queries."""
    size = round(len(weights) ** (1 / 3))
    # TensorFlow's CPU kernels refuse dilations, so the filter gets zeros between its entries.
    kernel = np.zeros((*[(size - 1) * dilation + 1] * 3, *weights.shape[1:]), weights.dtype)
    kernel[::dilation, ::dilation, ::dilation] = np.reshape(
        weights, (size, size, size, *kernel.shape[3:])
    )
    fine, coarse = (queries, cells) if transpose else (cells, queries)
    # Entry 0 of the coarse grid is the cell -reach, and that of the fine one is where its kernel
    # starts.
    reach = max(np.abs(coarse).max(), np.abs(fine).max() // stride) + 1
    fine = fine + reach * stride + (size - 1) // 2 * dilation
    coarse, coarse_edge = coarse + reach, 2 * reach + 1
    fine_edge = (coarse_edge - 1) * stride + len(kernel)
    grid = np.zeros(
        (1, *[coarse_edge if transpose else fine_edge] * 3, features.shape[1]), weights.dtype
    )
    grid[0][tuple((coarse if transpose else fine).T)] = features
    strides = [1, stride, stride, stride, 1]
    if not transpose:
        return tf.nn.conv3d(grid, kernel, strides, "VALID").numpy()[0][tuple(coarse.T)]
    shape = [1, *[fine_edge] * 3, weights.shape[2]]
    dense = tf.nn.conv3d_transpose(grid, kernel.swapaxes(3, 4), shape, strides, "VALID")
    return dense.numpy()[0][tuple(fine.T)]
