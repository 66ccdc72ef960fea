"""Files that other programs wrote."""

import laspy
import numpy as np
import pypcd4
import pytest
import trimesh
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
    path = data / "formats" / name
    assert_array_equal(io.read(path).positions, trimesh.load(path, process=False).vertices)


def test_ply_properties_keep_their_types(data):
    attributes = io.read(data / "formats" / "text_extradim.ply").attributes
    assert list(attributes) == ["nx", "ny", "nz", "red", "green", "blue", "alpha", "omg"]
    for name, value in [("green", np.uint8(200)), ("blue", np.int8(64)), ("omg", np.int32(1234))]:
        assert_array_equal(attributes[name], np.array([value]), strict=True)
