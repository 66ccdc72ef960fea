"""LidarLabeller, the terrain that it measures, and labelling in tiles."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tf_flexops.models.terrain import survey
from tf_flexops.segmentation import tiles

ORIGIN = np.array([770_500.0, 6_277_500.0, 100.0])


def naive_heights(positions, size):
    cells, z = np.floor(positions[:, :2] / size), positions[:, 2]
    apart = np.abs(cells[:, None] - cells).max(-1)
    low = np.where(apart <= 1, z, np.inf).min(1)
    opened = np.where(apart <= 1, low, -np.inf).max(1)
    return np.stack([z - low, z - opened, np.where(apart == 0, z, -np.inf).max(1) - z], 1)


@pytest.mark.parametrize("origin", [ORIGIN, [-20, -20, -3]])
def test_heights_against_a_naive_search(rng, origin):
    positions = rng.random((800, 3)) * [40, 30, 9] + origin
    positions[0] += [1e7, 0, 0]
    positions[[3, 4], [0, 2]] = np.nan, -np.inf
    real = np.isfinite(positions).all(1)
    heights = survey(tf.constant(positions), 0.3).heights(tf.constant(positions)).numpy()
    expected = np.hstack([naive_heights(positions[real], 0.3 * 2**i) for i in range(6)])
    assert_allclose(heights[real], expected, atol=2e-5)
    assert np.isnan(heights[~real]).all()


@pytest.fixture(scope="module", params=["flex", "voxel"])
def labeller(request):
    keras.utils.set_random_seed(0)
    segmenter = fx.models.VoxelSegmenter(2, 0.25, (8, 8))
    if request.param == "flex":
        segmenter = fx.models.FlexSegmenter(2, (8, 8), length_scale=0.5)
    return fx.models.LidarLabeller([2, 6], ["intensity"], segmenter)


def test_map_coordinates_and_missing_values(labeller, rng):
    positions, attributes = rng.integers(0, 2**14, (500, 3)) / 1024, rng.random((500, 1))
    attributes[0] = np.inf if labeller.is_robust else 0  # which is the mean
    expected = labeller([positions, attributes])
    positions[:, :2] += 240 * 25_000  # a whole number of the largest cells
    attributes[0] = np.nan
    assert_allclose(labeller([positions, attributes]), expected, atol=1e-3)


@pytest.mark.parametrize("n", [0, 1])
def test_tiny_scans(labeller, n):
    assert labeller([np.ones((n, 3)), np.ones((n, 1))]).shape == (n, 2)


def test_wrong_arguments(labeller):
    with pytest.raises(ValueError, match=r"attributes must have shape \[N, 1\]"):
        labeller([np.ones((4, 3)), np.ones((4, 2))])
    with pytest.raises(ValueError, match="segmenter must have 3 classes, got 2"):
        fx.models.LidarLabeller([1, 2, 3], [], labeller.segmenter)
    with pytest.raises(ValueError, match="units must be two finite numbers above 0"):
        fx.models.LidarLabeller([1, 2], [], labeller.segmenter, units=(1, 0))


def test_keras_does_not_cut_a_scan_into_batches(labeller, rng):
    inputs = [rng.random((300, 3)) * 9 + ORIGIN, rng.random((300, 1))]
    logits, labels = labeller(inputs), rng.integers(0, 2, 300)
    assert_allclose(labeller.predict(inputs, verbose=0), logits, atol=1e-5)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    labeller.compile(keras.optimizers.SGD(0.0), loss)
    logs = labeller.fit(
        inputs, labels, 8, class_weight={1: 5}, validation_data=(inputs, labels), verbose=0
    ).history
    assert_allclose(logs["loss"], loss(labels, logits, 1 + 4 * labels), rtol=1e-4)
    assert_allclose(logs["val_loss"], loss(labels, logits), rtol=1e-4)
    with pytest.raises(ValueError, match="validation_split would cut the scan"):
        labeller.fit(inputs, labels, validation_split=0.2)


@pytest.mark.parametrize("most", [1, 70, 499, 1000])
def test_tiles_share_out_the_points_and_hold_all_within_the_margin(rng, most):
    positions = rng.integers(0, 30, (500, 3)) + ORIGIN
    positions[7, 2] = np.nan
    found = list(tiles.cut(positions, most, 2))
    assert len(found) == -(-499 // most)
    assert sorted(np.concatenate([rows[:n] for rows, n in found])) == [*range(7), *range(8, 500)]
    for rows, size in found:
        own, plan = positions[rows[:size], :2], positions[:, :2]
        near = np.all((plan >= own.min(0) - 2) & (plan <= own.max(0) + 2), 1)
        assert size <= most
        assert sorted(rows) == [row for row in np.flatnonzero(near) if row != 7]


def test_a_margin_cannot_hold_the_whole_cloud():
    found = list(tiles.cut(np.zeros((400_000, 3)), 50_000, 1))
    assert [len(rows) for rows, _ in found] == [150_000] * 8


def test_one_tile_gives_the_model_s_own_classes(labeller, rng):
    positions, attributes = rng.random((600, 3)) * 9 + ORIGIN, rng.random((600, 1), np.float32)
    positions[5] = np.nan
    expected = np.take(labeller.classes, np.argmax(labeller([positions, attributes]), 1))
    expected[5] = -1
    assert_array_equal(tiles.Predictor(labeller)(positions, attributes).codes, expected)
