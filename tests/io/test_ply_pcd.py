"""PLY and PCD as their writers and users' editors leave them."""

import re
import struct

import lzf
import numpy as np
import pypcd4
import pytest
from numpy.testing import assert_array_equal

from tf_flexops import io
from tf_flexops.io import _values

POSITIONS = [[0.5, -1, 2], [3, 4.25, 5], [6, 7, 8]]
LABELS = [2, 200, 6]
ROWS = "0.5 -1 2 2\n3 4.25 5 200\n6 7 8 6\n"
PLY = """ply
format ascii 1.0
comment made by hand
element vertex 3
property float x
property float y
property float z
property uchar label
end_header
"""
PCD = """# made by hand
VERSION 0.7
FIELDS x y z label
SIZE 4 4 4 1
TYPE F F F U
COUNT 1 1 1 1
WIDTH 3
HEIGHT 1
VIEWPOINT 0 0 0 1 0 0 0
POINTS 3
DATA ascii
"""
HEADERS = {".ply": PLY, ".pcd": PCD}
FACES = "element face 2\nproperty list uchar int vertex_indices\nend_header"
both_formats = pytest.mark.parametrize("suffix", HEADERS)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(_values, "BLOCK", 2)

    def load(suffix, *parts):
        path = tmp_path / f"scan{suffix}"
        path.write_bytes(b"".join(p.encode("latin-1") if isinstance(p, str) else p for p in parts))
        return io.read(path)

    return load


def binary(suffix):
    return HEADERS[suffix].replace(
        "ascii", "binary_little_endian" if suffix == ".ply" else "binary"
    )


def packed(layout="<fffB"):
    return b"".join(struct.pack(layout, *p, n) for p, n in zip(POSITIONS, LABELS, strict=True))


def compressed(data):
    small = lzf.compress(data, 2 * len(data))
    return struct.pack("<II", len(small), len(data)) + small


def assert_is_the_sample(cloud):
    assert_array_equal(cloud.positions, np.array(POSITIONS), strict=True)
    assert list(cloud.attributes) == ["label"]
    assert_array_equal(cloud.attributes["label"], np.uint8(LABELS), strict=True)


HABITS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\xef\xbb\xbf" + text,
    "latin-1 comment": lambda text: text.replace("hand", "Jos\xe9"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "aligned": lambda text: text.replace(" ", "   ").replace("\n", " \n "),
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "no last newline": str.rstrip,
    "integers as floats": lambda text: text.replace("200", "2.000000e+02"),
    "upper-case axes": lambda text: text.replace(" x", " X").replace(" y", " Y"),
}


@both_formats
@pytest.mark.parametrize("habit", HABITS)
def test_text_as_users_save_it(load, suffix, habit):
    assert_is_the_sample(load(suffix, HABITS[habit](HEADERS[suffix] + ROWS)))


@both_formats
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("padding", [b"", b"\n", bytes(4000)], ids=len)
def test_binary(load, suffix, newline, padding):
    assert_is_the_sample(load(suffix, binary(suffix).replace("\n", newline), packed(), padding))


@both_formats
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (" z", " w", "coordinate 'z' is missing"),
        (" 3\n", " 4\n", "claims 4 points, but the file holds 3"),
        (" 3\n", f" {10**15}\n", f"claims {10**15} points"),
        (" 3\n", " 2\n", "more data than the 2 points"),
        (" 3\n", " -3\n", "negative|greater than"),
        (" 3\n", " three\n", "malformed"),
        ("label", "x", "repeats a name|two fields"),
        ("7 8 6\n", "7\n", "line 1[24] does not match the header"),
        (" 200", " 200 1", "line 1[13] does not match the header: it needs 4 .* has 5$"),
        ("4.25", "4,25", "'4,25'"),
        ("200", "300", "'label' has the value 300"),
        ("200", "2.5", "'label' has the value 2.5"),
    ],
)
def test_faulty_text(load, suffix, old, new, cause):
    with pytest.raises(ValueError, match=f"scan{suffix}: .*({cause})"):
        load(suffix, (HEADERS[suffix] + ROWS).replace(old, new))


@both_formats
@pytest.mark.parametrize(("count", "cause"), [(10**15, "the file holds 3"), (2, "more data")])
def test_wrong_count_in_a_binary_file(load, suffix, count, cause):
    with pytest.raises(ValueError, match=cause):
        load(suffix, binary(suffix).replace(" 3\n", f" {count}\n"), packed())


