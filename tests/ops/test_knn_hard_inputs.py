"""Clouds made to break the tree's pruning, the ranking and the prefilter's error bound."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests import references
from tests.helpers import assert_neighbors_equal, check_knn, normal, position_types

pytestmark = pytest.mark.usefixtures("backend")


def far_from_the_origin(x, info, rng):
    return x + 0.01 / info.eps


def far_clusters(x, info, rng):
    """No centre is near them all, so the matrix product cancels badly."""
    return x + rng.normal(size=(3, x.shape[1]))[rng.integers(0, 3, len(x))] / np.sqrt(info.eps)


def outliers(x, info, rng):
    x[::37] *= 10.0 ** rng.integers(1, 15, (len(x[::37]), 1))
    return x


def unequal_axes(x, info, rng):
    return x * np.logspace(-8, 8, x.shape[1])


def lattice(x, info, rng):
    return np.round(x)


def duplicates(x, info, rng):
    return x[rng.integers(0, 12, len(x))]


def all_equal(x, info, rng):
    return np.full_like(x, 0.1)


def last_bits(x, info, rng):
    return 1 + np.round(2 * x) * info.eps


def sphere(x, info, rng):
    """From the centre, only rounding tells the distances apart."""
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    x[::100] = 0
    return x


def permuted_axes(x, info, rng):
    """From the origin, only the order of summation tells the distances apart."""
    x = rng.permuted(np.broadcast_to(x[0], x.shape), axis=1)
    x[::100] = 0
    return x


def sorted_line(x, info, rng):
    return np.arange(len(x))[::-1, None] * x[0]


def signed_zeros(x, info, rng):
    return np.copysign(np.abs(x) > 1.5, x)


def squares_nearly_overflow(x, info, rng):
    return x * np.sqrt(info.max / x.shape[1]) / 12


def some_squares_overflow(x, info, rng):
    return x * np.sqrt(info.max / x.shape[1])


def offsets_overflow(x, info, rng):
    return np.tanh(x) * info.max


def squares_are_subnormal(x, info, rng):
    return x * np.sqrt(info.smallest_subnormal) * 30


def squares_underflow(x, info, rng):
    return x * np.sqrt(info.smallest_subnormal) / 2


def coordinates_are_subnormal(x, info, rng):
    return np.round(100 * x) * info.smallest_subnormal


def not_finite(x, info, rng):
    rows = rng.choice(len(x), len(x) // 2)
    x[rows, rng.integers(0, x.shape[1], len(rows))] = rng.choice(
        [np.nan, np.inf, -np.inf], len(rows)
    )
    return x


CLOUDS = [
    far_from_the_origin, far_clusters, outliers, unequal_axes, lattice, duplicates, all_equal,
    last_bits, sphere, permuted_axes, sorted_line, signed_zeros, squares_nearly_overflow,
    some_squares_overflow, offsets_overflow, squares_are_subnormal, squares_underflow,
    coordinates_are_subnormal, not_finite,
]  # fmt: skip


@position_types
@pytest.mark.parametrize("dims", [3, 8, 37])
@pytest.mark.parametrize("distort", CLOUDS)
def test_hard_cloud(rng, distort, dims, position_type):
    # Three chunks of the prefilter, which bounds the third differently.
    points = distort(rng.normal(size=(2300, dims)), np.finfo(position_type), rng)
    points = points.astype(position_type)
    check_knn(points[:130], 3)
    check_knn(points, 20, points[::100])
    check_knn(points[:600], 260, points[:900:100])


@position_types
@pytest.mark.parametrize("dims", [3, 16])
def test_queries_far_from_the_cloud(rng, dims, position_type):
    largest = np.log10(np.finfo(position_type).max) - 1
    queries = rng.normal(size=(100, dims)) * np.logspace(0, largest, 100)[:, None]
    check_knn(normal(rng, (300, dims), position_type), 5, queries.astype(position_type))


@position_types
@pytest.mark.parametrize("dims", [3, 16])
def test_radius_whose_square_is_out_of_range(rng, dims, position_type):
    info = np.finfo(position_type)
    for scale in (30 * np.sqrt(info.smallest_subnormal), np.sqrt(info.max) / 4):
        points = normal(rng, (80, dims), position_type) * scale
        for radius in (info.smallest_subnormal, scale * dims / 3, info.max):
            check_knn(points, 20, radius=radius)


@pytest.mark.parametrize("dims", [3, 8])
def test_lattice_ties_go_to_the_lower_index_and_the_radius_is_included(dims):
    points = np.zeros((343, dims), np.float32)
    points[:, :3] = np.indices((7, 7, 7)).reshape(3, -1).T
    centre = 171
    assert_array_equal(fx.knn(points, 4).indices[centre], centre + np.array([0, -49, -7, -1]))
    assert_array_equal(fx.knn(points, 8, radius=1).distances[centre], [0, *[1] * 6, np.inf])
    check_knn(points, 4)
    check_knn(points, 30, radius=np.sqrt(2))


def test_200000_equal_points():
    indices, distances = fx.knn(np.ones((200_000, 3), np.float32), 8)
    own = np.arange(200_000)[:, None]
    lowest = np.arange(7) + (np.arange(7) >= own)
    assert_array_equal(indices, np.hstack([own, lowest]))
    assert not np.any(distances)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_one_point_that_is_not_finite_is_as_if_removed(rng, bad):
    points = normal(rng, (200, 3))
    points[77, 1] = bad
    kept = np.delete(np.arange(200), 77)
    indices, distances = map(np.asarray, fx.knn(points, 8))
    without = fx.knn(points[kept], 8)
    assert_array_equal(indices[kept], kept[without.indices])
    assert_array_equal(distances[kept], without.distances)
    assert_array_equal(indices[77], -1)
    assert_array_equal(distances[77], np.inf)


@position_types
@pytest.mark.parametrize("dims", [3, 32])
@pytest.mark.parametrize("k", [1, 5])
def test_points_with_fewer_and_more_copies_than_k(rng, k, dims, position_type):
    """Copies beyond the k-th are dropped in many dimensions, in each cloud on its own."""
    distinct = normal(rng, (40, dims), position_type)
    copies = np.repeat(distinct, np.arange(40) % 9 + 1, axis=0)
    batch = np.stack([rng.permutation(copies) for _ in range(2)])
    for queries in (None, batch[:, ::2] + 0.5):
        expected = [
            references.knn(cloud, k, None if queries is None else queries[i])
            for i, cloud in enumerate(batch)
        ]
        for method in ("tree", "brute"):
            found = fx.knn(batch, k, queries, method=method)
            assert_neighbors_equal(found, map(np.stack, zip(*expected, strict=True)), method)


@position_types
@pytest.mark.parametrize("size", [16, 17, 128, 129, 256, 257, 1025, 4097, 8193 + 512])
def test_sizes_around_those_of_leaves_buckets_and_tasks(rng, size, position_type):
    points = np.round(normal(rng, (size, 3), position_type), 1)
    check_knn(points, 9, points[:: size // 16] + 0.05)
