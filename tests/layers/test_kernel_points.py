"""Where `KPConv` puts its kernel points, how it starts, and what training moves."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tests.helpers import normal


def built(dims, **config):
    layer = fx.layers.KPConv(2, **config)
    layer.build([(9, 4), (9, dims), (9, 5)])
    return layer


@pytest.mark.parametrize(("dims", "count"), [(1, 5), (2, 7), (3, 1), (3, 15), (3, 27), (4, 30)])
def test_the_kernel_points_are_apart_and_reach_the_ball(rng, dims, count):
    points = built(dims, radius=3.0, num_kernel_points=count).kernel_points.numpy()
    assert_array_equal(points[0], 0)
    assert np.linalg.norm(points, axis=1).max() < 3
    extent = 1.2 * 3 / count ** (1 / dims)
    assert np.all(fx.knn(points, 2).distances[:, 1] > extent / 2)
    probes = rng.uniform(-3, 3, (5000, dims)).astype("float32")
    probes = probes[np.linalg.norm(probes, axis=1) < 3]
    assert np.mean(fx.knn(points, 1, probes).distances < extent) > 0.9


@pytest.mark.parametrize("normalize", [False, True])
def test_activations_keep_their_spread_through_a_stack(rng, normalize):
    keras.utils.set_random_seed(0)
    positions, features = rng.random((3000, 3), np.float32), normal(rng, (3000, 64))
    neighbors, distances = fx.knn(positions, 16)
    for _ in range(8):
        layer = fx.layers.KPConv(
            64, np.median(distances[:, -1]), activation="relu", normalize=normalize
        )
        features = layer([features, positions, neighbors])
        assert 0.25 < np.std(features) < 4


@pytest.mark.parametrize("learn", [False, True])
def test_training_on_a_padded_batch_moves_the_kernel_points_only_on_request(rng, learn):
    keras.utils.set_random_seed(0)
    positions = keras.Input((None, 3))
    neighbors = fx.layers.KNN(8)(positions)
    offsets = keras.layers.Dense(4)(fx.layers.RelativePositions()([positions, neighbors]))
    layer = fx.layers.KPConv(1, 0.5, learn_kernel_points=learn)
    model = keras.Model(positions, layer([keras.ops.max(offsets, -2), positions, neighbors]))
    model.compile(keras.optimizers.Adam(0.01), "mse")
    clouds, before = rng.random((2, 60, 3), np.float32), layer.kernel_points.numpy()
    clouds[0, 40:] = np.nan
    losses = model.fit(clouds, np.ones((2, 60, 1)), epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert np.any(layer.kernel_points.numpy() != before) == learn


def test_the_unit_of_length_does_not_matter(rng):
    positions, features = normal(rng, (50, 3)), normal(rng, (50, 4))
    neighbors = fx.knn(positions, 5).indices
    metres, feet = built(3, radius=1.0), built(3, radius=3.28)
    feet.kernel.assign(metres.kernel)
    expected = metres([features, positions, neighbors])
    assert_allclose(feet([features, 3.28 * positions, neighbors]), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["radius", "extent", "num_kernel_points"])
def test_sizes_must_be_above_zero(name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        fx.layers.KPConv(2, **{name: 0})
