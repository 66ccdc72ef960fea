"""The `flexops` command. Most tests call it in this process, which has TensorFlow loaded."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import keras
import laspy
import numpy as np
import pytest
import tensorflow as tf
from matplotlib.image import imread
from numpy.testing import assert_array_equal
from tensorflow.python.framework import config as tf_config

import tf_flexops as fx
from benchmarks.hardships import large_roof
from tests.helpers import ROOT
from tests.segmentation.helpers import (
    BUILDING,
    GROUND,
    TREE,
    UNKNOWN,
    call,
    changed,
    write_las,
    write_tile,
)
from tf_flexops.cli import commands
from tf_flexops.segmentation import devices, fitting, storage

COMMAND = [sys.executable, str(ROOT / "flexops_command.py")]
# TensorFlow's own settings are left out, and the command must overrule Keras's.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
ENVIRONMENT["KERAS_BACKEND"] = "torch"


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


@pytest.fixture(scope="module")
def trained(folder):
    return storage.load(folder / "model.keras")


@pytest.fixture
def here(folder, trained, monkeypatch, capsys):
    def load_once(path=None, load=storage.load):
        """Each new copy of the model would be traced again, which takes seconds."""
        return trained if str(path) == "model.keras" else load(path)

    monkeypatch.setattr(storage, "load", load_once)
    monkeypatch.chdir(folder)
    capsys.readouterr()
    return folder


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
    assert re.search(rf"2 ground +{report['iou']['2']:.3f}", capsys.readouterr().out)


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

    monkeypatch.setattr(fitting, "fit", fit)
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
    monkeypatch.setattr(fitting, "fit", lambda *_: fitting.Outcome(0, 1, False))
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
    "train empty.las --out m.keras": "no labels in empty.las",
    "train unclassified.las --out m.keras": "no labels in unclassified.las",
    "train bare.ply --out m.keras": "no attribute 'classification', so no labels",
    "train halves.ply --out m.keras": "must hold whole class codes, got 2.5",
    "train cut.las --out m.keras": "cannot read cut.las",
    "train a.las --out m.keras --attributes warmth": "no attribute 'warmth'",
    "train a.las --out m.keras --map 3=1": "expected pairs of codes",
    "train a.las --out m.keras --map 3:1,3:2": "class 3 is renamed twice",
    "train a.las --out m.keras --init text.keras": "text.keras is not a model",
    "train a.las --out m.keras --init builtin --voxel-size 1": "cannot be given with --init",
    "train a.las --out m.keras --voxel-size 0": "voxel_size must be finite and above 0",
    "train a.las --out m.keras --distorted 1.5": "distorted must be from 0 to 1",
    "train a.las --out m.keras --generated 1": "at least 0 and below 1",
    "train a.las --out m.keras --log-dir a.las/logs": "cannot write a.las/logs",
    "predict model.keras --out b.LAZ": "Missing argument 'FILE' after the model",
    "predict missing.keras a.las --out b.LAZ": "'missing.keras' does not exist",
    "predict a.las new.las --out b.LAZ": "out must be a folder",
    "predict a.las ./a.las --out results": "would both be written to results/a.las",
    "predict a.las --out results": "for a folder, give results/",
    "predict a.las new.las --out .": "would replace an input",
    "predict a.las new.las --out results --plot p.png": "plot draws one file",
    "predict a.las --out results/ --workers 2 --scheduler 127.0.0.1:1": "not both",
    "predict a.las --out results/ --workers 0": "not in the range",
    "predict a.las --out b.LAZ --units yard": "units must be metre, foot, us-foot or degree",
    "predict a.las --out b.LAZ --units degree": "which is no longitude and latitude",
    "evaluate a.las --map 1:3+4": "must give 1 one new class",
    "evaluate a.las --plot p.svg": "the extension must be .png",
    "info missing.las": "cannot read missing.las",
    "info missing.keras": "cannot read missing.keras",
    "predict model.keras old.las --out b.LAZ": "'classification' has the value 40",
    "predict model.keras a.las --out a.doc": "the extension must be one of",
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
    course = module.segmentation.course
    course.VoxelSegmenter = functools.partial(course.VoxelSegmenter, widths=(8,))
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


def test_a_process_of_its_own_gives_the_same_labels_and_can_still_draw(here):
    """The command starts without Matplotlib, and with its own settings for memory."""
    line = "predict model.keras new.las --out {0}.las --plot {0}.png"
    subprocess.run([*COMMAND, *line.format("own").split()], env=ENVIRONMENT, check=True)
    assert call(line.format("shared")) == 0
    own, shared = (laspy.read(f"{name}.las").classification for name in ("own", "shared"))
    assert np.mean(own == shared) > 0.99  # TensorFlow's own kernels may differ
    assert imread("own.png").shape == imread("shared.png").shape


def test_the_demo_shows_the_built_in_model(tmp_path, capsys):
    assert call(f"demo --out {tmp_path}") == 0
    text = capsys.readouterr().out
    assert "generated scenes" in text
    assert float(re.search(r"and accuracy ([\d.]+)", text)[1]) > 0.9
    assert imread(tmp_path / "segmentation.png").ndim == 3
    assert not list(tmp_path.glob("*.keras"))


@pytest.mark.slow
@pytest.mark.usefixtures("small_network")
def test_a_demo_with_too_little_time_to_train_says_so(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(commands, "_DEMO_TRAINING_SCENES", 1)
    monkeypatch.setitem(commands._DEMO_SCENE, "size", 30)
    assert call(f"demo --minutes 0.01 --out {tmp_path}") == 0
    assert "warning: the time allowed only 1 of the" in capsys.readouterr().err
    assert fx.segmentation.load(tmp_path / "model.keras").provenance["steps"] == 1
    assert imread(tmp_path / "segmentation.png").ndim == 3


def test_without_a_model_the_built_in_one_predicts(tmp_path, scene, capsys):
    codes = scene.attributes["classification"].copy()
    codes[:30], codes[30:50] = 9, 17
    source = write_las(tmp_path / "in.laz", changed(scene, classification=codes), "EPSG:2154")
    for _ in range(2):  # the second time, it has a confidence already
        assert call(f"predict {source} --out {source} --keep 9,17 --confidence") == 0
    text = capsys.readouterr()
    assert (text.err, text.out.count("Units: metre (from the coordinate system)")) == ("", 2)
    assert "of which 50 kept their class" in text.out
    result = laspy.read(source)
    assert_array_equal(result.classification[:50], codes[:50])
    assert np.mean(result.classification == codes) > 0.9
    assert result.confidence.dtype == np.float32
    assert 1 / 6 <= result.confidence.min() < 0.6 < np.median(result.confidence) <= 1


def test_evaluate_renames_lists_files_and_draws(here, capsys):
    assert call("evaluate model.keras new.las a.las --map 5:1,64:1 --plot errors.png") == 0
    text = capsys.readouterr().out
    assert re.search(r"^true class +IoU +precision +recall +as 2 +as 1 +as 40$", text, re.M)
    assert re.findall(r"^(\w+\.las) +(\d+) ", text, re.M) == [("new.las", "801"), ("a.las", "900")]
    red, green, _, _ = imread("errors.png").transpose(2, 0, 1)
    left, _, right = (part.sum() for part in np.array_split((red > 0.5) & (green < 0.15), 3, 1))
    assert right > 100 + left


def test_info_of_a_file_and_of_models(here, capsys):
    assert call("info a.las model.keras builtin empty.las bare.ply") == 0
    file, model, builtin, empty, bare = capsys.readouterr().out.split("\n\n")
    ground = np.sum(laspy.read("a.las").classification == GROUND)
    assert re.search(rf"Points: +900\n.*2 ground +{ground} ", file, re.S)
    assert float(re.search(r"([\d.]+) points/m²", file)[1]) == pytest.approx(900 / 144, rel=0.15)
    assert re.search(r"Units: +metre \(assumed.*\nAttributes: +intensity, ", file)
    assert re.search(r"Uses, if there: +intensity\n.*60 steps from scratch", model, re.S)
    assert re.search(r"6 building.*\n +7 and 18 for noise", builtin)
    assert re.search(r"Points: +0\n", empty)
    assert re.search(r"Classes: +none", bare)


def test_train_fine_tunes_renames_and_logs(here):
    line = (
        "train a.las --init builtin --map 40:6,64:2+5+6 --steps 3 --log-dir logs --out tuned.keras"
    )
    assert call(line) == 0
    model = fx.segmentation.load("tuned.keras")
    assert (model.classes, model.attributes) == ((2, 5, 6), ("intensity",))
    assert model.provenance["fine_tuned"]
    events = tf.compat.v1.train.summary_iterator(str(next(here.glob("logs/events.*"))))
    logged = {(e.step, v.tag): v.simple_value for e in events for v in e.summary.value}
    assert {step for step, tag in logged if tag == "loss"} == {1, 2, 3}
    assert logged[3, "validation_iou"] == pytest.approx(model.provenance["validation_iou"])


@pytest.mark.slow
def test_accuracy_on_real_tiles(data, tmp_path, capsys):
    tiles = " ".join(map(str, data.glob("labelled/train_*.laz")))
    assert call(f"train {tiles} --classes 1,2,3,4,5,6 --steps 1500 --out {tmp_path}/m.keras") == 0
    capsys.readouterr()
    assert call(f"evaluate {tmp_path}/m.keras {next(data.glob('labelled/val_*'))} --json") == 0
    assert json.loads(capsys.readouterr().out)["mean_iou"] >= 0.66
    with pytest.warns(UserWarning, match="has no 'intensity'"):
        recall = fx.segmentation.evaluate(large_roof(), tmp_path / "m.keras")["recall"]
    assert min(recall["6"], recall["2"]) > 0.9
