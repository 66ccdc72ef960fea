"""The examples that train, run as a user runs them."""

import json
import os
import re
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose

import tf_flexops as fx
from tests.helpers import ROOT


def start(name, *arguments, **environment):
    command = [sys.executable, ROOT / "examples" / name, *map(str, arguments)]
    environment |= os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(process):
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def last_number(output, after):
    return float(re.findall(rf"{after}.*: ([\d.]+)", output)[-1])


@pytest.mark.slow
def test_segmentation_of_a_generated_scene(tmp_path):
    output = finish(start("segment_lidar.py", "--out", tmp_path))
    assert "generated scenes" in output
    assert last_number(output, "Mean IoU") > 0.4
    assert (tmp_path / "saved_model" / "saved_model.pb").is_file()
    assert imread(tmp_path / "segmentation.png").ndim == 3


@pytest.mark.slow
def test_segmentation_of_real_tiles(data, tmp_path):
    files = ["--train", *data.glob("labelled/train_*"), "--validate", *data.glob("labelled/val_*")]
    output = finish(start("segment_lidar.py", *files, "--out", tmp_path))
    assert last_number(output, "Mean IoU") >= 0.5


@pytest.mark.slow
def test_digits():
    assert last_number(finish(start("classify_digits.py")), "held-out") >= 0.95


@pytest.mark.slow
def test_two_workers_make_the_update_of_one_on_the_joint_batch(tmp_path):
    with socket.socket() as first, socket.socket() as second:
        for free in (first, second):
            free.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (first, second)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
    runs = [
        start("train_distributed.py", "--steps", 2, "--out", tmp_path / f"{name}.keras",
              TF_CONFIG=json.dumps(config), no_proxy="127.0.0.1")
        for name, config in zip(("two", "two", "one"), (*configs, {}), strict=True)
    ]  # fmt: skip
    try:
        losses = [re.findall(r"loss ([\d.]+)", finish(run)) for run in runs]
    finally:
        for run in runs:
            run.kill()
    assert_allclose(np.float64(losses), np.float64([losses[-1]] * 3), atol=2e-5)

    keras.utils.set_random_seed(0)
    untrained = fx.models.FlexSegmenter(2, widths=(16, 32))
    untrained.build([(None, None, 3), (None, None, 1)])
    one, two = (keras.saving.load_model(tmp_path / f"{name}.keras") for name in ("one", "two"))
    for before, left, right in zip(*(m.get_weights() for m in (untrained, one, two)), strict=True):
        update = np.abs(left - before).max()
        assert 0 < update < 0.1
        assert_allclose(right, left, rtol=1e-6, atol=1e-3 * update)
