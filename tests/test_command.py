"""The `flexops` command. Most tests call it in this process, which has TensorFlow loaded."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import warnings
from functools import partial

import keras
import laspy
import numpy as np
import pytest
import tensorflow as tf
from matplotlib.image import imread
from numpy.testing import assert_array_equal
from tensorflow.python.framework import config as tf_config

import flexops_command
import tf_flexops as fx
from tests.helpers import ROOT
from tf_flexops.cli import dataset, devices, training

MAP_ORIGIN = np.array([770_500.0, 6_277_500.0, 100.0])
GROUND, TREE, BUILDING, UNKNOWN = 2, 5, 40, 64
COMMAND = [sys.executable, str(ROOT / "flexops_command.py")]
# TensorFlow's own settings are left out, and the command must overrule Keras's.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
ENVIRONMENT["KERAS_BACKEND"] = "torch"


def write_tile(path, count, seed=0, side=12):
    """Ground, roofs and crowns, in random order. A tenth of the points have another class."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, side, (2, count))
    roof = (np.abs(x % 12 - 3) < 2) & (np.abs(y % 12 - 6) < 4)
    crown = np.hypot(x % 12 - 9, y % 12 - 6) < 2.5
    z = np.select([roof, crown], [4, rng.uniform(5, 9, count)]) + rng.normal(0, 0.02, count)
    codes = np.select([roof, crown], [BUILDING, TREE], GROUND)

    header = laspy.LasHeader(version="1.4", point_format=7)
    header.offsets, header.scales = MAP_ORIGIN, [0.001] * 3
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["Lambert-93"]'))
    las = laspy.LasData(header)
    las.xyz = np.column_stack([x, y, z]) + MAP_ORIGIN
    las.classification = np.where(rng.random(count) < 0.1, UNKNOWN, codes)
    las.intensity, las.gps_time = rng.integers(0, 4000, count), rng.random(count)
    las.write(path)


def call(line):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.setattr(sys, "argv", ["flexops", *(w.replace("~", " ") for w in line.split())])
        patch.setattr(os, "environ", dict(os.environ))
        warnings.simplefilter("always", UserWarning)
        try:
            return flexops_command.run()
        finally:
            tf_config.disable_op_determinism()  # or later tests would run under it


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for seed, (name, count) in enumerate({"a.las": 900, "b.LAZ": 700, "new.las": 801}.items()):
            write_tile(name, count, seed)
        write_tile("empty.las", 0)
        cloud = fx.io.read("new.las")
        fx.io.write("bare.ply", fx.io.PointCloud(cloud.positions))
        intensity = {"intensity": cloud.attributes["intensity"]}
        fx.io.write("unclassified.las", fx.io.PointCloud(cloud.positions, intensity))
        halves = {"classification": cloud.attributes["classification"] / 2}
        fx.io.write("halves.ply", fx.io.PointCloud(cloud.positions, halves))
        laspy.convert(laspy.read("unclassified.las"), point_format_id=1).write("old.las")
        (folder / "cut.las").write_bytes((folder / "a.las").read_bytes()[:-300])
        (folder / "text.keras").write_text("not a model")
        keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save("other.keras")
        assert call("train a.las b.LAZ --classes 2,5,40 --steps 60 --out model.keras") == 0
    return folder


@pytest.fixture
def here(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    capsys.readouterr()
    return folder


@pytest.fixture
def small_network(monkeypatch):
    """Most of a short run goes into tracing, which takes longer with each scale."""
    monkeypatch.setattr(dataset, "FlexSegmenter", partial(dataset.FlexSegmenter, widths=(8, 8)))


def test_help_and_version_do_not_load_tensorflow():
    for arguments, expected in [("train --help", "--minutes"), ("--version", fx.__version__)]:
        command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments.split()]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert expected in done.stdout
        assert "click" in done.stderr
        assert "tensorflow" not in done.stderr


def test_the_model_holds_its_classes_attributes_and_scaling(here):
    model = keras.saving.load_model("model.keras")
    assert (model.classes, model.attributes) == ((GROUND, TREE, BUILDING), ("intensity",))
    assert model.mean.numpy()[-1] == pytest.approx(2000, rel=0.1)
    assert model.deviation.numpy()[-1] == pytest.approx(4000 / 12**0.5, rel=0.1)


