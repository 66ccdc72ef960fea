"""Damaged models, and exports that are cut short."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from tests.helpers import ROOT
from tests.segmentation.runs import files_of_at_most
from tf_flexops.models import LidarLabeller, VoxelSegmenter
from tf_flexops.segmentation import export, load, storage

STORED = ROOT / "tests/stored/labeller-0.2.keras"


def contents(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole[:-200], "is damaged: it is cut short"),
        (lambda whole: b"", "is damaged: it is empty"),
        (lambda whole: bytes(len(whole)), "or is damaged: it is no zip archive"),
        (lambda whole: whole[:60_000] + b"wrong" + whole[60_005:], "is damaged: .* checksum"),
    ],
)
def test_a_damaged_model_is_called_damaged(tmp_path, damage, message):
    (path := tmp_path / "m.keras").write_bytes(damage(STORED.read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.fixture(scope="module")
def model():
    return LidarLabeller([1, 2], [], VoxelSegmenter(2, widths=(8,)))


@pytest.mark.parametrize("size", [0, 1000, 20_000])
def test_saving_to_a_full_disk_is_one_line_and_keeps_the_older_model(tmp_path, model, size):
    path = Path(shutil.copy(STORED, tmp_path / "m.keras"))
    with files_of_at_most(size), pytest.raises(ValueError, match=r"m\.keras: File too large$"):
        storage.save(model, path)
    assert contents(tmp_path) == {Path("m.keras"): STORED.read_bytes()}


def write_files(text):
    def write(_, folder, verbose=False):
        Path(folder, "variables").mkdir(parents=True)
        for name in ("variables/variables.index", "saved_model.pb"):
            Path(folder, name).write_text(text)

    return write


@pytest.fixture
def older(tmp_path):
    write_files("old")(None, folder := tmp_path / "served")
    (folder / "notes.txt").write_text("the user's")
    return folder


def test_an_export_to_a_full_disk_is_one_line_and_the_retry_works(tmp_path, older, model):
    before = contents(tmp_path)
    # The weights fail under the first limit, and the graph under the second.
    for folder, size in [(tmp_path / "new" / "1", 1000), (older, 100_000)]:
        with files_of_at_most(size), pytest.raises(ValueError, match="cannot write") as caught:
            export(model, folder)
        assert str(caught.value) == f"cannot write {folder}: File too large"
        assert contents(tmp_path) == before
    export(model, older)
    assert "serving_default" in tf.saved_model.load(older).signatures
    assert not list(older.glob(".*"))
    assert (older / "notes.txt").read_text() == "the user's"


@pytest.mark.parametrize("moves", range(5))
def test_ctrl_c_leaves_all_of_one_export_or_all_of_the_other(older, model, monkeypatch, moves):
    seen = []

    def reached():
        seen.append(True)
        if len(seen) == moves + 1:
            signal.raise_signal(signal.SIGINT)

    def rename(source, target):
        os.rename(source, target)
        if (older / "saved_model.pb").exists():  # a reader would take it for a model
            assert (older / "variables/variables.index").read_text() == "new"
        reached()

    monkeypatch.setattr(
        LidarLabeller, "export", lambda *a, **_: (write_files("new")(*a), reached())
    )
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        export(model, older)
    assert set(contents(older).values()) == {False, b"the user's", b"new" if moves else b"old"}
    assert sorted(os.listdir(older)) == ["notes.txt", "saved_model.pb", "variables"]


# The process ends once the new model is written, or after the first move.
ENDED_EXPORT = """
import os, pathlib, signal, sys
from tf_flexops.segmentation.saved_models import replacing_saved_model

def move_and_die(source, target):
    os.rename(source, target)
    signal.raise_signal(signal.SIGKILL)

pathlib.Path.rename = move_and_die
with replacing_saved_model(pathlib.Path(sys.argv[1])) as new:
    new.mkdir()
    (new / "saved_model.pb").write_text("new")
    if sys.argv[2] == "SIGTERM":
        signal.raise_signal(signal.SIGTERM)
"""


@pytest.mark.parametrize("name", ["SIGTERM", pytest.param("SIGKILL", marks=pytest.mark.slow)])
def test_an_ended_export_leaves_nothing_in_the_way(older, model, monkeypatch, name):
    before = contents(older)
    done = subprocess.run([sys.executable, "-c", ENDED_EXPORT, older, name], cwd=ROOT)
    assert done.returncode == -signal.Signals[name]
    assert (contents(older) == before) == (name == "SIGTERM")
    monkeypatch.setattr(LidarLabeller, "export", write_files("old"))
    export(model, older)
    assert contents(older) == before
