"""What holds for every format: the cloud, conversions, errors and safe writing."""

import dataclasses
import itertools
import os
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import ROOT
from tf_flexops import io
from tf_flexops.io import _values

SUFFIXES = (".las", ".laz", ".ply", ".pcd")
OTHER_SUFFIXES = (".txt", ".xyz", ".csv", ".pts", ".csv.gz", ".pts.gz", ".npy", ".npz")
formats = pytest.mark.parametrize("suffix", SUFFIXES)
every_format = pytest.mark.parametrize("suffix", SUFFIXES + OTHER_SUFFIXES)
pytestmark = pytest.mark.filterwarnings("ignore:.*PointXYZ")


@pytest.fixture
def cloud(rng, monkeypatch):
    """Centimetres in map coordinates, over several blocks."""
    monkeypatch.setattr(_values, "BLOCK", 40)
    n = 100
    positions = rng.integers(0, 5000, (n, 3)) / 100 + [770_500, 6_277_500, 20]
    attributes = {
        "intensity": rng.integers(0, 2**16, n).astype(np.uint16),
        "classification": rng.integers(0, 256, n),
        "red": rng.integers(0, 2**16, n).astype(np.uint16),
        "gps_time": rng.uniform(3e8, 4e8, n),
        "height": np.r_[np.nan, rng.normal(size=n - 1)].astype(np.float32),
        "tilt": rng.integers(-128, 128, n).astype(np.int8),
        "swapped": rng.integers(-999, 999, n).astype(">i2"),
        "half": rng.normal(size=n).astype(np.float16),
        "withheld": rng.random(n) < 0.5,
        "serial": rng.integers(2**40, 2**50, n),
    }
    return io.PointCloud(positions, attributes)


def assert_holds(result, cloud):
    assert result.positions.dtype == np.float64
    assert_allclose(result.positions, cloud.positions, rtol=0, atol=4e-9)
    for name, values in cloud.attributes.items():
        assert_array_equal(result.attributes[name], values, name)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(SUFFIXES, repeat=2)))
def test_every_value_survives_a_conversion(cloud, tmp_path, first, second):
    io.write(tmp_path / f"a{first}", cloud)
    io.write(tmp_path / f"b{second}", io.read(tmp_path / f"a{first}"))
    assert_holds(io.read(tmp_path / f"b{second}"), cloud)


@pytest.mark.parametrize("suffix", OTHER_SUFFIXES)
def test_every_value_goes_from_las_to_another_format_and_back(cloud, tmp_path, suffix):
    result = cloud
    for name in ("a.las", f"b{suffix}", "c.las"):
        io.write(tmp_path / name, result)
        result = io.read(tmp_path / name)
    assert_holds(result, cloud)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".npy", ".npz"])
def test_formats_that_name_their_fields_ignore_columns(cloud, tmp_path, suffix):
    io.write(tmp_path / f"a{suffix}", cloud)
    assert_holds(io.read(tmp_path / f"a{suffix}", columns=["z", "y", "x", "other"]), cloud)


@pytest.mark.parametrize(
    ("columns", "error"),
    [("xyz", TypeError), ([0, 1, 2], TypeError), ([], ValueError), ([*"xyz", ""], ValueError)],
)
def test_malformed_columns(tmp_path, columns, error):
    with pytest.raises(error, match="columns must be"):
        io.read(tmp_path / "a.txt", columns=columns)


@every_format
def test_upper_case_and_spaces_in_a_path(cloud, tmp_path, suffix):
    path = str(tmp_path / f"my scan é.v2{suffix.upper()}")
    io.write(path, cloud)
    result = io.read(path)
    assert_holds(result, cloud)
    assert all(a.flags.writeable and a.dtype.isnative for a in result.attributes.values())


@every_format
@pytest.mark.parametrize("n", [0, 1])
def test_tiny_clouds(tmp_path, suffix, n):
    cloud = io.PointCloud(np.ones((n, 3)), {"classification": np.full(n, 6)})
    for _ in range(2):
        io.write(tmp_path / f"a{suffix}", cloud)
        cloud = io.read(tmp_path / f"a{suffix}")
        assert_array_equal(cloud.positions, np.ones((n, 3)), strict=True)
        assert cloud.attributes["classification"].tolist() == [6] * n