def test_predict_changes_only_the_classes_and_evaluate_agrees(here, capsys):
    assert call("predict model.keras new.las --out my~result.laz --plot plot.png") == 0
    before, after = laspy.read("new.las"), laspy.read("my result.laz")
    for name in set(before.point_format.dimension_names) - {"classification"}:
        assert_array_equal(after[name], before[name], err_msg=name)
    assert_array_equal(after.header.offsets, before.header.offsets)
    assert_array_equal(after.header.scales, before.header.scales)
    assert after.header.vlrs[0].string == 'PROJCS["Lambert-93"]'
    assert set(after.classification) == {GROUND, TREE, BUILDING}
    assert len(np.unique(imread("plot.png").reshape(-1, 4), axis=0)) > 100

    capsys.readouterr()
    assert call("evaluate model.keras new.las --json") == 0
    report, known = json.loads(capsys.readouterr().out), before.classification != UNKNOWN
    assert report["accuracy"] == np.mean((after.classification == before.classification)[known])
    assert report["left_out_points"] == np.sum(~known)
    assert list(report["iou"]) == ["2", "5", "40"]
    assert report["mean_iou"] > 0.9
    assert call("evaluate model.keras new.las") == 0
    assert f"2 ground         {report['iou']['2']:7.3f}" in capsys.readouterr().out


def test_tiles_agree_with_one_pass(here):
    write_tile("wide.las", 60_000, side=100)
    assert call("predict model.keras wide.las --out whole.las") == 0
    assert call("predict model.keras wide.las --out tiled.las --tile-points 9000") == 0
    whole, tiled = (laspy.read(name).classification for name in ("whole.las", "tiled.las"))
    assert np.mean(whole == tiled) >= 0.98
    assert np.mean(whole == laspy.read("wide.las").classification) > 0.85


def test_other_formats_capitals_and_points_without_a_position(here):
    cloud = fx.io.read("new.las")
    cloud.positions[3] = np.nan
    attributes = {name.title(): cloud.attributes[name] for name in ("classification", "intensity")}
    fx.io.write("holes.pcd", fx.io.PointCloud(cloud.positions, attributes))
    assert call("predict model.keras holes.pcd --out holes.ply") == 0
    result = fx.io.read("holes.ply")
    assert_array_equal(result.positions, cloud.positions)
    assert set(result.attributes) == {"Intensity", "classification"}
    assert result.attributes["classification"][3] == 0
    assert np.mean(result.attributes["classification"] == attributes["Classification"]) > 0.85


def test_an_empty_file(here):
    assert call("predict model.keras empty.las --out none.las --plot none.png") == 0
    assert len(laspy.read("none.las")) == 0


def test_export(here, capsys):
    assert call("export model.keras exported") == 0
    assert "attributes: intensity" in capsys.readouterr().out
    assert call("predict model.keras new.las --out expected.las") == 0
    las, exported = laspy.read("expected.las"), tf.saved_model.load("exported")
    outputs = exported.signatures["serving_default"](
        positions=tf.constant(las.xyz), attributes=tf.constant(np.float32(las.intensity)[:, None])
    )
    assert_array_equal(outputs["labels"], las.classification)
    assert outputs["logits"].shape == (801, 3)


def test_info(here, capsys):
    assert call("info") == 0
    text = capsys.readouterr().out
    assert all(word in text for word in (tf.__version__, "CPU:0", fx.simd_level(), "CUDA"))


@pytest.mark.usefixtures("small_network")
def test_a_seed_and_steps_fix_the_model_and_validate_takes_several_files(here, capsys):
    for name in ("first", "second"):
        line = f"train b.LAZ --validate a.las new.las --steps 2 --seed 3 --out {name}.keras"
        assert call(f"{line} --classes 2,5,7 --attributes ,") == 0
    text = capsys.readouterr()
    assert text.err == "warning: no training point has the class 7\n" * 2
    labelled = np.isin(laspy.read("b.LAZ").classification, [2, 5]).sum()
    assert f"of {labelled} points from positions." in text.out
    first, second = (keras.saving.load_model(f"{n}.keras") for n in ("first", "second"))
    for left, right in zip(first.get_weights(), second.get_weights(), strict=True):
        assert_array_equal(left, right)


@pytest.mark.parametrize(("limit", "expected"), [("--steps 2", True), ("--minutes 1", False)])
@pytest.mark.usefixtures("small_network")
def test_steps_turn_on_op_determinism(here, monkeypatch, limit, expected):
    seen = []

    def fit(*_):
        seen.append(tf_config.is_op_determinism_enabled())
        raise ValueError("far enough")

    monkeypatch.setattr(training, "fit", fit)
    call(f"train b.LAZ {limit} --out never.keras")
    assert seen == [expected]


