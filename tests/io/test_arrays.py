"""NumPy's files, and KITTI's bare arrays."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tf_flexops import io

ROWS = np.float32([[1.5, -2, 3, 0.25], [-4, 5, 6, 0], [7, -8, -9, 1], [0, 1, -2, 0.5]])
POSITIONS = ROWS[:, :3]


@pytest.mark.parametrize("array", [ROWS, ROWS.astype(">f8"), np.asfortranarray(ROWS)])
@pytest.mark.parametrize(("suffix", "save"), [(".npy", np.save), (".npz", np.savez_compressed)])
def test_a_plain_array_is_a_table(tmp_path, array, suffix, save):
    save(path := tmp_path / f"a{suffix}", array)
    cloud = io.read(path)
    assert_array_equal(cloud.positions, POSITIONS)
    assert_array_equal(cloud.attributes["column_4"], ROWS[:, 3])
    assert cloud.attributes["column_4"].dtype.isnative
    assert_array_equal(io.read(path, columns=["i", *"XYZ"]).positions, ROWS[:, 1:])
    with pytest.raises(ValueError, match=r"3 columns are named .* the array has 4"):
        io.read(path, columns=[*"xyz"])


@pytest.mark.parametrize(
    "arrays",
    [{"positions": POSITIONS}, {"points": POSITIONS}, dict(zip("XYZ", POSITIONS.T, strict=True))],
)
def test_an_archive_of_named_arrays(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", label=np.int8([1, 2, 3, 4]), normal=-POSITIONS, **arrays)
    cloud = io.read(tmp_path / "a.npz")
    assert_array_equal(cloud.positions, POSITIONS)
    assert list(cloud.attributes) == ["label", "normal"]
    assert_array_equal(cloud.attributes["label"], np.int8([1, 2, 3, 4]), strict=True)


def test_other_arrays_are_left_out_but_never_overwritten(tmp_path):
    np.savez(path := tmp_path / "a.npz", xyz=POSITIONS, label=[1, 2, 3])
    with pytest.warns(UserWarning, match=r"'label', int64 \(3,\), is left out") as caught:
        cloud = io.read(path)
    assert caught[0].filename == __file__
    assert cloud.attributes == {}
    with pytest.raises(ValueError, match="would lose the array 'label'"):
        io.write(path, cloud)


def test_numpy_opens_our_files(tmp_path):
    cloud = io.PointCloud(POSITIONS, {"file": np.uint8([1, 2, 3, 4])})
    io.write(tmp_path / "plain.npy", io.PointCloud(POSITIONS))
    io.write(tmp_path / "a.npy", cloud)
    io.write(tmp_path / "a.npz", cloud)
    assert_array_equal(np.load(tmp_path / "plain.npy"), cloud.positions, strict=True)
    assert np.load(tmp_path / "a.npy")[1].tolist() == (-4, 5, 6, 2)
    with np.load(tmp_path / "a.npz") as archive:
        assert_array_equal(archive["positions"], cloud.positions, strict=True)
        assert_array_equal(archive["file"], cloud.attributes["file"], strict=True)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": np.array([{}])}, "'a.npy', the array holds Python objects"),
        ({"a": np.zeros((4, 2))}, r"got \(4, 2\)"),
        ({"a": np.zeros((4, 5, 3))}, r"got \(4, 5, 3\)"),
        ({"a": np.zeros((3, 100))}, "transpose"),
        ({"a": np.zeros((4, 3), complex)}, "'x' must be one number"),
        ({"a": np.zeros(4, "f4,f4,f4")}, "'x' is missing"),
        ({"a": POSITIONS, "b": POSITIONS}, "one array of positions.* it has 'a', 'b'"),
        ({"points": POSITIONS, "xyz": POSITIONS}, "one array of positions"),
        ({"x": [1], "y": [1], "z": [1, 2]}, "differ in shape"),
    ],
)
def test_arrays_that_are_no_cloud(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=cause):
        io.read(tmp_path / "a.npz")


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_a_file_cut_anywhere_is_refused(tmp_path, suffix):
    io.write(path := tmp_path / f"a{suffix}", io.PointCloud(POSITIONS, {"a": ROWS[:, 3]}))
    whole = path.read_bytes()
    for size in range(1, len(whole), 5):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            io.read(path)


@pytest.mark.parametrize(
    ("shape", "cause"), [("(3, 4), }", "more data"), (f"({10**15}, 4), }}", "memory|truncated")]
)
def test_a_wrong_shape_in_the_header(tmp_path, shape, cause):
    np.save(path := tmp_path / "a.npy", ROWS)
    path.write_bytes(path.read_bytes().replace(b"(4, 4), }".ljust(30), shape.encode().ljust(30)))
    with pytest.raises(ValueError, match=cause):
        io.read(path)


@pytest.fixture
def scan(tmp_path):
    for folder in ("velodyne", "labels"):
        (tmp_path / folder).mkdir()
    ROWS.tofile(path := tmp_path / "velodyne" / "000000.bin")
    return path


def test_kitti_without_labels(scan):
    cloud = io.read(scan)
    assert_array_equal(cloud.positions, POSITIONS)
    assert list(cloud.attributes) == ["intensity"]
    assert_array_equal(cloud.attributes["intensity"], ROWS[:, 3], strict=True)


@pytest.mark.parametrize("folder", ["velodyne", "labels"])
def test_kitti_labels_give_class_and_instance(scan, tmp_path, monkeypatch, folder):
    labels = np.uint32([40, 259 + (7 << 16), 0, 10 + (65535 << 16)])
    labels.tofile(path := tmp_path / folder / "000000.label")
    monkeypatch.chdir(scan.parent)
    cloud = io.read(scan.name)
    assert cloud.attributes["classification"].tolist() == [40, 259, 0, 10]
    assert cloud.attributes["instance"].tolist() == [0, 7, 0, 65535]
    labels[:3].tofile(path)
    with pytest.raises(ValueError, match=r"000000\.label has 12 bytes, but 4 points need 16"):
        io.read(scan)


def test_bin_with_other_rows_needs_columns(scan):
    np.column_stack([ROWS, ROWS[:, 3]]).tofile(scan)
    with pytest.raises(ValueError, match=r"negative intensities.*--columns"):
        io.read(scan)
    assert_array_equal(io.read(scan, columns=[*"xyz", "intensity", "ring"]).positions, POSITIONS)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(ROWS.tobytes()[:-4], "60 bytes are not whole rows"), (b"some other file!", "not rows of")],
)
def test_bin_that_is_not_kitti(scan, data, cause):
    scan.write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        io.read(scan)
