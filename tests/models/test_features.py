"""The raw ops that make the labeller's features, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.inputs import normal, random_lists
from tf_flexops._library import raw_ops
from tf_flexops.models._relief import feature_of_height


def naive_shape(own, around, slots):
    covariance, mean = np.cov(around.T, bias=True), around.mean(0) - own
    values, vectors = np.linalg.eigh(covariance)
    across, axis = (max(values[0], 0), vectors[:, 0]) if len(around) >= 3 else (0, np.zeros(3))
    return [
        np.log(across**0.5 + 0.005) + 3.5,
        2 * abs(axis[2]) - 1,
        5 * covariance[2, 2] ** 0.5,
        5 * (covariance[0, 0] + covariance[1, 1]) ** 0.5 - 2,
        8 * mean[2],
        8 * abs(mean @ axis),
        2 * len(around) / slots - 1,
    ]


def test_local_shapes(backend, rng):
    points = np.float32(rng.random((2, 45, 3)) * [1, 1, 0.1] + 300)
    neighbors = np.argsort(rng.random((2, 45, 45)))[..., :9].astype(np.int32)
    # From 1 to 9 points, after any number of empty slots.
    neighbors[:, np.arange(9) < np.arange(45)[:, None] % 9] = -1
    shapes = raw_ops.flexops_local_shapes(points, neighbors)
    for cloud, lists, found in zip(np.float64(points), neighbors, shapes, strict=True):
        expected = [naive_shape(p, cloud[n[n >= 0]], 9) for p, n in zip(cloud, lists, strict=True)]
        assert_allclose(found, expected, atol=1e-5)


def test_a_list_that_is_empty_or_not_finite_has_the_shape_of_nothing(backend):
    points = np.float32([[1, 2, 3], [np.nan, 0, 0], [4, 5, np.inf]])
    shapes = raw_ops.flexops_local_shapes(points, [[-1, -1], [0, 1], [2, 0]])
    assert_allclose(shapes, [[np.log(0.005) + 3.5, -1, 0, -2, 0, 0, -1]] * 3, atol=1e-6)


def relief_inputs(rng, points, cells, estimates, shared, own):
    origin = np.array([770_500, 6_277_500, 100])
    return {
        "positions": normal(rng, (points, 3), "float64") + origin,
        "cells": random_lists(rng, points, cells),
        "anchors": normal(rng, (cells, 3), "float64") + origin,
        "gradients": normal(rng, (cells, 2)),
        "heights": normal(rng, (cells, estimates)) ** 5,
        "cell_features": normal(rng, (cells, shared)),
        "own_features": normal(rng, (own, points)),
    }


def naive_relief(positions, cells, own_features, **tables):
    anchors, gradients, heights, shared = (
        np.pad(t, [(0, 1), (0, 0)])[cells] for t in tables.values()
    )
    offsets = positions - anchors
    h = heights + offsets[:, 2:] - np.sum(offsets[:, :2] * gradients, 1, keepdims=True)
    compressed = np.sign(h) * np.log1p(np.minimum(np.abs(h), 100) / 0.15) / 2
    return np.hstack([np.nan_to_num(np.hstack([compressed, shared])), own_features.T])


@pytest.mark.parametrize("sizes", [(7000, 40, 18, 9, 8), (65, 3, 1, 0, 0), (3, 2, 0, 17, 1)])
def test_relief_features(backend, rng, sizes):
    inputs = relief_inputs(rng, *sizes)
    inputs["positions"][1, 0] = inputs["cell_features"][0, :1] = np.nan
    inputs["heights"][1, :1] = -np.inf
    assert_allclose(raw_ops.flexops_relief_features(**inputs), naive_relief(**inputs), atol=1e-5)


def test_the_feature_of_a_height_is_the_ops():
    ground = {"anchors": [[0, 0, 0]], "gradients": [[0, 0]], "heights": [[0]]}
    found = raw_ops.flexops_relief_features(
        [[0, 0, 1.5]], [0], **ground, cell_features=[[]], own_features=np.zeros((0, 1))
    )
    assert_allclose(found, [[feature_of_height(1.5)]], rtol=1e-6)


def test_the_points_own_features_get_their_gradient(rng):
    inputs, weights = relief_inputs(rng, 6, 3, 2, 1, 4), normal(rng, (6, 7))
    own = tf.constant(inputs.pop("own_features"))
    with tf.GradientTape() as tape:
        tape.watch(own)
        features = raw_ops.flexops_relief_features(**inputs, own_features=own)
    assert_array_equal(tape.gradient(features, own, tf.constant(weights)), weights[:, 3:].T)