@pytest.mark.parametrize(
    "line",
    [
        "train b.LAZ --steps 1 --out device.keras",
        "predict model.keras empty.las --out device.laz",
        "info",
    ],
)
@pytest.mark.usefixtures("small_network")
def test_the_device_is_named_and_an_idle_gpu_is_a_warning(here, capsys, monkeypatch, line):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: [])
    monkeypatch.setattr(training, "fit", lambda *_: training.Outcome(0, False))
    assert call(line) == 0
    text = capsys.readouterr()
    assert re.search(rf"^Device( in use)?: +CPU \({fx.simd_level()}\)$", text.out, re.M)
    [warning] = text.err.splitlines()
    assert warning.startswith("warning: this machine has an NVIDIA driver, but TensorFlow sees no")


MISTAKES = {
    "train missing.las --out m.keras": "'missing.las' does not exist",
    "train a.las": "Missing option '--out'",
    "train a.las --out m.h5": "the extension must be .keras",
    "train a.las --out nowhere/m.keras": "there is no folder",
    "train a.las --out m.keras --minutes nan": "expected a finite number above 0",
    "train a.las --out m.keras --classes roofs": "expected whole numbers",
    "train a.las --out m.keras --classes 2,9": "at least two classes among [2, 9]",
    "train a.las --out m.keras --validate ./a.las": "both training and validation",
    "train a.las --out m.keras --attributes Classification": "holds the labels",
    "train a.las empty.las --out m.keras": "empty.las has no labels",
    "train unclassified.las --out m.keras": "no labels in unclassified.las",
    "train bare.ply --out m.keras": "no attribute 'classification', so no labels",
    "train halves.ply --out m.keras": "must hold whole class codes, got 2.5",
    "train cut.las --out m.keras": "cannot read cut.las",
    "predict model.keras bare.ply --out b.LAZ": "no attribute 'intensity', which the model needs",
    "predict model.keras old.las --out b.LAZ": "'classification' has the value 40",
    "predict model.keras a.las --out a.txt": "the extension must be one of",
    "predict model.keras a.las --out b.LAZ --plot p.svg": "the extension must be .png",
    "predict text.keras a.las --out b.LAZ": "text.keras is not a model that `flexops train` wrote",
    "evaluate other.keras a.las": "it is a Sequential",
    "evaluate model.keras unclassified.las --json": "has no labels of the classes [2, 5, 40]",
    "export model.keras .": "holds files other than a SavedModel",
    "export model.keras a.las": "is a file",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_one_line_and_changes_no_file(here, capsys, line):
    files = {path: path.stat().st_mtime_ns for path in here.iterdir()}
    assert call(line) in (1, 2)
    text = capsys.readouterr()
    assert text.out == ""
    [message] = text.err.splitlines()
    assert message.startswith("error: ")
    assert MISTAKES[line] in message
    assert {path: path.stat().st_mtime_ns for path in here.iterdir()} == files


# The command is still the first to import TensorFlow.
WITH_A_SMALL_NETWORK = f"""
import functools, sys
sys.path.insert(0, {str(ROOT)!r})
import flexops_command
def commands(load=flexops_command._commands):
    module = load()
    module.dataset.FlexSegmenter = functools.partial(module.dataset.FlexSegmenter, widths=(8,))
    return module
flexops_command._commands = commands
sys.exit(flexops_command.run())
"""


def test_ctrl_c_keeps_the_best_model_and_tensorflow_is_silent(here):
    command = [
        sys.executable,
        "-c",
        WITH_A_SMALL_NETWORK,
        "train",
        "a.las",
        "--out",
        "stopped.keras",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=ENVIRONMENT, **pipes) as process:
        next(line for line in process.stdout if "validation IoU" in line)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=120)
    if tf.__version__.startswith("2.21."):
        # It writes these while it loads, before it reads its log level.
        err = re.sub(r"(WARNING: All log messages before|I0000 .* cudart_stub).*\n", "", err)
    assert (process.returncode, err) == (130, "")
    assert "Wrote the best model so far" in out
    assert keras.saving.load_model("stopped.keras").classes == (GROUND, TREE, BUILDING, UNKNOWN)


@pytest.mark.usefixtures("small_network")
def test_demo(tmp_path, capsys):
    assert call(f"demo --minutes 0.01 --out {tmp_path}") == 0
    assert "generated scenes" in capsys.readouterr().out
    assert imread(tmp_path / "segmentation.png").ndim == 3


@pytest.mark.slow
def test_accuracy_on_real_tiles(data, tmp_path, capsys):
    tiles = " ".join(map(str, data.glob("labelled/train_*.laz")))
    assert call(f"train {tiles} --classes 1,2,3,4,5,6 --steps 1500 --out {tmp_path}/m.keras") == 0
    capsys.readouterr()
    assert call(f"evaluate {tmp_path}/m.keras {next(data.glob('labelled/val_*'))} --json") == 0
    assert json.loads(capsys.readouterr().out)["mean_iou"] >= 0.66
