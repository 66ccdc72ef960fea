"""The C example, compiled as docs/serving.md says, gives Python's labels."""

import os
import re
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.helpers import ROOT

CLASSES = (2, 5, 6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    (folder / "examples").symlink_to(ROOT / "examples")
    [command] = re.findall(r"^cc (?:.*\\\n)*.*", (ROOT / "docs/serving.md").read_text(), re.M)
    path = os.pathsep.join([str(ROOT / "build" / "bin"), os.environ["PATH"]])
    subprocess.run(
        f"{command} -Wall -Wextra -Werror",
        shell=True,
        cwd=folder,
        env=os.environ | {"TF": tf.sysconfig.get_lib(), "PATH": path},
        check=True,
    )
    return folder


@pytest.fixture(scope="module")
def model(folder):
    keras.utils.set_random_seed(0)
    segmenter = fx.models.FlexSegmenter(len(CLASSES), widths=(8, 8), k=6)
    model = fx.models.LidarLabeller(CLASSES, ("intensity", "red"), segmenter)
    model.export(str(folder / "exported"), verbose=False)
    return model


def label(folder, positions, attributes):
    positions.tofile(folder / "positions.bin")
    attributes.tofile(folder / "attributes.bin")
    command = ["./label_points", fx.library_path(), "exported", "positions.bin", "attributes.bin"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_the_labels_are_pythons(folder, model, rng):
    positions = rng.uniform(0, 1, (3000, 3)) * [30, 30, 2] + [770_500, 6_277_500, 100]
    positions[7] = np.nan
    attributes = rng.normal(0, 5, (3000, 2)).astype(np.float32)
    expected = np.take(CLASSES, np.argmax(model([positions, attributes]), 1))
    expected[7] = -1
    assert set(expected) == {-1, *CLASSES}
    done = label(folder, positions, attributes)
    assert done.returncode == 0, done.stderr
    assert_array_equal(np.array(done.stdout.split(), int), expected)


def test_attributes_of_another_size_are_refused(folder, model):
    done = label(folder, np.zeros((10, 3)), np.zeros((10, 1), np.float32))
    assert (done.returncode, done.stdout) == (1, "")
    assert "error: attributes.bin: its size does not fit" in done.stderr