@pytest.mark.parametrize(
    ("suffix", "width", "whole"),
    [
        (".las", 3, True),
        (".las", 8, False),
        (".ply", 3, False),
        (".pcd", 8, True),
        (".csv", 2, False),
        (".npy", 2, True),
        (".npz", 2, True),
    ],
)
def test_arrays_are_kept_or_split_into_columns(rng, tmp_path, suffix, width, whole):
    values = rng.normal(size=(5, width))
    io.write(tmp_path / f"a{suffix}", io.PointCloud(np.zeros((5, 3)), {"v": values}))
    result = io.read(tmp_path / f"a{suffix}").attributes
    stored = result["v"] if whole else np.stack([result[f"v_{i}"] for i in range(width)], 1)
    assert_array_equal(stored, values)


@formats
def test_a_file_cut_anywhere_is_refused(cloud, tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    io.write(path, cloud)
    whole = path.read_bytes()
    for size in [*range(0, 400, 7), *range(400, len(whole) - 20, 97), len(whole) - 20]:
        path.write_bytes(whole[:size])
        with pytest.raises(
            ValueError, match=rf"cannot read .*cut{suffix}: .*(truncated|empty|DATA)"
        ):
            io.read(path)


@pytest.mark.parametrize(("real", "named"), list(itertools.permutations(SUFFIXES[1:], 2)))
def test_a_file_of_another_format_is_refused(cloud, tmp_path, real, named):
    io.write(tmp_path / f"a{real}", cloud)
    with pytest.raises(ValueError, match=r"another format|starts with"):
        io.read((tmp_path / f"a{real}").rename(tmp_path / f"a{named}"))


def test_paths_that_cannot_be_read(tmp_path):
    with pytest.raises(ValueError, match=r"gone\.las: No such file"):
        io.read(tmp_path / "gone.las")
    (tmp_path / "a.obj").write_text("1 2 3")
    with pytest.raises(ValueError, match=r"a\.obj: .*\.las, \.laz, \.ply, \.pcd, .*got '\.obj'"):
        io.read(tmp_path / "a.obj")


@pytest.mark.parametrize("call", [io.write, io.check_writable])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.obj", "extension"),
        ("a.las.gz", "got '.las.gz'"),
        ("a.e57", "only read"),
        ("gone/a.las", "no folder"),
        ("folder.las", "not a regular file"),
    ],
)
def test_paths_that_cannot_be_written(cloud, tmp_path, call, name, cause):
    (tmp_path / "folder.las").mkdir()
    with pytest.raises(ValueError, match=f"cannot write .*{name}: .*{cause}"):
        call(tmp_path / name, cloud)


@pytest.mark.parametrize("call", [io.write, io.check_writable])
@pytest.mark.parametrize(
    ("suffix", "attributes", "cause"),
    [
        (".las", {"classification": [256]}, "'classification' has the value 256.* 0 to 255"),
        (".las", {"classification": [-1]}, "value -1"),
        (".las", {"classification": [np.nan]}, "value nan"),
        (".las", {"intensity": [0.5]}, "value 0.5.* whole numbers from 0 to 65535"),
        (".las", {"return_number": [16]}, "value 16.* 0 to 15"),
        (".las", {"gps_time": [2**53 + 1]}, "value 9007199254740993.* float64"),
        (".las", {"red": [[1, 2]]}, r"shape \(1, 2\)"),
        (".las", {"n" * 33: [1]}, "longer than"),
        (".las", {"X": [1]}, "two fields have the name 'X'"),
        (".ply", {"id": [2**53 + 1]}, "value 9007199254740993.* 64-bit"),
        (".ply", {"a b": [1], "a_b": [2]}, "two fields have the name 'a_b'"),
        (".pcd", {"x": [1]}, "two fields have the name 'x'"),
        (".pcd", {"_": [1]}, "padding"),
        (".csv", {"x": [1]}, "two fields have the name 'x'"),
        (".csv", {"a\nb": [1]}, "control character"),
        (".csv", {"a ": [1]}, "space at an end"),
        (".csv", {"a;=1+1": [1]}, "spreadsheet could run"),
        (".csv", {"a": [[0] * 1998]}, "2,001 columns, and the limit is 2,000"),
        (".csv", {"a" * 100_000: [1]}, "limit of 100,000"),
        (".npy", {"x": [1]}, "two fields have the name 'x'"),
        (".npz", {"positions": [1]}, "two fields have the name 'positions'"),
        (".npz", {"../a": [1]}, "cannot name a file"),
    ],
)
def test_values_that_a_format_cannot_hold(tmp_path, call, suffix, attributes, cause):
    with pytest.raises(ValueError, match=f"cannot write .*a{suffix}: .*{cause}"):
        call(tmp_path / f"a{suffix}", io.PointCloud([[0, 0, 0]], attributes))
    assert os.listdir(tmp_path) == []


