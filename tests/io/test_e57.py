"""E57 files, made here with libE57Format."""

import numpy as np
import pye57
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pye57 import libe57

from tf_flexops import io
from tf_flexops.io import _values

CARTESIAN = {"cartesianX": [1.0, 0, 0], "cartesianY": [0.0, 2, 0], "cartesianZ": [0.0, 0, 3]}
SPHERICAL = {
    "sphericalRange": [1.0, 2, 3],
    "sphericalAzimuth": [0, np.pi / 2, 0],
    "sphericalElevation": [0, 0, np.pi / 2],
}
LOCAL = np.diag([1.0, 2, 3])
# A quarter turn about z, with its parts in an unusual order.
POSE = {
    "rotation": {"x": 0.0, "y": 0.0, "z": 0.5**0.5, "w": 0.5**0.5},
    "translation": {"z": 20.0, "y": 6_277_500.01, "x": 770_500.0},
}
POSED = np.array([[0, 1, 0], [-2, 0, 0], [0, 0, 3]]) + np.array([770_500, 6_277_500.01, 20])


def structure(image, parts):
    node = libe57.StructureNode(image)
    for name, part in parts.items():
        is_leaf = isinstance(part, float)
        node.set(name, libe57.FloatNode(image, part) if is_leaf else structure(image, part))
    return node


def add_scan(file, fields, pose=None):
    image = file.image_file
    scan = structure(image, {"pose": pose} if pose else {})
    record = libe57.StructureNode(image)
    arrays = {}
    for name, values in fields.items():
        if np.asarray(values).dtype.kind == "i":
            record.set(name, libe57.IntegerNode(image, min(values), min(values), max(values)))
            arrays[name] = np.array(values, "q")
        else:
            record.set(name, libe57.FloatNode(image, 0.0))
            arrays[name] = np.array(values, "d")
    points = libe57.CompressedVectorNode(image, record, libe57.VectorNode(image, True))
    scan.set("points", points)
    file.data3d.append(scan)
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        buffers.append(libe57.SourceDestBuffer(image, name, array, len(array), True, True))
    writer = points.writer(buffers)
    writer.write(len(array))
    writer.close()


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(_values, "BLOCK", 2)

    def load(*scans):
        with pye57.E57(str(tmp_path / "sc\u00e8ne.e57"), "w") as file:
            for scan in scans:
                add_scan(file, *scan)
        return io.read(tmp_path / "sc\u00e8ne.e57")

    return load


@pytest.mark.parametrize("fields", [CARTESIAN, SPHERICAL])
def test_each_scan_gets_its_own_pose(load, fields):
    cloud = load((fields, POSE), (fields,), (fields, {"translation": dict.fromkeys("xyz", 1.0)}))
    assert_allclose(cloud.positions, np.r_[POSED, LOCAL, LOCAL + 1], rtol=0, atol=1e-9)
    assert list(cloud.attributes) == ["scan_index"]
    assert cloud.attributes["scan_index"].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(("fields", "kind"), [(CARTESIAN, "cartesian"), (SPHERICAL, "spherical")])
def test_invalid_points_keep_their_place_as_nan(load, fields, kind):
    cloud = load((fields | {f"{kind}InvalidState": [1, 0, 2]}, POSE))
    assert_allclose(cloud.positions, [[np.nan] * 3, POSED[1], [np.nan] * 3], rtol=0, atol=1e-9)
    assert cloud.attributes == {}


def test_fields_keep_their_values(load):
    fields = {
        "colorRed": [0, 300, 65535],
        "rowIndex": [0, 70_000, 2**60 + 1],
        "returnIndex": [0, 1, 255],
        "intensity": [0.1, 0.2, 0.3],
        "isIntensityInvalid": [0, 1, 0],
    }
    attributes = load((CARTESIAN | fields,)).attributes
    assert list(attributes) == ["red", "rowIndex", "return_number", "intensity"]
    assert_array_equal(attributes["red"], np.uint16([0, 300, 65535]), strict=True)
    assert attributes["rowIndex"].tolist() == fields["rowIndex"]
    assert attributes["return_number"].tolist() == [1, 2, 256]
    assert_array_equal(attributes["intensity"], [0.1, np.nan, 0.3])


def test_a_field_that_a_scan_lacks_is_nan(load):
    cloud = load((CARTESIAN,), (SPHERICAL | {"intensity": [1, 2, 3]},))
    assert_array_equal(cloud.attributes["intensity"], [np.nan] * 3 + [1, 2, 3])


def test_a_file_without_scans_is_an_empty_cloud(load):
    assert len(load()) == 0


@pytest.mark.parametrize(
    ("scan", "cause"),
    [
        (({"cartesianX": [1.0]},), "scan 0 has no coordinates"),
        ((CARTESIAN, {"rotation": dict.fromkeys("wxyz", 0.0)}), "not a unit quaternion"),
        ((CARTESIAN, {"translation": {"x": 1.0}}), "damaged"),
    ],
)
def test_faulty_scans(load, scan, cause):
    with pytest.raises(ValueError, match=cause):
        load(scan)


def test_damaged_files_are_refused_and_left_as_they_are(load, tmp_path):
    load((CARTESIAN,))
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for data in (whole[:5], whole[:30], whole[:-1024], whole[:90] + b"\xff" + whole[91:]):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"truncated or damaged|starts with"):
            io.read(path)
        assert path.read_bytes() == data
