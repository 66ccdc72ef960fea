"""LAS and LAZ, checked against files that laspy makes and reads."""

import struct

import laspy
import numpy as np
import pytest
from laspy.vlrs.vlrlist import VLRList
from numpy.testing import assert_allclose, assert_array_equal

from tf_flexops import io
from tf_flexops.io import _las, _las_writer, _values

N = 50
compressed_or_not = pytest.mark.parametrize("suffix", [".las", ".laz"])
# laspy would drop the punctuation of the first and the padding of the second.
CLASS_NAMES = laspy.VLR("LASF_Spec", 0, "names", b"\x03low-veg. (1)\0\0\0")
WKT = laspy.VLR("LASF_Projection", 2112, "crs", b'LOCAL_CS["here"]\0\0\0')


def make(rng, point_format=6, version="1.4", extra=()):
    """A file in which every bit of every point is random."""
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets = (
        np.array([1e-3, 1.16e-6, 0.25]),
        np.array([7e5, 6.2e6 + 0.1, -3]),
    )
    header.add_extra_dims(list(extra))
    header.vlrs.extend([CLASS_NAMES, WKT])
    raw = bytearray(rng.bytes(N * header.point_format.size))
    las = laspy.LasData(header, laspy.PackedPointRecord.from_buffer(raw, header.point_format))
    if version == "1.4":
        las.evlrs = VLRList([laspy.VLR("survey", 7, "notes", b"flown in May")])
    return las


def patch(path, offset, layout, value):
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, offset, value)
    path.write_bytes(data)


@compressed_or_not
@pytest.mark.parametrize(
    ("version", "point_format"),
    [("1.1", 0), ("1.1", 1), ("1.2", 2), ("1.2", 3), ("1.3", 3), ("1.4", 1)]
    + [("1.4", number) for number in (6, 7, 8)],
)
def test_labelling_changes_nothing_else(rng, tmp_path, monkeypatch, suffix, version, point_format):
    monkeypatch.setattr(_values, "BLOCK", 16)
    for module in (_las, _las_writer):
        monkeypatch.setattr(module, "IN_CACHE", 5)
    las, labels = make(rng, point_format, version), rng.integers(0, 32, N)
    path, expected = tmp_path / f"a{suffix}", tmp_path / f"expected{suffix}"
    las.write(path)
    cloud = io.read(path)
    assert_array_equal(cloud.positions, las.xyz)
    assert list(cloud.attributes) == list(las.point_format.dimension_names)[3:]
    for name, values in cloud.attributes.items():
        assert_array_equal(values, np.asarray(las[name]), strict=True)

    cloud.attributes["classification"] = las.classification = labels
    io.write(path, cloud)
    las.write(expected)
    assert path.read_bytes() == expected.read_bytes()


EXTRA = [
    laspy.ExtraBytesParams("pulse width", "u2", "in ns", scales=[0.1], offsets=[5.0], no_data=[9]),
    laspy.ExtraBytesParams("id", "u8", scales=[1.0], offsets=[0.0]),
    laspy.ExtraBytesParams("normal", "3i2", scales=[0.5, 0.25, 2], offsets=[0, 1, 2]),
    laspy.ExtraBytesParams("opaque", "5u1"),
]


def extra_bytes_entries(path):
    record = laspy.read(path).vlrs.get("ExtraBytesVlr")[0]
    return {entry.format_name(): bytes(entry) for entry in record.extra_bytes_structs}


@compressed_or_not
def test_extra_bytes_are_scaled_and_written_back_as_they_were(rng, tmp_path, suffix):
    las = make(rng, extra=EXTRA)
    las.write(tmp_path / f"a{suffix}")
    cloud = io.read(tmp_path / f"a{suffix}")
    assert_array_equal(cloud.attributes["pulse width"], las.points.array["pulse width"] * 0.1 + 5)
    assert_array_equal(cloud.attributes["id"], las.points.array["id"], strict=True)
    io.write(tmp_path / f"b{suffix}", cloud)
    assert (tmp_path / f"b{suffix}").read_bytes() == (tmp_path / f"a{suffix}").read_bytes()
    cloud.attributes["pulse width"][0] = 4.0
    with pytest.raises(ValueError, match=r"'pulse width'.* steps of \[0.1\] from \[5.\]"):
        io.write(tmp_path / f"b{suffix}", cloud)


def test_attributes_are_added_and_removed(rng, tmp_path):
    las = make(rng, extra=EXTRA)
    las.write(tmp_path / "a.las")
    cloud = io.read(tmp_path / "a.las")
    cloud.attributes["score"] = rng.random(N, np.float32)
    del cloud.attributes["id"], cloud.attributes["intensity"]
    io.check_writable(tmp_path / "b.laz", cloud)
    io.write(tmp_path / "b.laz", cloud)

    result = laspy.read(tmp_path / "b.laz")
    assert_array_equal(result["score"], cloud.attributes["score"], strict=True)
    assert not result.intensity.any()
    old, new = extra_bytes_entries(tmp_path / "a.las"), extra_bytes_entries(tmp_path / "b.laz")
    assert list(new) == ["pulse width", "normal", "opaque", "score"]
    for name in ["pulse width", "normal", "opaque"]:
        assert new[name] == old[name]
        assert_array_equal(result.points.array[name], las.points.array[name])
    assert result.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[-1].min is None


