"""Radius search, against a naive reference and against kNN."""

import laspy
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests import references
from tests.helpers import assert_close, assert_same
from tests.inputs import normal

both_types = pytest.mark.parametrize("dtype", ["float32", "float64"])


def flat(found):
    return found.indices.values, found.distances.values, found.indices.row_splits


def within(indices, distances, radius):
    """The flat form of padded lists, each cut off at its radius."""
    kept = (np.asarray(indices) >= 0) & (distances <= np.reshape(radius, (-1, 1)))
    return indices[kept], distances[kept], np.append(0, np.cumsum(kept.sum(1)))


def check(points, radius, queries=None):
    """The search must give the reference's bits."""
    ranked = references.knn(points, len(points), queries)
    expected = within(*ranked, np.asarray(radius, points.dtype))
    found = fx.radius_search(points, radius, queries)
    assert_same(flat(found), expected)
    return found


def check_against_knn(points, radius, k, queries=None, **splits):
    padded = [np.asarray(part) for part in fx.knn(points, k, queries, radius=radius, **splits)]
    assert k >= len(points) or np.all(padded[0][:, -1] == -1)
    found = fx.radius_search(points, radius, queries, **splits)
    assert_same(flat(found), within(*padded, np.inf))


@both_types
@pytest.mark.parametrize("dims", [1, 2, 3, 4, 9])
def test_random_clouds(backend, rng, dtype, dims):
    points, radius = normal(rng, (301, dims), dtype), 0.3 * dims
    check(points, radius)
    check(points, radius, normal(rng, (70, dims), dtype))
    check(points, radius, normal(rng, (5, dims), dtype))  # too few to build a tree for


@both_types
def test_every_length_of_row(backend, rng, dtype):
    points = normal(rng, (150, 3), dtype)
    queries = np.zeros((151, 3), dtype)
    radii = np.append(0, references.knn(points, 150, queries[:1])[1]).astype(dtype)
    assert_array_equal(check(points, radii, queries).indices.row_lengths(), np.arange(151))


@both_types
@pytest.mark.parametrize("long_rows", [1, 70])
def test_rows_of_thousands(backend, rng, dtype, long_rows):
    """One long row among short ones is sorted by itself. Rounding makes many ties."""
    points, queries = (np.round(normal(rng, (size, 3), dtype), 1) for size in (5000, 70))
    radii = np.where(np.arange(70) < long_rows, 3, 0.3)
    assert check(points, radii, queries).indices.row_lengths()[0] > 4096


@both_types
@pytest.mark.parametrize("radius", [0, 1, 2**0.5, 3, np.inf])
def test_ties_and_duplicates_on_a_grid(backend, rng, dtype, radius):
    points = rng.integers(0, 5, (400, 3)).astype(dtype)
    found = check(points, radius)
    assert_array_equal(found.indices[:, :1].values, np.arange(400))


@both_types
def test_the_boundary_is_the_returned_distance(backend, rng, dtype):
    points = normal(rng, (200, 3), dtype)
    tenth = references.knn(points, 10)[1][:, -1]
    assert_array_equal(check(points, tenth).indices.row_lengths(), 10)
    assert_array_equal(check(points, np.nextafter(tenth, 0)).indices.row_lengths(), 9)
    for radius in tenth[:3]:
        check_against_knn(points, radius, 200)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float32", 1e-22), ("float32", 1e19), ("float64", 1e-161), ("float64", 1e154)],
)
def test_squares_that_are_subnormal_or_overflow(backend, rng, dtype, scale):
    points = normal(rng, (100, 3), dtype) * scale
    for radius in (0, scale, np.finfo(dtype).max, np.inf, rng.exponential(2 * scale, 100)):
        check(points, radius)


@both_types
def test_far_from_the_origin(backend, rng, dtype):
    check(normal(rng, (300, 3), dtype) * 4 + 6e6, 3.0)