@pytest.mark.parametrize(
    ("suffix", "old", "new", "cause"),
    [
        (".ply", "uchar", "byte", "unknown type 'byte'"),
        (".ply", "uchar", "list uchar int", "'label' is a list"),
        (".ply", "ascii", "text", "format must be"),
        (".ply", "vertex", "point", "no 'vertex' element"),
        (".ply", " label", "", "line 'property uchar' is malformed"),
        (".ply", "element vertex 3\n", "", "line 'property float x' is malformed"),
        (".ply", "end_header", "element vertex 0\nend_header", "repeats a name"),
        (".pcd", "ascii", "text", "DATA is invalid"),
        (".pcd", "POINTS 3\n", "", "POINTS is invalid"),
        (".pcd", "4 4 4 1", "4 4 4", "differ in length"),
        (".pcd", "F F F U", "F F F F", "TYPE F and SIZE 1"),
        (".pcd", "COUNT 1", "COUNT 2", "COUNT of 1"),
        (".pcd", "label", "my label", "differ in length"),
    ],
)
def test_faulty_headers(load, suffix, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        load(suffix, HEADERS[suffix].replace(old, new), ROWS)


def test_big_endian_ply(load):
    assert_is_the_sample(load(".ply", PLY.replace("ascii", "binary_big_endian"), packed(">fffB")))


@pytest.mark.parametrize("is_text", [True, False])
def test_a_mesh_of_triangles_and_quads_gives_its_vertices(load, tmp_path, is_text):
    header = (PLY if is_text else binary(".ply")).replace("end_header", FACES)
    faces = struct.pack("<B3iB4i", 3, 0, 1, 2, 4, 0, 1, 2, 0)
    body = ROWS + "3 0 1 2\n4 0 1 2 0\n" if is_text else packed() + faces
    cloud = load(".ply", header, body)
    assert_is_the_sample(cloud)
    with pytest.warns(UserWarning, match="without the 'face' elements"):
        io.write(tmp_path / "out.ply", cloud)
    with pytest.raises(ValueError, match=r"truncated.* 'face'"):
        load(".ply", header, body[:-10])


def test_ply_elements_before_the_vertices(load):
    camera = ("element vertex", "element camera 1\nproperty float zoom\nelement vertex")
    assert_is_the_sample(load(".ply", PLY.replace(*camera), "1.5\n", ROWS))
    assert_is_the_sample(load(".ply", binary(".ply").replace(*camera), bytes(4), packed()))


def test_old_pcd_without_count_or_viewpoint(load):
    lines = [line for line in PCD.splitlines(True) if not line.startswith(("COUNT", "VIEW"))]
    assert_is_the_sample(load(".pcd", "".join(lines).replace("0.7", ".5"), ROWS))


def test_pcd_padding_fields_are_left_out(load):
    header = "FIELDS x y z _ label _\nSIZE 4 4 4 1 1 1\nTYPE F F F U U U\nCOUNT 1 1 1 4 1 3\n"
    assert_is_the_sample(
        load(".pcd", header, "WIDTH 3\nPOINTS 3\nDATA binary\n", packed("<fff4xB3x"))
    )


def test_compressed_pcd_with_an_array_in_the_order_of_pcl(load):
    header = PCD.replace("ascii", "binary_compressed").replace("1 1 1 1", "1 1 1 2")
    body = compressed(np.float32(POSITIONS).T.tobytes() + bytes(range(6)))
    cloud = load(".pcd", header, body)
    assert cloud.positions.tolist() == POSITIONS
    assert cloud.attributes["label"].tolist() == [[0, 1], [2, 3], [4, 5]]
    for count, cause in [(10**15, "the file holds 3"), (2, "more data")]:
        with pytest.raises(ValueError, match=cause):
            load(".pcd", header.replace(" 3\n", f" {count}\n"), body)
    with pytest.raises(ValueError, match="truncated"):
        load(".pcd", header, body[:-1])
    with pytest.raises(ValueError, match="damaged"):
        load(".pcd", header, body[:8], b"\xff" * len(body[8:]))


def test_pcd_keeps_its_grid_viewpoint_and_holes(load, tmp_path):
    header = PCD.replace("WIDTH 3\nHEIGHT 1", "WIDTH 1\nHEIGHT 3").replace("T 0 0 0", "T 1 2 -3")
    cloud = load(".pcd", header, ROWS.replace("6 7 8", "nan nan nan"))
    io.write(tmp_path / "out.pcd", cloud)
    result = pypcd4.PointCloud.from_path(tmp_path / "out.pcd")
    assert (result.metadata.width, result.metadata.height) == (1, 3)
    assert result.metadata.viewpoint == (1, 2, -3, 1, 0, 0, 0)
    assert_array_equal(result.numpy(("x", "y", "z")), [*POSITIONS[:2], [np.nan] * 3])
    with pytest.warns(UserWarning, match="the viewpoint and the 1 by 3 grid"):
        io.write(tmp_path / "out.ply", cloud)
    io.write(tmp_path / "out.pcd", io.PointCloud(cloud.positions[:2], source=cloud.source))
    result = pypcd4.PointCloud.from_path(tmp_path / "out.pcd")
    assert (result.metadata.width, result.metadata.height) == (2, 1)


@pytest.mark.parametrize(("shift", "dtype"), [(0, np.float32), (6_277_500.01, np.float64)])
@pytest.mark.filterwarnings("ignore:.*(PointXYZ|is written as)")
def test_other_readers_open_our_files(tmp_path, shift, dtype):
    trimesh = pytest.importorskip("trimesh")
    cloud = io.PointCloud(np.array(POSITIONS) + shift, {"my label": np.uint8(LABELS)})
    io.write(tmp_path / "a.ply", cloud)
    io.write(tmp_path / "a.pcd", cloud)
    for rows in (
        trimesh.load(tmp_path / "a.ply").metadata["_ply_raw"]["vertex"]["data"],
        pypcd4.PointCloud.from_path(tmp_path / "a.pcd").pc_data,
    ):
        assert rows["x"].dtype == dtype
        assert_array_equal(np.stack([rows[axis] for axis in "xyz"], 1), cloud.positions)
        assert rows["my_label"].tolist() == LABELS


@both_formats
def test_a_bad_row_is_named_by_its_line(load, suffix):
    text = HEADERS[suffix] + ROWS.replace("\n", "\n\n").replace("4.25", "abc")
    number = text.split("\n").index("3 abc 5 200") + 1
    with pytest.raises(ValueError, match=f"line {number} does not match the header: .*'abc'"):
        load(suffix, text)


@both_formats
@pytest.mark.parametrize(
    ("spelling", "value"),
    [("-nan(ind)", np.nan), ("1.#QNAN0", np.nan), ("-1.#IND", np.nan), ("-1.#INF00", -np.inf)],
)
def test_windows_spellings_of_nan_and_infinity(load, suffix, spelling, value):
    cloud = load(suffix, HEADERS[suffix], ROWS.replace("4.25", spelling).replace("\n", "\r\n"))
    assert_array_equal(cloud.positions[1], [3, value, 5])


@pytest.mark.parametrize(
    "kind", ["uint8", "int16", "uint16", "int32", "int64", "uint64", "float16", "float64"]
)
def test_ply_types_named_by_size(load, kind):
    values = load(".ply", PLY.replace("uchar", kind), ROWS).attributes["label"]
    assert_array_equal(values, np.array(LABELS, kind), strict=True)


@both_formats
@pytest.mark.filterwarnings("error")
def test_a_name_with_brackets_is_read_and_written_back(load, tmp_path, suffix):
    cloud = load(suffix, HEADERS[suffix].replace("label", "Roughness_(0.5)"), ROWS)
    io.write(tmp_path / f"out{suffix}", cloud)
    assert io.read(tmp_path / f"out{suffix}").attributes["Roughness_(0.5)"].tolist() == LABELS


def test_compressed_pcd_with_free_form_names(load):
    header = PCD.replace("ascii", "binary_compressed").replace("label", "a(1)")
    cloud = load(".pcd", header, compressed(np.float32(POSITIONS).T.tobytes() + bytes(LABELS)))
    assert cloud.attributes["a(1)"].tolist() == LABELS


@pytest.mark.parametrize(
    ("suffix", "name", "stored"),
    [
        (".ply", "h\u00f6he (m)", "h\u00f6he_(m)"),
        (".pcd", "h\u00f6he (m)", "h\u00f6he__m_"),
        (".ply", "a\nend_header", "a_end_header"),
        (".pcd", "a\nDATA ascii", "a_DATA_ascii"),
    ],
)
def test_a_name_that_must_change_is_warned_of(tmp_path, suffix, name, stored):
    with pytest.warns(UserWarning, match=re.escape(f"{name!r} is written as {stored!r}")):
        io.write(tmp_path / f"a{suffix}", io.PointCloud(POSITIONS, {name: LABELS}))
    assert io.read(tmp_path / f"a{suffix}").attributes[stored].tolist() == LABELS


@pytest.mark.filterwarnings("error")
def test_only_writing_8_byte_coordinates_to_pcd_warns_of_pcl(tmp_path):
    far = io.PointCloud(np.array(POSITIONS) + 6_277_500.01)
    io.write(tmp_path / "a.pcd", io.PointCloud(POSITIONS))
    io.write(tmp_path / "a.ply", far)
    io.check_writable(tmp_path / "a.pcd", far)
    with pytest.warns(UserWarning, match="PCL's PointXYZ reads those as zeros") as caught:
        io.write(tmp_path / "a.pcd", far)
    assert caught[0].filename == __file__