def test_names_that_fill_their_field_or_are_not_ascii(rng, tmp_path):
    las = make(rng)
    las.vlrs.append(laspy.VLR("u" * 15, 1, "d" * 31, b"data"))
    las.header.system_identifier = "G_n_ral"
    path = tmp_path / "a.las"
    las.write(path)
    data = path.read_bytes()
    for short, full in [(b"u" * 15 + b"\0", b"u" * 16), (b"d" * 31 + b"\0", b"d" * 32)]:
        data = data.replace(short, full)
    data = data.replace(b"G_n_ral", b"G\xe9n\xe9ral").replace(b"notes", b"not\xe9s")
    path.write_bytes(data)
    io.write(path, io.read(path))
    assert path.read_bytes() == data


@pytest.mark.parametrize("version", ["1.3", "1.4"])
def test_waveforms_move_with_their_pointer(rng, tmp_path, version):
    las, path = make(rng, 4, version), tmp_path / "a.las"
    las.write(path)
    record = struct.pack("<2x16sHQ32x", b"LASF_Spec", 65535, 4) + b"wave"
    start = path.stat().st_size
    path.write_bytes(path.read_bytes() + record)
    patch(path, 227, "<Q", start)
    if version == "1.4":
        patch(path, 243, "<I", 2)
    cloud = io.read(path)
    cloud.attributes["score"] = np.zeros(N)
    io.write(path, cloud)
    moved = laspy.read(path).header.start_of_waveform_data_packet_record
    assert moved > start
    assert path.read_bytes()[moved:] == record


@pytest.mark.parametrize("point_format", [9, 10])
def test_waveforms_are_compressed_only_from_one_channel(rng, tmp_path, point_format):
    las = make(rng, point_format)
    las.write(tmp_path / "a.las")
    cloud = io.read(tmp_path / "a.las")
    io.check_writable(tmp_path / "b.las", cloud)
    for call in (io.write, io.check_writable):
        with pytest.raises(ValueError, match="several scanner channels"):
            call(tmp_path / "b.laz", cloud)
    cloud.attributes["scanner_channel"] = las.scanner_channel = np.full(N, 2)
    io.write(tmp_path / "b.laz", cloud)
    assert laspy.read(tmp_path / "b.laz").points.array.tobytes() == las.points.array.tobytes()


@pytest.mark.parametrize(("point_format", "highest"), [(3, 31), (6, 255)])
def test_the_point_format_limits_the_class_codes(rng, tmp_path, point_format, highest):
    path = tmp_path / "a.las"
    make(rng, point_format).write(path)
    before, cloud = path.read_bytes(), io.read(path)
    io.check_writable(path, cloud, classes=[0, highest])
    io.check_writable(tmp_path / "a.pcd", cloud, classes=[highest + 1])
    cause = f"value {highest + 1}.* point format {point_format} .* 0 to {highest}"
    with pytest.raises(ValueError, match=cause):
        io.check_writable(path, cloud, classes=[2, highest + 1])
    cloud.attributes["classification"] = np.full(N, highest + 1)
    with pytest.raises(ValueError, match=cause):
        io.write(path, cloud)
    assert path.read_bytes() == before


def test_a_selection_gets_its_own_count_and_bounds(rng, tmp_path):
    make(rng).write(tmp_path / "a.las")
    cloud = io.read(tmp_path / "a.las")
    part = {name: values[:7] for name, values in cloud.attributes.items()}
    io.write(tmp_path / "b.laz", io.PointCloud(cloud.positions[:7], part, cloud.source))
    result = laspy.read(tmp_path / "b.laz")
    assert_array_equal(result.xyz, cloud.positions[:7])
    assert_array_equal(result.header.maxs, cloud.positions[:7].max(0))
    assert result.evlrs[0].record_data == b"flown in May"