@pytest.mark.parametrize("radius", [1.0, np.inf])
@pytest.mark.parametrize("share", [0.1, 1])
def test_points_and_queries_that_are_not_finite(backend, rng, radius, share):
    points, queries = normal(rng, (2, 150, 3))
    for cloud in points, queries:
        spoiled = np.flatnonzero(rng.random(150) < share)
        cloud[spoiled, spoiled % 3] = rng.choice([np.nan, np.inf, -np.inf], len(spoiled))
    check(points, radius)
    check(points, radius, queries)
    check(points, radius, normal(rng, (70, 3)))


@pytest.mark.parametrize(("n", "m"), [(0, 0), (0, 70), (70, 0), (1, 1)])
def test_empty_and_single(backend, rng, n, m):
    points, queries = normal(rng, (n, 3)), normal(rng, (m, 3))
    check(points, 9.0)
    check(points, np.full(m, 9.0), queries)


def test_no_clouds(backend):
    found = fx.radius_search(np.zeros((0, 3)), 1.0, row_splits=[0])
    assert found.indices.to_list() == found.distances.to_list() == []


@both_types
@pytest.mark.parametrize("radius", [0.7, np.inf])
def test_packed_clouds(backend, rng, dtype, radius):
    splits, query_splits = np.cumsum([[0, 0, 1, 90, 0, 7, 300, 33], [0, 3, 0, 5, 2, 80, 70, 1]], 1)
    points, queries = normal(rng, (splits[-1], 3), dtype), normal(rng, (query_splits[-1], 3), dtype)
    points[::17] = np.nan
    check_against_knn(points, radius, 301, row_splits=splits)
    check_against_knn(
        points, radius, 301, queries, row_splits=splits, query_row_splits=query_splits
    )


def test_ragged_clouds_and_radii_are_packed_ones(device, rng):
    splits, query_splits = [0, 20, 20, 50], [0, 5, 9, 30]
    points, queries = normal(rng, (50, 3)), normal(rng, (30, 3))
    radii, query_radii = rng.random(50) + 1, rng.random(30) + 1
    ragged = tf.RaggedTensor.from_row_splits

    expected = fx.radius_search(points, radii, row_splits=splits)
    for radius in radii, ragged(radii, splits):
        assert_same(flat(fx.radius_search(ragged(points, splits), radius)), flat(expected))
    found = fx.radius_search(
        ragged(points, splits), ragged(query_radii, query_splits), ragged(queries, query_splits)
    )
    expected = fx.radius_search(
        points, query_radii, queries, row_splits=splits, query_row_splits=query_splits
    )
    assert_same(flat(found), flat(expected))
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="radius must have the same row splits"
    ):
        fx.radius_search(ragged(points, splits), ragged(radii, [0, 10, 20, 50]))


@pytest.mark.parametrize(("n", "radius", "k"), [(30_000, 0.05, 48), (3000, 0.4, 1000)])
def test_larger_clouds_against_knn(backend, rng, n, radius, k):
    check_against_knn(rng.random((n, 3), np.float32), radius, k)


def test_a_real_scan_against_knn(backend, data):
    points = laspy.read(data / "surveys" / "validate" / "nl_amsterdam.laz").xyz
    check_against_knn(np.float32(points - points.min(0)), 0.5, 128)


def test_the_result(device, rng):
    found = fx.radius_search(normal(rng, (9, 3), "float64"), 1)
    assert isinstance(found, fx.Neighbors)
    assert found.indices.shape.as_list() == [9, None]
    assert (found.indices.dtype, found.distances.dtype) == (tf.int32, tf.float64)
    assert found.indices.row_splits is found.distances.row_splits


