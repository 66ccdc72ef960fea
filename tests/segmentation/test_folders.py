"""Surveys of many files: context across their edges, second runs, and files that fail."""

import json
import os
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tf_flexops as fx
from benchmarks.hardships import large_roof
from tests.segmentation.helpers import MAP_ORIGIN, call, changed, write_las
from tests.segmentation.surveys import contents, cut, gathered, part
from tf_flexops.segmentation import FilesFailed, classify, evaluate, predict, scanfiles
from tf_flexops.segmentation.layout import Extent, Layout

pytestmark = pytest.mark.filterwarnings("ignore:.*(may do worse|PointXYZ)")


@pytest.fixture(scope="module")
def village(tmp_path_factory):
    """As a LAZ file holds it."""
    scene = fx.segmentation.generate_scene(106, size=60, density=5)
    path = tmp_path_factory.mktemp("village") / "village.laz"
    return fx.io.read(write_las(path, changed(scene, scene.positions + MAP_ORIGIN)))


@pytest.fixture(scope="module")
def merged(village):
    return classify(village)


@pytest.fixture
def tiles(village, tmp_path):
    """Four small files in tmp_path/in."""
    corner = np.all(village.positions[:, :2] < village.positions[:, :2].min(0) + 24, axis=1)
    return cut(part(village, corner), tmp_path / "in", 2)[0]


def differing(a, b):
    return np.mean(np.abs(a - b) > 0.05)


@pytest.mark.filterwarnings("ignore:.*is written without")
@pytest.mark.parametrize("suffixes", [[".laz"], [".las", ".csv", ".ply", ".npz"]])
def test_tiles_get_the_labels_of_the_merged_file(village, merged, tmp_path, suffixes):
    rows, at_edge = cut(village, tmp_path / "in", 3, suffixes)
    predict(tmp_path / "in", tmp_path / "out", confidence=True)
    agree = gathered(tmp_path / "out", rows) == merged.codes
    assert agree.mean() > 0.995
    assert agree[at_edge].mean() > 0.995

    predict(tmp_path / "in", tmp_path / "alone", confidence=True, separate=True)
    joined, alone = (gathered(tmp_path / name, rows, "confidence") for name in ("out", "alone"))
    assert differing(joined, merged.confidence) < 0.01 < differing(alone, merged.confidence)


@pytest.mark.filterwarnings("ignore:these results are skipped")
def test_a_tile_in_the_middle_of_a_roof_finds_the_ground_beyond_it(tmp_path):
    hall = large_roof(2)
    rows, _ = cut(hall, tmp_path / "in", 5)
    out, middle = tmp_path / "out", "tile12.laz"
    out.mkdir()
    for name in set(rows) - {middle}:
        (out / name).write_bytes(b"finished")
    predict(tmp_path / "in", out)
    assert np.mean(hall.attributes["classification"][rows[middle]] == 6) > 0.99
    assert np.mean(fx.io.read(out / middle).attributes["classification"] == 6) > 0.95
    assert np.mean(classify(tmp_path / "in" / middle).codes == 6) < 0.05


@pytest.mark.parametrize("system", ["EPSG:2263", "EPSG:4326", "EPSG:3857"])
def test_tiles_in_feet_and_degrees_find_their_neighbours(village, tmp_path, system):
    local = village.positions - MAP_ORIGIN
    positions, step = {
        "EPSG:2263": (local / 0.3048006 + [1e6, 2e5, 0], 1e-3),
        # Across the line at which the nearest whole meridian changes.
        "EPSG:4326": (local / [55_800, 111_400, 1] + [10.4995, 60, 0], 1e-8),
        "EPSG:3857": (local * [2, 2, 1] + [1e6, 8.4e6, 0], 1e-3),
    }[system]
    cloud = fx.io.PointCloud(positions, {"intensity": village.attributes["intensity"]})
    whole = write_las(tmp_path / "whole.las", cloud, system, scales=(step, step, 1e-3))
    rows, _ = cut(fx.io.read(whole), tmp_path / "in", 2)
    predict(tmp_path / "in", tmp_path / "out", confidence=True)
    predict(tmp_path / "in", tmp_path / "alone", confidence=True, separate=True)
    expected = classify(whole)
    joined, alone = (gathered(tmp_path / name, rows, "confidence") for name in ("out", "alone"))
    assert np.mean(gathered(tmp_path / "out", rows) == expected.codes) > 0.98
    assert differing(joined, expected.confidence) < differing(alone, expected.confidence)