@pytest.mark.parametrize(
    ("step", "extent", "scale"),
    [(0.01, 50, 0.01), (0.00025, 50, 1e-5), (None, 1, 1e-9), (None, 4000, 1e-6)],
)
def test_a_new_file_gets_the_scale_that_its_points_need(rng, tmp_path, step, extent, scale):
    offsets = rng.uniform(0, extent, (N, 3))
    positions = np.rint(offsets / step) * step + 6e6 if step else offsets
    io.write(tmp_path / "a.las", io.PointCloud(positions))
    result = laspy.read(tmp_path / "a.las")
    assert result.header.scales.tolist() == [scale] * 3
    assert_allclose(result.xyz, positions, rtol=0, atol=4e-9 if step else 0.501 * scale)


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "1 points have a NaN"), (np.inf, "infinite"), (1e9, "32 bits")]
)
def test_positions_that_las_cannot_hold(rng, tmp_path, value, cause):
    make(rng).write(tmp_path / "a.las")
    cloud = io.read(tmp_path / "a.las")
    cloud.positions[3, 0] = value
    for each in (cloud, io.PointCloud(cloud.positions)):
        with pytest.raises(ValueError, match=cause):
            io.write(tmp_path / "b.las", each)


def test_what_another_format_leaves_out_is_announced(rng, tmp_path):
    make(rng).write(tmp_path / "a.las")
    cloud = io.read(tmp_path / "a.las")
    with pytest.warns(UserWarning, match="'survey' records and the coordinate system"):
        io.write(tmp_path / "a.pcd", cloud)
    with pytest.warns(UserWarning, match="plain LAZ"):
        io.write(tmp_path / "a.COPC.laz", cloud)


@compressed_or_not
@pytest.mark.parametrize("count", [0, N + 1, 2**60])
def test_a_header_with_a_wrong_count(rng, tmp_path, suffix, count):
    path = tmp_path / f"a{suffix}"
    las = make(rng)
    # Points must not be taken from the records behind them.
    las.evlrs.append(laspy.VLR("filler", 1, "", bytes(1000)))
    las.write(path)
    patch(path, 247, "<Q", count)
    with pytest.raises(ValueError, match=f"a{suffix}: .*{count} points"):
        io.read(path)


@compressed_or_not
@pytest.mark.parametrize(("version", "point_format"), [("1.2", 1), ("1.4", 6)])
@pytest.mark.parametrize("count", [0, 100, 50_000, 51_000, 51_999])
def test_a_count_that_is_too_small_is_refused(rng, tmp_path, suffix, version, point_format, count):
    las = laspy.create(point_format=point_format, file_version=version)
    las.xyz = rng.uniform(0, 1000, (52_000, 3))  # a whole chunk of LAZ, and a part of one
    las.write(path := tmp_path / f"a{suffix}")
    assert len(io.read(path)) == 52_000
    patch(path, *((247, "<Q") if version == "1.4" else (107, "<I")), count)
    with pytest.raises(ValueError, match=f"claims {count} points, but .* holds (about )?52000;"):
        io.read(path)


def test_zeros_after_the_points_are_padding(rng, tmp_path):
    make(rng, 1, "1.2").write(path := tmp_path / "a.las")
    path.write_bytes(path.read_bytes() + bytes(512))
    assert len(io.read(path)) == N


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"return_number": [1, 1], "number_of_returns": [1, 1]}),
        ({"return_number": [1, 3]}, {"return_number": [1, 3], "number_of_returns": [3, 3]}),
        ({"number_of_returns": [2, 1]}, {"return_number": [1, 1], "number_of_returns": [2, 1]}),
        ({"red": np.uint8([255, 1]), "blue": [0, 7]}, {"red": [65280, 256], "blue": [0, 1792]}),
        ({"red": np.uint16([255, 1])}, {"red": [255, 1]}),
        ({"red": [255, 1], "blue": [0, 256]}, {"red": [255, 1], "blue": [0, 256]}),
        ({"scalar_Classification": [2.0, 6.0]}, {"classification": [2, 6]}),
        ({"scalar_Intensity": [0.5, 1]}, {"intensity": [0, 0], "scalar_Intensity": [0.5, 1]}),
        ({"Intensity": [1, 2], "intensity": [3, 4]}, {"Intensity": [1, 2], "intensity": [3, 4]}),
    ],
    ids=str,
)
def test_a_new_file_fills_the_standard_fields(tmp_path, given, expected):
    io.write(path := tmp_path / "a.las", io.PointCloud(np.eye(3)[:2], given))
    las = laspy.read(path)
    assert {name: np.asarray(las[name]).tolist() for name in expected} == expected
    assert las.header.number_of_points_by_return.sum() == 2


@pytest.mark.parametrize(
    ("offset", "layout", "value", "cause"),
    [
        (100, "<I", 2**32 - 1, "truncated"),
        (104, "B", 42, "no LAS point format 42"),
        (104, "B", 128 + 6, "LASzip record is missing"),
        (105, "<H", 3, "point size"),
        (131, "<d", 0.0, "scales"),
        (243, "<I", 2, "truncated"),
    ],
)
def test_damaged_headers(rng, tmp_path, offset, layout, value, cause):
    make(rng).write(tmp_path / "a.las")
    patch(tmp_path / "a.las", offset, layout, value)
    with pytest.raises(ValueError, match=cause):
        io.read(tmp_path / "a.las")
