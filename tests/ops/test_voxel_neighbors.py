"""`fx.voxel_neighbors` beside a dictionary of cells, and with `fx.sparse_conv` beside conv3d."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests import cells as reference
from tests.cells import PADDING, dense_convolution, distinct_cells
from tests.helpers import assert_close, both_convolutions, normal

Invalid = tf.errors.InvalidArgumentError
LOWEST, HIGHEST = -(2**31), 2**31 - 1
# Kernel size, stride and dilation.
KERNELS = [(3, 1, 1), (1, 1, 1), (2, 1, 1), (2, 2, 1), (3, 2, 1), (4, 3, 1), (3, 1, 2), (4, 2, 3)]
# The CPU sorts cells that lie near one another. One far cell makes it use its hash table.
spreads = pytest.mark.parametrize("far", [False, True], ids=["near", "far"])


def spread(cells, far):
    return np.vstack([np.full((1, cells.shape[1]), HIGHEST, np.int32), cells]) if far else cells


def check(cells, kernel_size=3, **options):
    expected = reference.voxel_neighbors(cells, kernel_size, **options)
    assert_array_equal(fx.voxel_neighbors(cells, kernel_size, **options), expected, strict=True)
    return expected


@spreads
@both_convolutions
def test_kernels_in_each_number_of_dimensions(backend, rng, transpose, far):
    for dims, (size, stride, dilation) in itertools.product((1, 2, 3, 4), KERNELS):
        count = 40 if size**dims < 100 else 12
        cells = spread(distinct_cells(rng, count, dims, 0.6), far)
        options = {"stride": stride, "dilation": dilation, "transpose": transpose}
        check(cells, size, **options)
        check(cells, size, query_cells=rng.integers(-2, 3, (count, dims), np.int32), **options)


def test_many_dimensions(backend, rng):
    check(distinct_cells(rng, 6, 7, 0.1))
    assert (check(np.eye(20, dtype=np.int32), 1) >= 0).all()
    cells = np.eye(16, dtype=np.int32)[:3]
    found = fx.voxel_neighbors(cells, 2, query_cells=0 * cells[:1]).numpy()[0]
    assert {slot: found[slot] for slot in np.flatnonzero(found >= 0)} == {
        2**15: 0,
        2**14: 1,
        2**13: 2,
    }


@both_convolutions
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_nothing_wraps_around(backend, dims, transpose):
    ends = [LOWEST, LOWEST + 1, -1, 0, HIGHEST - 1, HIGHEST]
    corners = np.int32(
        list(itertools.product(ends if dims < 3 else ends[:1] + ends[3:], repeat=dims))
    )
    for stride, dilation in [(1, 1), (2, 1), (1, HIGHEST), (HIGHEST, 1), (HIGHEST, HIGHEST)]:
        found = check(corners, stride=stride, dilation=dilation, transpose=transpose)
        assert (found >= 0).any()
    for end in (LOWEST + 1, HIGHEST - 1):
        block = np.int32(end + np.array(list(itertools.product([-1, 0, 1], repeat=dims))))
        assert (check(block, transpose=transpose) >= 0).sum() == 7**dims


def test_boxes_either_side_of_the_widest_keys(backend):
    for width in (2**30 - 3, 2**30 - 2, 2**30 - 1, HIGHEST):
        check(
            np.int32([[LOWEST + 2, 0], [LOWEST + 3, 1], [HIGHEST, width - 1], [HIGHEST, width - 2]])
        )


@spreads
@pytest.mark.parametrize(("stride", "dilation", "transpose"), [(1, 1, False), (2, 3, True)])
def test_a_cloud_that_threads_share(backend, rng, stride, dilation, transpose, far):
    cells = distinct_cells(rng, 50_000, filled=0.1)
    rows = np.full([100] * 3, -1, np.int32)  # negative cells count from the end
    rows[tuple(cells.T)] = np.arange(len(cells)) + far
    offsets = (np.indices([3] * 3).reshape(3, -1) - 1) * dilation
    wanted, rest = np.divmod(
        cells.T[..., None] + (-1 if transpose else 1) * offsets[:, None], stride
    )
    expected = np.where(rest.any(0), -1, rows[tuple(wanted)])
    found = fx.voxel_neighbors(
        spread(cells, far), stride=stride, dilation=dilation, transpose=transpose
    )
    assert_array_equal(found[int(far) :], expected)


def test_few_queries_among_many_cells(backend, rng):
    cells = distinct_cells(rng, 5000)
    assert (check(cells, query_cells=cells[::500]) >= 0).sum() > 10


@spreads
def test_packed_and_ragged_clouds_never_meet(backend, rng, far):
    clouds = [distinct_cells(rng, n, 2, 0.7) for n in (0, 30, 30, 0, 1, 9, 0)]
    clouds[2] = spread(clouds[1], far)
    queries = [rng.integers(-2, 3, (m, 2), np.int32) for m in (0, 5, 8, 3, 9, 0, 2)]
    cells, splits = fx.pack(clouds)
    query_cells, query_splits = fx.pack(queries)

    def expected(queries, **options):
        parts = zip(clouds, queries, splits.numpy().tolist(), strict=False)
        return np.vstack(
            [reference.voxel_neighbors(c, 3, q, first=at, **options) for c, q, at in parts]
        )

    ragged = tf.RaggedTensor.from_row_splits(cells, splits)
    assert_array_equal(fx.voxel_neighbors(cells, row_splits=splits), expected(clouds))
    assert_array_equal(fx.voxel_neighbors(ragged), expected(clouds))
    found = fx.voxel_neighbors(
        ragged, query_cells=query_cells, query_row_splits=query_splits, stride=2
    )
    assert_array_equal(found, expected(queries, stride=2))


def test_the_same_tensor_cut_into_other_clouds(backend):
    cells = tf.constant([[0], [1], [2]])
    found = fx.voxel_neighbors(
        cells, query_cells=cells, row_splits=[0, 1, 3], query_row_splits=[0, 2, 3]
    )
    assert_array_equal(found, [[-1, 0, -1], [0, -1, -1], [1, 2, -1]])


@spreads
def test_a_padded_batch(backend, rng, far):
    batch = np.stack([spread(distinct_cells(rng, 30), far) for _ in range(3)])
    assert_array_equal(fx.voxel_neighbors(batch), list(map(reference.voxel_neighbors, batch)))
    real = rng.random(batch.shape[:2]) < [[0.7], [0], [1]]
    expected = np.stack(list(map(reference.voxel_neighbors, batch)))
    for table, kept in zip(expected, real, strict=True):
        table[~kept[table] | ~kept[:, None]] = -1
    batch[0, ~real[0], 1] = batch[1] = PADDING
    assert_array_equal(fx.voxel_neighbors(batch, skip_padding=True), expected)
    assert np.all(fx.voxel_neighbors(batch[1], skip_padding=True) == -1)


def test_padding_is_not_the_neighbour_of_the_lowest_cell(backend):
    found = fx.voxel_neighbors([[PADDING], [PADDING + 1]], skip_padding=True)
    assert_array_equal(found, [[-1, -1, -1], [-1, 1, -1]])


def test_empty_inputs(backend):
    none, one = np.zeros((0, 2), np.int32), np.zeros((1, 2), np.int32)
    for cells, queries in [(none, None), (none, one), (one, none)]:
        check(cells, query_cells=queries)
    assert fx.voxel_neighbors(tf.zeros((2**40, 0, 2), tf.int32)).shape == (2**40, 0, 9)


@spreads
def test_equal_cells_are_named(simd_level, far):
    cells = spread(np.int32([[5, 5], [1, -2], [0, 0], [1, -2], [0, 0]]), far)
    with pytest.raises(Invalid, match=rf"rows {1 + far} and {3 + far} are both \[1, -2\]"):
        fx.voxel_neighbors(cells)
    with pytest.raises(Invalid, match=rf"rows {2 + far} and {4 + far} \(in cloud 1\) are both"):
        fx.voxel_neighbors(cells, row_splits=[0, 2 + far, len(cells)])
    with pytest.raises(Invalid, match=r"rows 0 and 1 \(in cloud 1\) are both \[7\]"):
        fx.voxel_neighbors([[[7], [8]], [[7], [7]]])


@pytest.mark.parametrize("dtype", ["int8", "uint16", "uint32", "int64", "uint64"])
def test_other_integer_types(dtype):
    check(np.array([[0, 1], [1, 1], [127, 0]], dtype))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"cells": [[0.5]]}, TypeError, "cells must be integers, got float32. fx.voxelize"),
        ({"cells": [[2**31]]}, Invalid, "cells must fit in int32"),
        ({"cells": np.uint64([[2**64 - 1]])}, Invalid, "cells must fit in int32"),
        ({"query_cells": [[LOWEST - 1]]}, Invalid, "query_cells must fit in int32"),
        ({"cells": [0]}, ValueError, r"cells must have shape \[N, D\] or \[B, N, D\]"),
        ({"query_cells": [[0, 0]]}, ValueError, "query_cells must have shape .* D = 1"),
        ({"kernel_size": (3, 3)}, TypeError, "kernel_size must be a Python integer"),
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"dilation": 2**31}, ValueError, "dilation must be at least 1 and below"),
        ({"transpose": "yes"}, TypeError, "transpose must be True or False"),
        ({"row_splits": [0, 2]}, Invalid, "row_splits must end at"),
        ({"query_row_splits": [0, 1]}, ValueError, "query_row_splits needs query_cells"),
        ({"query_cells": [[0]], "row_splits": [0, 1]}, ValueError, "got only row_splits"),
    ],
)
def test_bad_argument(arguments, error, message):
    with pytest.raises(error, match=message):
        fx.voxel_neighbors(**{"cells": [[0]]} | arguments)


@both_convolutions
@pytest.mark.parametrize(("size", "stride", "dilation"), KERNELS)
def test_sparse_conv_equals_the_dense_one(device, rng, size, stride, dilation, transpose):
    fine = distinct_cells(rng, 150)
    coarse = np.unique(fine // stride, axis=0)
    cells, queries = (coarse, fine) if transpose else (fine, coarse)
    features, weights = (
        normal(rng, (len(cells), 3), "float64"),
        normal(rng, (size**3, 3, 2), "float64"),
    )
    options = {"stride": stride, "dilation": dilation, "transpose": transpose}
    neighbors = fx.voxel_neighbors(cells, size, query_cells=queries, **options)
    expected = dense_convolution(features, cells, queries, weights, **options)
    assert_close(fx.sparse_conv(features, neighbors, weights), expected, "float64")
