"""LidarLabeller, the terrain that it measures, and labelling in tiles."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_flexops as fx
from tf_flexops.cli import tiles
from tf_flexops.cli.scores import Confusion
from tf_flexops.models.terrain import survey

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


@pytest.fixture(scope="module")
def labeller():
    keras.utils.set_random_seed(0)
    segmenter = fx.models.FlexSegmenter(2, (8, 8), length_scale=0.5)
    return fx.models.LidarLabeller([2, 6], ["intensity"], segmenter)


def test_map_coordinates_and_missing_values(labeller, rng):
    positions, attributes = rng.integers(0, 2**14, (500, 3)) / 1024, rng.random((500, 1))
    attributes[0] = 0  # the mean
    expected = labeller([positions, attributes])
    positions[:, :2] += 16 * 400_000  # a whole number of the largest cells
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
    expected = np.argmax(labeller([positions, attributes]), 1)
    expected[5] = -1
    assert_array_equal(tiles.Predictor(labeller, 600)(positions, attributes), expected)


def test_scores():
    confusion = Confusion([2, 5, 6])
    confusion.add(np.array([0, 0, 0, 2, -1]), np.array([0, 0, 2, 2, 1]))
    assert confusion.as_dict() == {
        "mean_iou": pytest.approx(7 / 12),
        "accuracy": 0.75,
        "iou": {2: 2 / 3, 5: None, 6: 0.5},
        "classes": [2, 5, 6],
        "confusion": [[2, 0, 1], [0, 0, 0], [0, 0, 1]],
        "scored_points": 4,
        "left_out_points": 1,
    }
