"""Training on folders, past bad files, and in memory that does not grow with them."""

import gc
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tf_flexops as fx
from tests.segmentation.helpers import write_tile
from tests.segmentation.runs import files_of_at_most
from tf_flexops.segmentation import Crops, Labelled, dataset, fitting, train
from tf_flexops.segmentation.shelf import Shelf

pytestmark = pytest.mark.usefixtures("small_network")
OPTIONS = {"generated": 0, "verbose": False}


@pytest.fixture(autouse=True)
def tiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fitting, "fit", lambda *_: fitting.Outcome(0, 0, False))
    for seed, name in enumerate(["tiles/a.las", "tiles/b.laz", "checks/c.las"]):
        Path(name).parent.mkdir(exist_ok=True)
        write_tile(name, 300, seed)


def test_a_folder_stands_for_its_files_and_passes_on_its_settings():
    model = train(Labelled("tiles", {64: 2}), None, validate="checks", **OPTIONS)
    assert (model.classes, model.provenance["points"]) == ((2, 5, 40), 600)
    with pytest.raises(ValueError, match=r"b\.laz is given for both training and validation"):
        train("tiles", None, validate="tiles/b.laz")


def test_bad_files_are_reported_and_the_others_are_learned():
    Path("tiles/cut.las").write_bytes(Path("tiles/a.las").read_bytes()[:-300])
    Path("checks/text.laz").write_text("no cloud")
    positions = fx.io.read("tiles/a.las").positions
    fx.io.write("tiles/bare.ply", fx.io.PointCloud(positions))
    fx.io.write("tiles/unclassified.las", fx.io.PointCloud(positions))
    summary = "4 of 7 inputs could not be used, and the model of the others is in m.keras: "
    with (
        pytest.warns(UserWarning, match="training goes on without it") as warned,
        pytest.raises(ValueError, match=summary) as raised,
    ):
        train("tiles", "m.keras", validate="checks", **OPTIONS)
    causes = [
        "bare.ply has no attr",
        "read tiles/cut.las",
        "unclassified.las has no lab",
        "text.laz",
    ]
    for cause, warning in zip(causes, warned, strict=True):
        assert cause in str(warning.message)
        assert cause in str(raised.value)
    model = fx.segmentation.load("m.keras")
    assert (model.provenance["inputs"], model.attributes) == (2, ("intensity",))
    with pytest.raises(ValueError, match=r"cannot read tiles/cut\.las"):
        Crops("tiles")


def test_nothing_is_trained_if_no_input_or_no_validation_is_left():
    Path("bad").mkdir()
    for number in range(7):
        Path(f"bad/{number}.las").write_text("no cloud")
    for inputs, validate in [("bad", ()), ("tiles", "bad")]:
        with pytest.raises(ValueError, match=r"^cannot read bad/0\.las.*4\.las.*; and 2 more$"):
            train(inputs, "m.keras", validate=validate, **OPTIONS)
    assert sorted(os.listdir()) == ["bad", "checks", "tiles"]


def test_columns_name_those_of_a_table():
    cloud = fx.io.read("tiles/a.las")
    np.savetxt("a.txt", np.column_stack([cloud.attributes["classification"], cloud.positions]))
    model = train("a.txt", None, columns=["classification", "x", "y", "z"], **OPTIONS)
    assert (model.classes, model.provenance["points"]) == ((2, 5, 40, 64), 300)


def test_a_full_disk_is_not_blamed_on_the_inputs():
    with files_of_at_most(15_000), pytest.raises(ValueError, match="keep points") as raised:
        train("tiles", None, **OPTIONS)
    assert str(raised.value).endswith("File too large; TMPDIR chooses another folder")


def test_memory_does_not_grow_with_the_files(monkeypatch):
    monkeypatch.setattr(dataset, "_SAMPLED_POINTS", 1)
    write_tile("big.las", 20_000, side=40)
    write_tile("check.las", 20_000, side=40)

    def peak(count):
        gc.collect()
        tracemalloc.start()
        train(["big.las"] * count, None, validate=["check.las"] * count, **OPTIONS)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    # The points of one file take 640 kB.
    assert peak(12) < peak(2) + 640_000


def test_a_shelf_gives_back_what_it_took_and_leaves_no_file(tmp_path, monkeypatch, rng):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    shelf, table = Shelf(), rng.random((5, 4))
    entries = [[table.T, table[::2, 1:] > 0.5], [np.zeros((5, 0), "f")], [np.arange(3, dtype="i")]]
    assert list(map(shelf.put, entries)) == [0, 1, 2]
    for index in (2, 0, 1):
        for found, given in zip(shelf.get(index), entries[index], strict=True):
            assert_array_equal(found, given, strict=True)
    assert sorted(os.listdir()) == ["checks", "tiles"]
