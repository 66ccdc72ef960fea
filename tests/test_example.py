"""examples/segment_lidar.py, run as a user runs it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import laspy
import numpy as np
import pytest
import tensorflow as tf
from matplotlib.image import imread

import tf_flexops  # noqa: F401 (the SavedModel needs its ops)

ROOT = Path(__file__).parents[1]
MAP_ORIGIN = np.array([770_500.0, 6_277_500.0, 100.0])
GROUND, TREE, BUILDING, IGNORED = 2, 5, 6, 64


def write_tile(path, count, seed=0, origin=MAP_ORIGIN):
    """Ground, a roof and a crown, in random order. A tenth of the points lose their class."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 16, (2, count))
    roof = (np.abs(x - 4) < 3) & (np.abs(y - 8) < 5)
    crown = np.hypot(x - 12, y - 8) < 3.5
    z = np.select([roof, crown], [4, rng.uniform(5, 9, count)]) + rng.normal(0, 0.02, count)
    codes = np.select([roof, crown], [BUILDING, TREE], GROUND)

    header = laspy.LasHeader(version="1.4", point_format=6)
    header.offsets, header.scales = origin, [0.001] * 3
    las = laspy.LasData(header)
    las.xyz = np.column_stack([x, y, z]) + origin
    las.classification = np.where(rng.random(count) < 0.1, IGNORED, codes)
    las.write(path)


def run_example(arguments, folder):
    command = [sys.executable, ROOT / "examples" / "segment_lidar.py", *arguments.split()]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiles")
    write_tile(folder / "a.las", 1200, seed=1)
    write_tile(folder / "b.laz", 1000, seed=2)
    write_tile(folder / "val.las", 1501, seed=3)
    write_tile(folder / "empty.las", 0)
    (folder / "notes.las").write_text("not a point cloud")
    (folder / "cut.las").write_bytes((folder / "a.las").read_bytes()[:-300])
    (folder / "cut.laz").write_bytes((folder / "b.laz").read_bytes()[:-300])
    return folder


def test_trains_exports_labels_and_draws(folder):
    done = run_example("--train a.las b.laz --validate val.las --classes 2,5,6 --steps 60", folder)
    assert done.returncode == 0, done.stderr
    assert "generated" not in done.stdout

    truth = np.asarray(laspy.read(folder / "val.las").classification)
    labels = np.load(folder / "out" / "labels.npy")
    assert labels.shape == truth.shape
    assert set(labels) == {GROUND, TREE, BUILDING}
    truth, labels = truth[truth != IGNORED], labels[truth != IGNORED]
    ious = {
        code: np.sum((truth == code) & (labels == code))
        / np.sum((truth == code) | (labels == code))
        for code in (GROUND, TREE, BUILDING)
    }
    assert min(ious.values()) > 0.8  # and so the labels are in the file's order
    printed = re.findall(r"^ *(\d+) [a-z ]+ [\d,]+ +([\d.]+)$", done.stdout, re.MULTILINE)
    assert printed == [(str(code), f"{iou:.3f}") for code, iou in ious.items()]
    assert re.search(rf"mean IoU +{np.mean(list(ious.values())):.3f}", done.stdout)

    picture = imread(folder / "out" / "segmentation.png")[..., :3]
    for half in np.array_split(picture, 2, axis=1):
        assert np.mean(np.ptp(half, axis=-1) > 0.1) > 0.1  # the share of coloured pixels

    network = tf.saved_model.load(str(folder / "out" / "saved_model"))
    specs = network.serve.input_signature[0]
    logits = network.serve([tf.ones((2, 7, spec.shape[-1])) for spec in specs])
    assert logits.shape == (2, 7, 3)
    assert np.isfinite(logits).all()


def test_map_coordinates_lose_no_precision(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from lidar_tiles import read_tile

    write_tile(tmp_path / "far.las", 500)
    write_tile(tmp_path / "near.las", 500, origin=np.zeros(3))
    far, near = read_tile(tmp_path / "far.las"), read_tile(tmp_path / "near.las")
    np.testing.assert_allclose(far.positions, near.positions, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--train missing.las --validate val.las", "cannot read missing.las"),
        ("--train notes.las --validate val.las", "notes.las is not a valid LAS or LAZ file"),
        ("--train a.las --validate cut.las", "cut.las is not a valid LAS or LAZ file"),
        ("--train cut.laz --validate val.las", "cut.laz is not a valid LAS or LAZ file"),
        ("--train empty.las --validate val.las", "empty.las has no points"),
        ("--train a.las --validate val.las --classes 9", "a.las has no points of the classes [9]"),
        ("--train a.las val.las --validate val.las", "both training and validation"),
        ("--train a.las --validate val.las --out a.las", "cannot make the folder a.las"),
        ("--train a.las", "--train and --validate must be given together"),
        ("--classes ground", "expected codes from 0 to 255"),
        ("--minutes 0", "--minutes must be finite and above 0"),
    ],
)
def test_a_mistake_gets_one_line(folder, arguments, message):
    done = run_example(arguments, folder)
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    assert message in line