def test_the_order_of_the_inputs_changes_nothing(tiles, tmp_path):
    paths = [tmp_path / "in" / name for name in tiles]
    predict(paths, tmp_path / "a", confidence=True)
    predict(paths[::-1], tmp_path / "b", confidence=True)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize(
    ("size", "shift"), [(60, [0, 0, 0.5]), (25, [5, 5, 0]), (40, [45, 0, 30])], ids=str
)
def test_scenes_that_only_share_their_coordinates_are_not_mixed(village, tmp_path, size, shift):
    other = fx.segmentation.generate_scene(3, size=size, density=5)
    (folder := tmp_path / "in").mkdir()
    fx.io.write(folder / "a.laz", village)
    write_las(folder / "b.laz", changed(other, other.positions + MAP_ORIGIN + shift))
    predict(folder, tmp_path / "out", confidence=True)
    for path in folder.iterdir():
        found = fx.io.read(tmp_path / "out" / path.name).attributes["confidence"]
        assert_array_equal(found, classify(path).confidence)


def test_a_neighbour_on_another_scale_does_not_shift_the_ranks(village, merged, tmp_path):
    rows, _ = cut(village, tmp_path / "in", 2)
    own, *others = rows
    for name in others:
        cloud = fx.io.read(tmp_path / "in" / name)
        cloud.attributes["intensity"] //= 64
        fx.io.write(tmp_path / "in" / name, cloud)
    predict(tmp_path / "in", tmp_path / "out")
    codes = fx.io.read(tmp_path / "out" / own).attributes["classification"]
    assert np.mean(codes == merged.codes[rows[own]]) > 0.99


def extent(x, y, side=100, units="metre"):
    return Extent(np.array([[x, y], [x + side, y + side]], float), (1, 1), units)


def test_which_files_are_neighbours():
    beside, near, far = extent(100, 0), extent(0, 250), extent(0, 350)
    files = [extent(0, 0), far, near, beside, extent(-100, 0, units="foot"), None, extent(5, 5)]
    layout = Layout(files, reach=200)
    assert layout.neighbors(0) == [6, 3, 2]
    assert layout.neighbors(5) == []
    assert sorted(layout.route()) == list(range(len(files)))


def test_slanted_strips_are_neighbours_though_their_boxes_overlap(village, merged, tmp_path):
    strips = (village.positions[:, :2] - village.positions[:, :2].min(0)).sum(1) // 12
    rows = {f"{strip:.0f}.laz": np.flatnonzero(strips == strip) for strip in np.unique(strips)}
    (tmp_path / "in").mkdir()
    for name, chosen in rows.items():
        fx.io.write(tmp_path / "in" / name, part(village, chosen))
    predict(tmp_path / "in", tmp_path / "out", confidence=True)
    assert np.mean(gathered(tmp_path / "out", rows) == merged.codes) > 0.995
    assert differing(gathered(tmp_path / "out", rows, "confidence"), merged.confidence) < 0.01


def test_the_frames_of_a_sequence_are_labelled_alone(tiles, tmp_path):
    frame = fx.io.read(path := tmp_path / "in" / "tile00.laz")
    for index in range(3):
        fx.io.write(tmp_path / "in" / f"frame{index}.laz", frame)
    predict(tmp_path / "in", tmp_path / "out", confidence=True)
    found = fx.io.read(tmp_path / "out" / path.name).attributes["confidence"]
    assert_array_equal(found, classify(path).confidence)


def test_a_header_without_bounds_hides_no_neighbour(tiles, tmp_path):
    predict(tmp_path / "in", tmp_path / "a", confidence=True)
    for path in (tmp_path / "in").iterdir():
        data = path.read_bytes()
        path.write_bytes(data[:179] + bytes(48) + data[227:])
    predict(tmp_path / "in", tmp_path / "b", confidence=True)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_header_with_wrong_bounds_is_named(tiles, tmp_path):
    data = (path := tmp_path / "in" / "tile00.laz").read_bytes()
    path.write_bytes(data[:179] + np.array([9.0, 1, 9, 1, 9, 1]).tobytes() + data[227:])
    with pytest.warns(UserWarning, match="tile00.laz lie outside the bounds in its header"):
        predict(tmp_path / "in", tmp_path / "out")


