"""Interpolation, Chamfer distance and normals."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests import references
from tests.helpers import (
    assert_close,
    feature_types,
    normal,
    position_types,
    traced,
    with_gradients,
)
from tests.ops import geometry_references as naive
from tests.ops.geometry_references import awkward_cloud

Invalid = tf.errors.InvalidArgumentError
MAP = np.array([770_500, 6_277_500, 100])


def assert_finite_and_zero_at_holes(grads, inputs):
    for name, grad in grads.items():
        assert np.isfinite(grad).all(), name
        assert not np.any(grad[~references.is_real(inputs[name])]), name


@feature_types
@position_types
def test_interpolate(backend, rng, dtype, position_type):
    positions, queries = (awkward_cloud(rng, n, 3, position_type) for n in (200, 90))
    for k, channels in [(1, 1), (3, 5), (3, 64), (8, 70), (250, 17)]:
        features = normal(rng, (200, channels), dtype)
        expected = naive.knn_interpolate(features, positions, queries, k)
        found = fx.knn_interpolate(features, positions, queries, k)
        assert_close(found, expected, dtype, computed_in=position_type)


def test_a_query_on_a_point_gets_the_first_such_feature(backend):
    features, positions = [[np.inf], [2.0], [3.0]], [[0.5], [1.0], [1.0]]
    assert fx.knn_interpolate(features, positions, [[1.0]]).numpy().tolist() == [[2]]


def test_interpolate_at_extreme_scales(backend, rng):
    features, positions, queries = (normal(rng, (30, 3)) for _ in range(3))
    expected = fx.knn_interpolate(features, positions, queries)
    for scale in (2.0**-55, 2.0**55):
        assert_array_equal(
            fx.knn_interpolate(features, positions * scale, queries * scale), expected
        )


@pytest.mark.parametrize("n", [0, 1, 2, 3, 100])
def test_interpolate_gradients_are_finite(backend, rng, n):
    inputs = {
        "features": normal(rng, (n, 4)),
        "positions": awkward_cloud(rng, n, 2),
        "query_positions": awkward_cloud(rng, 60, 2),
    }
    output, grads = with_gradients(fx.knn_interpolate, inputs, normal(rng, (60, 4)))
    assert_close(output, naive.knn_interpolate(*inputs.values(), 3), "float32")
    assert_finite_and_zero_at_holes(grads, inputs)


def test_interpolate_has_second_derivatives_in_the_features(backend, rng):
    positions, queries = (normal(rng, (n, 3), "float64") for n in (6, 9))

    def gradient(features):
        with tf.GradientTape() as tape:
            tape.watch(features)
            loss = tf.sin(fx.knn_interpolate(features, positions, queries))
        return tape.gradient(loss, features)

    (exact,), (numeric,) = tf.test.compute_gradient(
        gradient, [tf.constant(normal(rng, (6, 2), "float64"))], 1e-6
    )
    assert_allclose(exact, numeric, atol=1e-7)


@position_types
@pytest.mark.parametrize("sizes", [(150, 90), (2, 9), (1, 9), (0, 9), (9, 0), (0, 0)])
def test_chamfer(backend, rng, position_type, sizes):
    inputs = {
        name: awkward_cloud(rng, n, 3, position_type) for name, n in zip("ab", sizes, strict=True)
    }
    output, grads = with_gradients(fx.chamfer_distance, inputs, np.ones((), position_type))
    assert_close(output, naive.chamfer_distance(**inputs), position_type)
    assert_finite_and_zero_at_holes(grads, inputs)


def test_chamfer_of_a_large_cloud_keeps_its_precision(backend):
    a = np.arange(300_000, dtype=np.float32)[:, None] * [1, 0]
    b = a + np.array([0, 0.1])
    assert_allclose(fx.chamfer_distance(np.float32(a), np.float32(b)), 0.02, 1e-6)


@position_types
def test_normals_against_eigh(backend, rng, position_type):
    points = normal(rng, (300, 3), position_type)
    points[::9, 1] = np.nan
    for k in (3, 4, 16, 400):
        found = fx.estimate_normals(points, k)
        assert found.dtype == position_type
        assert_allclose(
            found, naive.normals(points, k), atol=2e-7 if position_type == "float32" else 1e-9
        )


@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1, MAP), (1e-120, 0), (1e150, 0)])
def test_normals_of_known_surfaces(backend, rng, scale, origin):
    normal_vector = np.array([2, -6, 3]) / 7
    plane = np.cross(rng.normal(size=(500, 3)), normal_vector)
    found = fx.estimate_normals(plane * scale + origin)
    assert_allclose(found, np.broadcast_to(normal_vector, (500, 3)), atol=1e-7)
    sphere = rng.normal(size=(20_000, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    found = fx.estimate_normals(sphere * scale + origin).numpy()
    assert np.abs((found * sphere).sum(1)).min() > 0.999
    assert found[:, 2].min() >= 0


def test_normals_of_a_float32_wall_far_from_the_origin(backend):
    y, z = np.indices((10, 10)).reshape(2, -1)
    wall = np.float32(np.stack([0 * y, y, z], 1) + MAP)
    assert_array_equal(fx.estimate_normals(wall), np.broadcast_to([1, 0, 0], (100, 3)))


def test_normals_where_there_is_no_plane(backend):
    assert not np.any(fx.estimate_normals(np.eye(3)[:2]))
    assert not np.any(fx.estimate_normals(np.eye(3), k=2))
    assert fx.estimate_normals(np.zeros((2, 0, 3))).shape == (2, 0, 3)
    assert_array_equal(fx.estimate_normals(np.ones((5, 3))), [[0, 0, 1]] * 5)
    across_a_line = fx.estimate_normals(np.arange(5.0)[:, None] * [1, 2, 3]).numpy()
    assert_allclose(across_a_line @ [1, 2, 3], 0, atol=1e-12)
    assert_allclose(np.linalg.norm(across_a_line, axis=1), 1)


def test_normals_have_no_gradient(rng):
    inputs = {"points": normal(rng, (9, 3))}
    assert with_gradients(fx.estimate_normals, inputs, inputs["points"])[1] == {"points": None}


@pytest.mark.parametrize("packed", [False, True], ids=["dense", "packed"])
def test_a_batch_equals_each_cloud_alone(backend, rng, packed):
    sizes = [(5, 9), (0, 4), (70, 0), (2, 2), (40, 80)] if packed else [(30, 20)] * 3
    a, b = ([awkward_cloud(rng, pair[side]) for pair in sizes] for side in (0, 1))
    features = [normal(rng, (len(cloud), 5)) for cloud in a]
    join = np.concatenate if packed else np.stack
    a_splits, b_splits = (fx.pack(clouds)[1] if packed else None for clouds in (a, b))
    assert_array_equal(
        fx.knn_interpolate(
            join(features), join(a), join(b), row_splits=a_splits, query_row_splits=b_splits
        ),
        join(list(map(fx.knn_interpolate, features, a, b))),
    )
    assert_array_equal(
        fx.chamfer_distance(join(a), join(b), a_row_splits=a_splits, b_row_splits=b_splits),
        list(map(fx.chamfer_distance, a, b)),
    )
    assert_array_equal(
        fx.estimate_normals(join(a), row_splits=a_splits), join(list(map(fx.estimate_normals, a)))
    )


CLOUD, FLAT = np.zeros((4, 3)), np.zeros((4, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fx.estimate_normals(FLAT), ValueError, r"points must have shape \[N, 3\]"),
        (lambda: fx.estimate_normals(CLOUD, 0), ValueError, "k must be at least 1"),
        (lambda: fx.estimate_normals(CLOUD, row_splits=[0, 3]), Invalid, "row_splits must end"),
        (lambda: fx.chamfer_distance(CLOUD, FLAT), ValueError, "^b must have shape .* as in a,"),
        (lambda: fx.chamfer_distance(CLOUD, None), TypeError, "b must be a tensor"),
        (lambda: fx.chamfer_distance(CLOUD, np.float32(CLOUD)), TypeError, "b must be float64"),
        (
            lambda: fx.chamfer_distance(CLOUD, CLOUD, a_row_splits=[0, 4]),
            ValueError,
            "got only a_row_splits",
        ),
        (
            lambda: fx.chamfer_distance(CLOUD, CLOUD, a_row_splits=[0, 4], b_row_splits=[0, 5]),
            Invalid,
            "b_row_splits must end at the number of points",
        ),
        (lambda: fx.knn_interpolate(CLOUD[:3], CLOUD, CLOUD), ValueError, "one row for each of"),
        (lambda: fx.knn_interpolate(CLOUD, CLOUD, FLAT), ValueError, "query_positions must have"),
        (lambda: fx.knn_interpolate(CLOUD, CLOUD, None), TypeError, "query_positions must be a"),
    ],
)
def test_bad_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_too_many_features_show_when_a_graph_runs():
    inputs = {"features": np.zeros((5, 1)), "positions": CLOUD, "query_positions": CLOUD}
    with pytest.raises(Invalid, match="one row for each of positions"):
        traced(fx.knn_interpolate, inputs, "rank")(inputs)