@both_types
@pytest.mark.parametrize("self_query", [True, False])
def test_gradients(backend, rng, dtype, self_query):
    points, queries = normal(rng, (80, 3), dtype), normal(rng, (30, 3), dtype)
    points[3], points[5], queries[0], queries[1] = points[4], np.nan, points[0], 99
    sources = [tf.constant(points)] + [tf.constant(queries)] * (not self_query)
    radius = tf.constant(1.2)
    with tf.GradientTape() as tape:
        tape.watch([*sources, radius])
        indices, distances = fx.radius_search(sources[0], radius, *sources[1:])
    upstream = distances.with_values(normal(rng, distances.values.shape, dtype))
    *grads, radius_grad = tape.gradient(distances.values, [*sources, radius], upstream.values)
    padded = [part.to_tensor().numpy() for part in (indices, distances, upstream)]
    expected = references.knn_grad(points, points if self_query else queries, *padded)
    for grad, wanted in zip(grads, [sum(expected)] if self_query else expected, strict=True):
        assert_close(grad, wanted, dtype)
    assert radius_grad is None


def test_in_a_dataset_and_a_saved_model(rng, tmp_path):
    clouds = [normal(rng, (size, 3)) for size in (40, 0, 90)]
    module = tf.Module()
    specs = [tf.TensorSpec([None, 3]), tf.TensorSpec(None)]
    module.search = tf.function(lambda points, radius: fx.radius_search(points, radius), specs)
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    dataset = tf.data.Dataset.from_generator(lambda: clouds, output_signature=specs[0])
    mapped = dataset.map(lambda cloud: fx.radius_search(cloud, 1.0))
    for cloud, found in zip(clouds, mapped, strict=True):
        expected = flat(fx.radius_search(cloud, 1.0))
        assert_same(flat(found), expected)
        for radius in tf.constant(1.0), tf.ones(len(cloud)):
            assert_same(flat(loaded.search(cloud, radius)), expected)


CLOUD = np.zeros((4, 3), np.float32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"radius": -1}, ValueError, "radius must be 0 or more, got -1"),
        ({"radius": [1, np.nan, 1, 1]}, ValueError, "radius must be 0 or more, got nan"),
        ({"radius": None}, TypeError, "radius must be a tensor, got None"),
        ({"radius": "far"}, TypeError, "radius must be a number"),
        ({"radius": [1.0]}, ValueError, r"radius must have shape \[N\] with N = 4"),
        ({"radius": np.ones((4, 1))}, ValueError, r"radius must have shape \[N\]"),
        ({"radius": np.ones(4), "queries": CLOUD[:2]}, ValueError, r"shape \[M\] with M = 2"),
        ({"points": CLOUD[None]}, ValueError, "give a batch as tf.RaggedTensor.from_tensor"),
        ({"points": CLOUD[0]}, ValueError, r"points must have shape \[N, D\]"),
        ({"queries": CLOUD[:, :2]}, ValueError, "queries must have shape .* D = 3"),
        ({"queries": np.float64(CLOUD)}, TypeError, "queries must be float32 like points"),
        ({"queries": CLOUD, "row_splits": [0, 4]}, ValueError, "got only row_splits"),
        ({"query_row_splits": [0, 4]}, ValueError, "query_row_splits needs queries"),
        ({"row_splits": [0, 3]}, tf.errors.InvalidArgumentError, "row_splits must end at"),
    ],
)
def test_errors(changes, error, message):
    with pytest.raises(error, match=message):
        fx.radius_search(**{"points": CLOUD, "radius": 1.0} | changes)


@pytest.mark.parametrize(
    ("radius", "message"), [(-1.0, "got -1"), ([0, 1, np.nan, 1], "got nan for query 2")]
)
def test_radii_in_tensors_are_checked(backend, radius, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"must be 0 or more, {message}"):
        fx.radius_search(CLOUD, tf.constant(radius))


def test_a_result_that_fits_no_machine_is_refused(backend, rng):
    with pytest.raises(tf.errors.ResourceExhaustedError, match="or more neighbours needs"):
        fx.radius_search(rng.random((10**6, 3), np.float32), np.inf)
