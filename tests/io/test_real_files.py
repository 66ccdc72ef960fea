"""Files that other programs wrote."""

import laspy
import numpy as np
import pye57
import pypcd4
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tf_flexops import io


def records(las):
    every = [*las.vlrs, *(las.evlrs or [])]
    kept = [record for record in every if record.user_id != "copc"]
    return [(r.user_id, r.record_id, r.description, r.record_data_bytes()) for r in kept]


@pytest.mark.parametrize(
    "name",
    [
        "formats/1.0_0.las",
        "formats/1_4_w_evlr.laz",
        "formats/extrabytes.las",
        "formats/simple.copc.laz",
        "formats/simple.las",
        "formats/simple.laz",
        "formats/test1_4.las",
        "labelled/val_77060_627755.laz",
        "scans/lone-star.laz",
    ],
)
def test_las_is_labelled_with_nothing_else_changed(data, rng, tmp_path, name):
    original, cloud = laspy.read(data / name), io.read(data / name)
    assert_array_equal(cloud.positions, original.xyz)
    labels = rng.integers(0, 32, len(cloud))
    cloud.attributes["classification"] = original.classification = labels
    path = tmp_path / f"out{name[-4:]}"
    io.write(path, cloud)

    result = laspy.read(path)
    assert result.points.array.tobytes() == original.points.array.tobytes()
    assert records(result) == records(original)
    assert not any(record.user_id == "copc" for record in result.vlrs)
    for field in ("scales", "offsets", "uuid", "file_source_id", "system_identifier"):
        assert_array_equal(getattr(result.header, field), getattr(original.header, field))
    assert result.header.global_encoding.value == original.header.global_encoding.value


def test_las_whose_points_were_cut_off(data):
    with pytest.raises(ValueError, match=r"no-points\.las: .*claims 1065 points.* holds 0"):
        io.read(data / "formats" / "1.2-no-points.las")


@pytest.mark.parametrize(
    "name",
    [
        "formats/autzen-utm.pcd",
        "formats/bun0.pcd",
        "formats/milk.pcd",
        "scans/room_scan1.pcd",
        "scans/table_scene_mug_stereo_textured.pcd",
    ],
)
@pytest.mark.filterwarnings("ignore:.*PointXYZ")
def test_pcd_is_read_and_written_back(data, tmp_path, name):
    original, cloud = pypcd4.PointCloud.from_path(data / name), io.read(data / name)
    assert_array_equal(cloud.positions, original.numpy(original.fields[:3]))
    assert tuple(cloud.attributes) == original.fields[3:]
    io.write(tmp_path / "out.pcd", cloud)
    result = pypcd4.PointCloud.from_path(tmp_path / "out.pcd")
    assert result.metadata == original.metadata.derive(data=pypcd4.Encoding.BINARY)
    assert result.pc_data.tobytes() == original.pc_data.tobytes()


def test_pcd_of_version_5(data):
    old, new = (io.read(data / "formats" / name) for name in ("bunny.pcd", "bun0.pcd"))
    assert_allclose(old.positions, new.positions, atol=1e-7)


@pytest.mark.parametrize("name", ["cube.ply", "simple_binary.ply", "text_extradim.ply"])
def test_ply(data, name):
    trimesh = pytest.importorskip("trimesh")
    path = data / "formats" / name
    assert_array_equal(io.read(path).positions, trimesh.load(path, process=False).vertices)


def test_ply_properties_keep_their_types(data):
    attributes = io.read(data / "formats" / "text_extradim.ply").attributes
    assert list(attributes) == ["nx", "ny", "nz", "red", "green", "blue", "alpha", "omg"]
    for name, value in [("green", np.uint8(200)), ("blue", np.int8(64)), ("omg", np.int32(1234))]:
        assert_array_equal(attributes[name], np.array([value]), strict=True)


@pytest.mark.parametrize(
    ("name", "attribute", "values"),
    [
        ("made_field_with_brackets.pcd", "Roughness_(0.5)", [0.25, 0.5, 0.75, 1]),
        ("made_property_with_space.ply", "scalar_Scalar field", [0.25, 0.5, 0.75, 1]),
        ("made_windows_nan.ply", "intensity", [0.25, 0.5, np.nan, 1]),
    ],
)
def test_free_form_names_and_windows_nan(data, name, attribute, values):
    cloud = io.read(data / "formats" / name)
    assert cloud.positions[1].tolist() == [1000.5, -2.25, 3.5]
    assert_array_equal(cloud.attributes[attribute], values)


@pytest.mark.parametrize(
    ("name", "delimiter", "skipped", "attributes"),
    [
        ("formats/crlf_test.txt", ",", 1, ["Intensity"]),
        ("formats/quoted.txt", ",", 1, []),
        ("formats/utm17_1.txt", ",", 1, []),
        ("formats/autzen.pts", None, 1, ["column_4", "column_5", "column_6", "column_7"]),
        ("surveys/isprs/samp21.txt", None, 0, ["column_4"]),
    ],
)
def test_text_tables(data, name, delimiter, skipped, attributes):
    cloud = io.read(data / name)
    assert list(cloud.attributes) == attributes
    assert_array_equal(
        np.column_stack([cloud.positions, *cloud.attributes.values()]),
        np.loadtxt(data / name, delimiter=delimiter, skiprows=skipped),
    )


def test_npy_with_fields(data):
    path = data / "formats" / "1.2-with-color.npy"
    array, cloud = np.load(path), io.read(path)
    assert_array_equal(cloud.positions, np.column_stack([array[axis] for axis in "XYZ"]))
    assert_array_equal(cloud.attributes["intensity"], array["intensity"], strict=True)


@pytest.mark.parametrize("name", ["A_B.e57", "bunnyInt32.e57"])
def test_e57(data, name):
    with pye57.E57(str(data / "formats" / name)) as file:
        scans = [file.read_scan(i, ignore_missing_fields=True) for i in range(file.scan_count)]
    expected = [np.concatenate([scan[f"cartesian{axis}"] for scan in scans]) for axis in "XYZ"]
    assert_allclose(io.read(data / "formats" / name).positions.T, expected, rtol=0, atol=1e-12)