def test_class_codes_are_checked_in_place_of_the_present_ones(tmp_path):
    cloud = io.PointCloud([[0, 0, 0]], {"classification": [999]})
    io.check_writable(tmp_path / "a.laz", cloud, classes=[0, 255])
    io.check_writable(tmp_path / "a.ply", classes=[-1, 999])
    with pytest.raises(ValueError, match="value 256"):
        io.check_writable(tmp_path / "a.laz", classes=range(257))
    assert cloud.attributes["classification"] == [999]
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"positions": np.zeros((2, 2))}, r"\[N, 3\], got \(2, 2\)"),
        ({"attributes": {"a": [1]}}, r"'a' must have shape \[2\]"),
        ({"attributes": {"a": ["x", "y"]}}, "real numbers"),
        ({"attributes": {3: [1, 2]}}, "non-empty string"),
    ],
)
def test_malformed_clouds(tmp_path, change, cause):
    cloud = io.PointCloud(np.zeros((2, 3)))
    with pytest.raises(ValueError, match=cause):
        dataclasses.replace(cloud, **change)
    vars(cloud).update(change)
    with pytest.raises(ValueError, match=cause):
        io.write(tmp_path / "a.ply", cloud)


@every_format
@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failure_leaves_the_old_file(cloud, tmp_path, monkeypatch, suffix, failure):
    def fail(_):
        raise failure

    path = tmp_path / f"a{suffix}"
    path.write_bytes(b"precious")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ValueError if isinstance(failure, OSError) else KeyboardInterrupt):
        io.write(path, cloud)
    assert path.read_bytes() == b"precious"
    assert os.listdir(tmp_path) == [path.name]


def test_permissions_and_links_are_kept(cloud, tmp_path):
    path, link, plain = tmp_path / "a.ply", tmp_path / "link.ply", tmp_path / "plain"
    plain.touch()
    io.write(path, io.PointCloud([[0, 0, 0]]))
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    io.write(link, cloud)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert_holds(io.read(path), cloud)


@formats
def test_a_cloud_is_never_in_memory_twice(rng, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(_values, "BLOCK", 2000)
    path = tmp_path / f"a{suffix}"
    io.write(path, io.PointCloud(rng.random((100_000, 3)), {"gps_time": rng.random(100_000)}))
    tracemalloc.start()
    try:
        cloud = io.read(path)
        io.write(path, cloud)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.25 * sum(a.nbytes for a in [cloud.positions, *cloud.attributes.values()])


@pytest.mark.parametrize(
    ("suffix", "library"), [(".laz", "lazrs"), (".e57", "pye57"), (".pcd", "pypcd4")]
)
def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch, suffix, library):
    for name in list(sys.modules):
        if name.startswith(
            ("tf_flexops.io._las", "tf_flexops.io._pcd", "tf_flexops.io._e57", f"{library}.")
        ):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, library, None)
    path = tmp_path / f"a{suffix}"
    path.touch()
    for call in [io.read] if suffix == ".e57" else [io.read, io.check_writable]:
        with pytest.raises(ImportError, match=re.escape("tf_flexops[cli]")):
            call(path)


def test_importing_loads_no_heavy_library():
    # An empty stand-in for the parent package, so that only this package's imports count.
    script = f"""
import sys, types
sys.modules["tf_flexops"] = types.ModuleType("tf_flexops")
sys.modules["tf_flexops"].__path__ = [{str(ROOT / "tf_flexops")!r}]
import tf_flexops.io
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "tf_flexops.io" in loaded
    assert not loaded & {"tensorflow", "keras", "laspy", "lazrs", "pypcd4", "pye57"}
