"""examples/birds_eye_map.py, against NumPy."""

import runpy
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ROOT, assert_close, normal

SCRIPT = str(ROOT / "examples" / "birds_eye_map.py")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(SCRIPT)


def doubled(line):
    return np.interp(np.arange(2 * len(line)) / 2 - 0.25, np.arange(len(line)), line)


def reference(points, labels, cell, weight):
    columns, rows = np.floor((points - points.min(0))[:, :2] / cell).astype(int).T
    shares = np.zeros((weight.shape[1], rows.max() + 1, columns.max() + 1))
    for row, column in set(zip(rows, columns, strict=True)):
        inside = labels[(rows == row) & (columns == column)]
        shares[:, row, column] = [np.mean(inside == label) for label in range(len(shares))]
    image = np.apply_along_axis(doubled, 1, np.apply_along_axis(doubled, 2, shares))
    padded = np.pad(image, [(0, 0), *((size // 2,) * 2 for size in weight.shape[2:])])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], (1, 2))
    return np.einsum("iyxhw,oihw->oyx", windows, weight)


def test_the_reloaded_model_on_maps_of_other_sizes(example, rng, tmp_path):
    weight = normal(rng, (2, 4, 3, 5))
    # Sparse enough to leave cells empty, and -1 marks unlabelled points.
    points, labels = rng.uniform(-3, [9, 4, 1], (200, 3)), rng.integers(-1, 4, 200)
    sort, model = example["sort_into_cells"], example["BirdsEyeMap"](weight)
    reloaded = example["export_and_reload"](model, sort(points[:50], labels[:50], 3), tmp_path)
    for cell in (1, 2.5):
        expected = reference(points, labels, cell, weight)
        assert_close(reloaded.serve(sort(points, labels, cell)), expected, "float32")


def test_the_script_draws_the_outlines(example, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [SCRIPT, "--out", str(tmp_path)])
    runpy.run_path(SCRIPT, run_name="__main__")
    drawn = np.array([list(line) for line in capsys.readouterr().out.split()])[::-1] == "#"
    edges = np.hypot(*reference(*example["generate_scene"](), 1, example["edge_filter"]()))
    clear = np.abs(edges - 0.5) > 1e-5
    assert np.array_equal(drawn[clear], edges[clear] > 0.5)
    # Across the building: ground, wall, roof, wall.
    assert drawn[12, [1, 6, 18, 30]].tolist() == [False, True, False, True]
    assert tf.saved_model.contains_saved_model(str(tmp_path))
