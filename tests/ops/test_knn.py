"""kNN against the reference, at sizes on either side of the kernels' thresholds."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

import tf_flexops as fx
from tests import references
from tests.helpers import assert_neighbors_equal, check_knn, check_knn_rows, normal, position_types

pytestmark = pytest.mark.usefixtures("backend")
methods = pytest.mark.parametrize("method", ["auto", "tree", "brute"])


def test_distances_are_euclidean():
    found = fx.knn([[0, 0], [3, 4]], 2)
    assert isinstance(found, fx.Neighbors)
    assert_neighbors_equal(found, (np.int32([[0, 1], [1, 0]]), np.float32([[0, 5], [0, 5]])))


# Insertion ends at 4, merging works in blocks of 8 and ends at 256, the prefilter at 128.
@position_types
@pytest.mark.parametrize("dims", [3, 9])
@pytest.mark.parametrize("k", [1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 128, 129, 256, 257])
def test_any_k(rng, k, dims, position_type):
    points = normal(rng, (700, dims), position_type)
    check_knn(points, k, normal(rng, (70, dims), position_type))
    check_knn(points[: k + 20], k)


@position_types
@pytest.mark.parametrize("dims", [3, 9])
def test_k_of_2049(rng, dims, position_type):
    check_knn(
        normal(rng, (7000, dims), position_type), 2049, normal(rng, (20, dims), position_type)
    )
    check_knn(normal(rng, (300, dims), position_type), 2049)


# Up to 3 axes have their own kernel, the prefilter takes 8 to 16384, and "auto" no tree from 24.
@position_types
@pytest.mark.parametrize(
    "dims", [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 64, 131, 16384, 16385]
)
def test_any_dimension(rng, dims, position_type):
    check_knn(normal(rng, (200 if dims < 1000 else 20, dims), position_type), 6)


@position_types
@pytest.mark.parametrize("dims", [3, 5, 8])
def test_every_size_around_a_few_leaves(rng, dims, position_type):
    for n in [*range(35), 63, 64, 65, 255, 256, 257]:
        check_knn(normal(rng, (n, dims), position_type), 5)


@position_types
@pytest.mark.parametrize("dims", [3, 8])
def test_every_number_of_queries_around_a_task(rng, dims, position_type):
    points = normal(rng, (90, dims), position_type)
    for m in [0, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257]:
        check_knn(points, 5, normal(rng, (m, dims), position_type))


# "auto" builds a tree from 64 queries and 8 * 2**D points.
@pytest.mark.parametrize("dims", [1, 3, 4, 8])
def test_either_side_of_the_choice_of_method(rng, dims):
    for n, m in itertools.product([(8 << dims) - 1, 8 << dims], [63, 64]):
        check_knn(normal(rng, (n, dims)), 4, normal(rng, (m, dims)))


# The prefilter takes 1080 points at a time, and changes its bound after two such chunks.
@position_types
@pytest.mark.parametrize("n", [1079, 1080, 1081, 2160, 2161, 3241, 5500])
def test_either_side_of_the_prefilter_chunks(rng, n, position_type):
    points = normal(rng, (n, 10), position_type)
    queries = np.concatenate(
        [points[-10:], points[1075:1085], normal(rng, (20, 10), position_type)]
    )
    for k in (1, 20, 128):
        check_knn(points, k, queries)


# Nodes of more than 4096 points are split by separate tasks.
@position_types
@pytest.mark.parametrize("n", [4095, 4096, 4097, 8193])
def test_either_side_of_the_parallel_build(rng, n, position_type):
    points = normal(rng, (n, 3), position_type)
    found = fx.knn(points, 9, method="tree")
    assert_neighbors_equal(found, fx.knn(points, 9, method="brute"))
    check_knn_rows(found, points, [*range(0, n, 200), n - 1])


@pytest.mark.parametrize(("dims", "k"), [(2, 7), (3, 16), (6, 20), (32, 20)])
def test_agrees_with_scipy(rng, dims, k):
    points, queries = rng.random((3000, dims)), rng.random((500, dims))
    distances, indices = KDTree(points).query(queries, k)
    found = fx.knn(points, k, queries)
    assert_array_equal(found.indices, indices)
    assert_allclose(found.distances, distances, rtol=1e-14)


def test_a_million_points(rng):
    points = rng.random((10**6, 3), np.float32)
    found = fx.knn(points, 8)
    assert_array_equal(found.indices.numpy()[:, 0], np.arange(len(points)))
    assert (np.diff(found.distances) >= 0).all()
    check_knn_rows(found, points, [0, 500_000, 999_999])


@position_types
@pytest.mark.parametrize("dims", [3, 5, 12])
@pytest.mark.parametrize("k", [3, 20, 300])
def test_radius(rng, k, dims, position_type):
    points = normal(rng, (400, dims), position_type)
    for radius in (0, 0.4 * dims, np.inf):
        check_knn(points, k, points[:40] * 1.01, radius)
    check_knn(points[:100], k, radius=0.4 * dims)


@position_types
@pytest.mark.parametrize("dims", [3, 12])
def test_radius_is_compared_with_the_returned_distance(rng, dims, position_type):
    points = normal(rng, (100, dims), position_type)
    queries = normal(rng, (2, dims), position_type)
    for distance in references.knn(points, 20, queries)[1][0]:
        check_knn(points, 20, queries, distance)
        check_knn(points, 20, queries, np.nextafter(distance, distance.dtype.type(0)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_radius_may_be_a_tensor(rng, dtype):
    points = normal(rng, (100, 3))
    search = tf.function(lambda radius: fx.knn(points, 30, radius=radius), autograph=False)
    for radius in (1, 2):
        expected = references.knn(points, 30, radius=radius)
        assert_neighbors_equal(search(tf.constant(radius, dtype)), expected)


@methods
@pytest.mark.parametrize("dims", [3, 5, 12])
@pytest.mark.parametrize("self_query", [True, False])
def test_dense_batch(rng, self_query, dims, method):
    points = normal(rng, (4, 90, dims))
    points[1, 4:] = points[2] = np.nan
    queries = [None] * 4 if self_query else normal(rng, (4, 70, dims))
    clouds = [references.knn(p, 6, q) for p, q in zip(points, queries, strict=True)]
    found = fx.knn(points, 6, None if self_query else queries, method=method)
    assert_neighbors_equal(found, map(np.stack, zip(*clouds, strict=True)))


@methods
@position_types
@pytest.mark.parametrize("dims", [3, 5, 12])
@pytest.mark.parametrize(
    ("sizes", "query_sizes", "k"),
    [
        ([5, 0, 7], None, 8),
        ([5, 0, 7], [2, 3, 0], 8),
        ([0, 300, 1, 0, 17, 0], None, 8),
        ([0, 300, 1, 0, 17, 0], [4, 70, 9, 0, 270, 1], 8),
        ([3, 400, 260], [3, 20, 20], 270),  # k is cut to each cloud's size, on either side of 256
        ([2] * 60, None, 3),
        ([0, 0], [2, 1], 2),
    ],
)
def test_packed_clouds_stay_apart(rng, sizes, query_sizes, k, dims, position_type, method):
    clouds = [normal(rng, (size, dims), position_type) for size in sizes]
    max(clouds, key=len)[1:2] = np.nan
    points, splits = fx.pack(clouds)
    parts, queries, query_splits = [None] * len(sizes), None, None
    if query_sizes:
        parts = [normal(rng, (size, dims), position_type) for size in query_sizes]
        queries, query_splits = fx.pack(parts)
    expected = []
    for cloud, part, start in zip(clouds, parts, np.int32(splits[:-1]), strict=True):
        indices, distances = references.knn(cloud, k, part)
        expected.append((np.where(indices < 0, indices, indices + start), distances))
    found = fx.knn(
        points, k, queries, row_splits=splits, query_row_splits=query_splits, method=method
    )
    assert_neighbors_equal(found, map(np.concatenate, zip(*expected, strict=True)))


def test_splits_of_a_ragged_tensor(rng):
    clouds = tf.RaggedTensor.from_row_splits(normal(rng, (5, 3)), np.int32([0, 1, 5]))
    found = fx.knn(clouds.values, 2, row_splits=clouds.row_splits)
    assert_array_equal(found.indices[0], [0, -1])
    assert (found.indices.numpy()[1:] >= 1).all()


@methods
@pytest.mark.parametrize(
    ("points", "queries"),
    [((0, 3), (0, 3)), ((0, 3), (4, 3)), ((2, 0, 9), (2, 4, 9)), ((0, 5, 3), (0, 4, 3))],
)
def test_empty_inputs(points, queries, method):
    shape = (*queries[:-1], 2)
    padding = np.full(shape, -1, np.int32), np.full(shape, np.inf)
    assert_neighbors_equal(fx.knn(np.zeros(points), 2, np.zeros(queries), method=method), padding)


def test_no_packed_clouds():
    assert fx.knn(np.zeros((0, 3)), 2, row_splits=[0]).indices.shape == (0, 2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_positions_are_widened_with_a_warning(rng, dtype):
    points = normal(rng, (30, 3), dtype)
    with pytest.warns(UserWarning, match=f"points are {dtype}.*precision is already lost") as seen:
        found = fx.knn(points, 4)
    assert seen[0].filename == __file__
    assert_neighbors_equal(found, references.knn(points.astype(np.float32), 4))