def test_a_second_run_does_only_what_is_missing(tiles, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line, out = "predict in --out new/out --confidence", tmp_path / "new" / "out"
    assert call(line) == 0
    first = contents(out)
    assert set(first) == set(tiles)
    (out / "tile01.laz").unlink()
    (out / "tile02.laz").write_bytes(b"edited by hand")
    (out / ".flexops-0123456789abcdef.tmp").write_bytes(b"left by a killed run")
    capsys.readouterr()
    assert call(line) == 0
    text = capsys.readouterr().out
    assert "Wrote 1 of 4 files" in text
    assert "Skipped 3" in text
    assert contents(out) == first | {"tile02.laz": b"edited by hand"}
    assert call(f"{line} --overwrite") == 0
    assert contents(out) == first


def test_a_result_that_is_not_its_inputs_is_named_and_an_empty_one_redone(tiles, tmp_path):
    predict(tmp_path / "in", out := tmp_path / "out")
    first = contents(out)
    os.utime(out / "tile00.laz", (1, 1))
    shutil.copy(out / "tile03.laz", out / "tile01.laz")
    (out / "tile02.laz").write_bytes(b"")
    with pytest.warns(UserWarning, match=r"redo them: [^,]*tile00\.laz, [^,]*tile01\.laz$"):
        assert predict(tmp_path / "in", out)["written"] == [out / "tile02.laz"]
    assert contents(out) == first | {"tile01.laz": first["tile03.laz"]}


def test_evaluate_passes_over_a_lake_and_scores_no_file_twice(tiles, tmp_path):
    lake = fx.io.read(path := tmp_path / "in" / "tile00.laz")
    lake.attributes["classification"][:] = 9
    fx.io.write(path, lake)
    with pytest.warns(UserWarning, match=r"tile00\.laz has no labels of the classes"):
        report = evaluate([tmp_path / "in", tmp_path / "in" / "tile01.laz"])
    assert report["scored_points"] == sum(map(len, tiles.values())) - len(lake)
    lake.attributes["classification"][::3] = 2
    with pytest.warns(UserWarning, match="most points are not scored"):
        evaluate(lake)


def test_wrong_columns_are_refused_before_any_work(tiles, tmp_path):
    with pytest.raises(ValueError, match=r"^columns must be x, y, z"):
        predict(tmp_path / "in", tmp_path / "out", columns=["x", "y"])
    np.ones((3, 4), "<f4").tofile(tmp_path / "in" / "a.bin")
    np.savetxt(tmp_path / "in" / "b.xyz", np.eye(3))
    with pytest.raises(ValueError, match=r"would describe both .*b\.xyz and .*a\.bin"):
        predict(tmp_path / "in", tmp_path / "out", columns=["x", "y", "z"])
    assert not (tmp_path / "out").exists()


def test_a_bad_file_is_reported_and_the_rest_are_finished(tiles, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = (bad := tmp_path / "in" / "tile01.laz").read_bytes()
    bad.write_bytes(whole[:-200])
    (tmp_path / "in" / "empty.las").touch()
    assert call("predict in --out out") == 1
    text = capsys.readouterr()
    assert set(contents(tmp_path / "out")) == set(tiles) - {"tile01.laz"}
    assert "Wrote 3 of 5 files" in text.out
    *_, empty, cut_short, summary = text.err.splitlines()
    assert empty == "error: cannot read in/empty.las: the file is empty"
    assert cut_short.startswith("error: cannot read in/tile01.laz: ")
    assert summary == "error: 2 of 5 files failed"
    assert re.search("is labelled without a neighbour, .*: cannot read in/tile01.laz", text.err)

    assert call("evaluate in --json") == 1
    scored = [file["file"] for file in json.loads(capsys.readouterr().out)["files"]]
    assert scored == ["in/tile00.laz", "in/tile02.laz", "in/tile03.laz"]

    bad.write_bytes(whole)
    with pytest.raises(FilesFailed, match=r"1 of 5 files failed: .*empty\.las") as caught:
        predict("in", "out")
    assert list(caught.value.failures) == ["in/empty.las"]
    assert [path.name for path in caught.value.result["written"]] == ["tile01.laz"]


def test_evaluate_scores_the_labels_that_predict_writes(village, tmp_path):
    rows, _ = cut(village, tmp_path / "in", 2)
    predict(tmp_path / "in", tmp_path / "out")
    report = evaluate(tmp_path / "in", plot=tmp_path / "errors.png")
    truth = village.attributes["classification"]
    assert report["scored_points"] == len(truth)
    assert report["accuracy"] == np.mean(gathered(tmp_path / "out", rows) == truth)
    assert [os.path.basename(file["file"]) for file in report["files"]] == list(rows)
    assert (tmp_path / "errors.png").stat().st_size


def test_only_a_folders_own_clouds_are_taken(tiles, tmp_path):
    folder = tmp_path / "in"
    (folder / "README.txt").write_text("These tiles were flown in May.\nAsk the office for more.\n")
    (folder / "tile00.lax").write_bytes(b"an index")
    (folder / "tile00.ptx").write_text("a format that is not read")
    (folder / "._tile00.laz").write_bytes(b"from a Mac")
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"can be read: README\.txt, tile00\.ptx$"):
            summary = predict(folder, folder / "classified")
    assert [path.name for path in summary["skipped"]] == list(tiles)
    with pytest.raises(ValueError, match="holds no point clouds"):
        predict(tmp_path, tmp_path / "out")


def test_two_inputs_with_one_name_are_refused_before_any_work(tiles, tmp_path):
    shutil.copytree(tmp_path / "in", tmp_path / "more")
    with pytest.raises(ValueError, match=r"in/tile00\.laz and .*more/tile00\.laz would both"):
        predict([tmp_path / "in", tmp_path / "more"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_warning_that_holds_for_every_tile_is_given_once(village, tmp_path):
    cut(fx.io.PointCloud(village.positions[::4]), tmp_path / "in", 2, [".xyz"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        predict(tmp_path / "in", tmp_path / "out")
    first, count = (str(w.message) for w in caught if "has no 'intensity'" in str(w.message))
    assert count == f"4 files had this warning: {first}"


def test_the_files_kept_for_later_tiles_are_bounded(tiles, tmp_path, monkeypatch):
    predict(tmp_path / "in", tmp_path / "a", confidence=True)
    monkeypatch.setattr(scanfiles, "_MOST_SPOOLS", 1)
    held, spool = [], scanfiles.FileLabeller._spool
    monkeypatch.setattr(
        scanfiles.FileLabeller,
        "_spool",
        lambda self, *rest: held.append(len(self._spools)) or spool(self, *rest),
    )
    predict(tmp_path / "in", tmp_path / "b", confidence=True)
    assert max(held) == 1
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_text_and_kitti_files_are_classified(village, merged, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    intensity = village.attributes["intensity"]
    np.savetxt("bare.txt", np.column_stack([intensity, village.positions]), "%.3f")
    assert call("predict bare.txt --columns intensity,x,y,z --out a.csv") == 0
    result = fx.io.read("a.csv")
    assert_array_equal(result.attributes["intensity"], intensity)
    assert np.mean(result.attributes["classification"] == merged.codes) > 0.9

    fractions = (intensity / 65536).astype("f4")
    np.column_stack([village.positions - MAP_ORIGIN, fractions]).astype("<f4").tofile("0.bin")
    assert predict("0.bin", "results/")["written"] == [Path("results/0.ply")]
    with pytest.warns(UserWarning, match="has the intensities as 'raw_intensity'"):
        predict("0.bin", "a.laz")
    assert_array_equal(fx.io.read("a.laz").attributes["raw_intensity"], fractions)


def test_cloudcompares_names_match_ours(village, merged, tmp_path):
    names = {
        "intensity": "scalar_Intensity",
        "return_number": "scalar_ReturnNumber",
        "number_of_returns": "scalar_Number_Of_Returns",
        "classification": "scalar_Classification",
    }
    fields = {theirs: village.attributes[ours].astype("f4") for ours, theirs in names.items()}
    fx.io.write(path := tmp_path / "a.ply", fx.io.PointCloud(village.positions, fields))
    assert_array_equal(classify(path).confidence, merged.confidence)
    assert evaluate(path)["confusion"] == evaluate(village)["confusion"]
