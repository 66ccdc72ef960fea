"""Text tables as programs, spreadsheets and people save them."""

import csv
import gzip
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tf_flexops import io
from tf_flexops.io import _text_lines, files

POSITIONS = [[770500.25, 6277500.5, -1.125], [770501, 6277502.75, 28.5], [770502.5, 6277503, 0.5]]
LABELS = [2, 2000, 6]
HEADER = "x,y,z,label\n"
ROWS = "770500.25,6277500.5,-1.125,2\n770501,6277502.75,28.5,2000\n770502.5,6277503,0.5,6\n"


@pytest.fixture(params=[1, 1 << 20], ids=["by line", "whole"])
def load(request, tmp_path, monkeypatch):
    monkeypatch.setattr(_text_lines, "_BLOCK_CHARACTERS", request.param)

    def load(text, name="scan.txt", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return io.read(tmp_path / name, **options)

    return load


def assert_is_the_sample(cloud, name="label"):
    assert_array_equal(cloud.positions, np.array(POSITIONS), strict=True)
    assert list(cloud.attributes) == [name]
    assert_array_equal(cloud.attributes[name], np.int64(LABELS), strict=True)


def quoted(text):
    return re.sub(r"[^,\n]+", r'"\g<0>"', text)


HABITS = {
    "commas": lambda text: text,
    "commas and spaces": lambda text: text.replace(",", ", "),
    "semicolons": lambda text: text.replace(",", ";"),
    "bars": lambda text: text.replace(",", "|"),
    "tabs": lambda text: text.replace(",", "\t"),
    "runs of tabs": lambda text: text.replace(",", "\t\t"),
    "spaces": lambda text: text.replace(",", " "),
    "aligned": lambda text: "  " + text.replace(",", "    ").replace("\n", " \n  "),
    "decimal comma, semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "decimal comma, tabs": lambda text: text.replace(",", "\t").replace(".", ","),
    "decimal comma, spaces": lambda text: text.replace(",", " ").replace(".", ","),
    "decimal comma, quotes": lambda text: quoted(text).replace(".", ","),
    "quotes": quoted,
    "quotes and spaces": lambda text: quoted(text).replace(",", ", "),
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "title": lambda text: "2024 survey of Li\u00e8ge\nOrigin: 1.5, 2, 0\n\n" + text,
    "spreadsheet's title": lambda text: "sep=,\nTile 12,,,\n,,,\n" + text + ",,,\n",
    "blank rows": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "comments": lambda text: text.replace("\n", "\n# 1, 2.5\n// checked\n"),
    "count": lambda text: "3\n" + text,
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "one trailing separator": lambda text: text.replace("2000\n", "2000,\n"),
    "integers as floats": lambda text: text.replace("2000", "2.000000e+03"),
    "minus sign": lambda text: text.replace("-", "\u2212"),
}


@pytest.mark.parametrize("habit", HABITS)
def test_each_way_of_saving_gives_the_same_cloud(load, habit):
    assert_is_the_sample(load(HABITS[habit](HEADER + ROWS)))
    assert_is_the_sample(load(HABITS[habit](ROWS)), "column_4")
    assert_is_the_sample(load(HABITS[habit](ROWS), columns=[*"xyz", "label"]))


@pytest.mark.parametrize(
    "header",
    [
        "X,Y,Z,label",
        "//X,Y,Z,label",
        "//X,Y,Z,label\n3",
        "# x y z label",
        "#x,y,z,label",
        "X (m),Y (m),Z[m],label",
        "Easting,Northing,Elevation,label",
        "Origin 100 200 0\nx,y,z,label",
        "Points as x y z\nfrom Ann\nx,y,z,label",
        "x,y,z,label\n# x y z are in metres",
    ],
)
def test_headers(load, header):
    assert_is_the_sample(load(f"{header}\n{ROWS}"))


def test_coordinates_are_found_by_name(load):
    cloud = load(",Z,height,y,x,1,2,3,4\n0,3,9,2,1,5,6,7,8\n")
    assert cloud.positions.tolist() == [[1, 2, 3]]
    assert list(cloud.attributes) == ["column_1", "height", "1", "2", "3", "4"]


@pytest.mark.parametrize("header", ["", "a,b,c,d\n", "x,y,z,other\n", "x y z in metres, roughly\n"])
@pytest.mark.filterwarnings("ignore:.*elsewhere than the header")
def test_columns_override_a_header(load, header):
    cloud = load(header + ROWS, columns=["y", "x", "z", "label"])
    assert_array_equal(cloud.positions[:, [1, 0, 2]], POSITIONS)
    assert list(cloud.attributes) == ["label"]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("x y z", "3 columns are named .* line 2 has 4"),
        ("x y z a b", "5 columns are named .* line 2 has 4"),
        ("x y a b", "coordinate 'z' is missing"),
        ("x y z z", "two fields have the name 'z'"),
    ],
)
def test_columns_that_do_not_fit(load, columns, cause):
    with pytest.raises(ValueError, match=cause):
        load(HEADER + ROWS, columns=columns.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3\n\n4,5\n", "line 3 has 2 values, but the table has 3"),
        ("1,2,3\n4,5,6,7\n", "line 2 has 4 values"),
        ("1,2,3,\n4,5,6,7\n", "line 2 has 4 values"),
        ("1 2 3\n4\n", "line 2 has 1 values"),
        ("1 2\n4 5 6\n", "line 1 has 2 of the 3"),
        ("1,2,abc\n4,5,6\n", "line 1 has 'abc' in column 'z'"),
        ("abc,2,3\n4,5,6\n", "line 1 has 'abc' in column 'x'"),
        ("a,b,3\n4,5,6\n", "line 1 may be a title or a bad row"),
        ("0.x5,2\n4,5,6\n", "line 1 may be a title or a bad row"),
        ("1,2,3,a,b,c,d\n4,5,6,a,,,\n7,8\n", "line 3 has 2 values, but the table has 7"),
        ("x,y,z\nm,m,m\n4,5,6\n", "line 2 has 'm'"),
        ("1,2,3\n#N/A,#N/A,#N/A\n", "line 2 has '#N/A'"),
        ("1,2,3\n#####,5,6\n", "line 2 has '#####'"),
        ("1,2,3\nTotal,2,3\n", "line 2 has 'Total'"),
        ("1,2,3\n1_0,2,3\n", "line 2 has '1_0'"),
        ("1,2,3,oops\n4,5,6,7\n", "line 1 has 'oops' in column 'column_4'"),
        ("1,2,3,7\n4,5,6,oops\n", "line 2 has 'oops' in column 'column_4'"),
        ("1,2,3\n4,,6\n", "line 2 has no value for 'y'"),
        ("1\t2\t3\t4\n5\t\t6\t7\n", "line 2 has no value for 'y'"),
        ('1,2,3\n4,5,"6\n7"\n', "line 2 has a quote that is not closed|line 3"),
        ("1 2 3\n\0\0\0\0", "line 2 has a zero byte"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 1 names 3 columns .* line 2 has 6"),
        ("10,05,2,5,3,5\n", "commas both between and within"),
        ("1,234\t5,678\t9,012\n", "decimal marks or thousands separators"),
        ("1.5\t2\t3\n4\t5\t1,234\n", "line 2 has a comma .* line 1 a point"),
        ('1.5,2,"1,234"\n', "one decimal mark"),
        ("1.234,5;2;3\n", "line 1 has '1.234,5'.* thousands"),
        ("770 500,5\t6 277 500,5\t3\n", "line 1 has '770 500,5'.* thousands"),
        ("770\xa0500 277\xa0500 3\n", "line 1 has a space within a number"),
        ("id,E,N,H\n1,2,3,4\n", "line 1 may name the columns .*--columns"),
        ("# id x y h\n1 2 3 4\n", "line 1 may name the columns"),
        ("x y z a a\n1 2 3 4 5\n", "two fields have the name 'a'"),
        ("x y height elevation\n1 2 3 4\n", "could be 'z'"),
        ("x y z\n1 2 3\ny x z\n4 5 6\n", "line 3 has 'y'"),
        ("//x y z\n1 2 3\n//y x z\n4 5 6\n", "line 3 names the columns anew"),
        ("3\n1 2 3\n4 5 6\n", "line 1 claims 3 points, but 2 follow"),
        ("1\n1 2 3\n4 5 6\n", "line 1 claims 1 points, but 2 follow"),
        ("2\n1 2 3\n1\n4 5 6\n", "line 1 claims 2 points, but 1 follow"),
        ("5\n", "line 1 claims 5 points, but 0 follow"),
        ("Only words.\n", "no row of numbers"),
        ("\n\n", "no row of numbers"),
        ("H\u00f6he\n1 2 3\n".encode("latin-1"), "not UTF-8"),
        ("1 2 3\n".encode("utf-16"), "not UTF-8"),
        ("1 2 3\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(load, text, cause):
    with pytest.raises(ValueError, match=f"scan.txt: .*({cause})"):
        load(text)


def test_a_later_row_can_show_that_commas_are_decimal_marks(load):
    assert load("1,234\t5,678\t9,012\n1,5\t2\t3\n").positions[0].tolist() == [1.234, 5.678, 9.012]


def test_missing_values_and_other_spellings(load):
    cloud = load("x,y,z,a,b\n1,2,3,,True\nnan,-nan(ind),1.#INF,NA,False\n4,5,6,7,True\n")
    assert_array_equal(cloud.positions, [[1, 2, 3], [np.nan, np.nan, np.inf], [4, 5, 6]])
    assert_array_equal(cloud.attributes["a"], [np.nan, np.nan, 7])
    assert cloud.attributes["b"].tolist() == [1, 0, 1]


def test_joined_files_and_pts_with_several_scans(load):
    assert len(load(2 * ("\ufeff" + HEADER + ROWS))) == 6
    assert load("1\n1 2 3\n0\n2\n4 5 6\n7 8 9\n", "a.pts").positions[:, 0].tolist() == [1, 4, 7]


@pytest.mark.filterwarnings("ignore:.*is left out")
@pytest.mark.parametrize("words", [1, 5])
def test_joined_files_whose_rows_start_with_words(load, words):
    header = "".join(f"word{i}," for i in range(words)) + "x,y,z\n"
    row = "oak," * words + "1,2,3\n"
    assert len(load(header + row + header + 1200 * row)) == 1201


@pytest.mark.parametrize("row", ["512,125 403,25 7", "512.125 403.25\t7", "512.125\t403.25 7"])
def test_rows_that_another_separator_would_split_too(load, row):
    assert load(row).positions.tolist() == [[512.125, 403.25, 7]]


def test_a_column_of_words_is_left_out_but_never_overwritten(load, tmp_path):
    with pytest.warns(UserWarning, match="is left out") as caught:
        cloud = load('id,x,y,z,note,n\n#1,1.5,2,3,,7\nP2,4,5,6,"oak, 2,5 m",8\n')
    assert [str(warning.message).split("'")[1] for warning in caught] == ["id", "note"]
    assert cloud.positions.tolist() == [[1.5, 2, 3], [4, 5, 6]]
    assert {name: values.tolist() for name, values in cloud.attributes.items()} == {"n": [7, 8]}
    for call in (io.write, io.check_writable):
        with pytest.raises(ValueError, match="would lose the column 'id' and the column 'note'"):
            call(tmp_path / "scan.txt", cloud)
    with pytest.warns(UserWarning, match="without the column 'id'"):
        io.write(tmp_path / "other.txt", cloud)


def test_colours_get_the_type_that_viewers_expect(load):
    attributes = load("x y z red Green blue\n1 2 3 255 256 0.5\n").attributes
    assert [values.dtype.name for values in attributes.values()] == ["uint8", "uint16", "float64"]


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: "1 2 3\n" + "1" * 3_000_000, "line 2 is longer than the limit of 100,000"),
        (lambda: "1 " * 2001, "2,001 columns, and the limit is 2,000"),
        (lambda: "A title\n" * 1001 + "1 2 3\n", "limit of 1,000 lines"),
        (lambda: ("title" * 10_000 + "\n") * 30 + "1 2 3\n", "1,000,000 characters"),
        (lambda: "1 2 3\n" + (" " * 99 + "\n") * 120_000, "limit of 10,000,000 characters"),
        (lambda: "1 2 3\n" + "#\n" * 100_002, "limit of 100,000 lines"),
    ],
)
def test_limits(tmp_path, suffix, text, cause):
    path, data = tmp_path / f"a.txt{suffix}", text().encode()
    path.write_bytes(gzip.compress(data, 1) if suffix else data)
    with pytest.raises(ValueError, match=cause):
        io.read(path)


def test_a_table_just_within_the_limits(load):
    assert len(load("A title\n" * 1000 + "1 " * 2000).attributes) == 1997


def test_damaged_gzip(load):
    whole = gzip.compress(ROWS.encode())
    assert_is_the_sample(load(whole, "a.CSV.GZ"), "column_4")
    for data in (whole[:-9], whole[:-8] + bytes(8), whole[:12] + b"\xff" * 40, ROWS.encode()):
        with pytest.raises(ValueError, match="gzip data is truncated or damaged"):
            load(data, "a.csv.gz")


@pytest.mark.parametrize("suffix", [".txt", ".csv", ".xyz.gz", ".pts"])
def test_every_bit_comes_back(rng, load, tmp_path, suffix):
    positions = rng.normal(size=(6, 3)) * 10.0 ** rng.integers(-300, 300, (6, 3))
    positions[0] = np.nan, np.inf, 5e-324
    attributes = {
        "signed": np.array([0, -(2**63), 2**63 - 1, 2**53 + 1, -1, 7]),
        "unsigned": np.array([0, 2**64 - 1, 2**63, 2**53 + 1, 1, 7], np.uint64),
        "real": np.array([1, 2, 0.1, 1e300, np.nan, -np.inf]),
    }
    io.write(tmp_path / f"a{suffix}", io.PointCloud(positions, attributes))
    cloud = io.read(tmp_path / f"a{suffix}")
    assert_array_equal(cloud.positions, positions)
    for name, values in attributes.items():
        assert_array_equal(cloud.attributes[name], values, strict=True)


@pytest.mark.parametrize(
    ("suffix", "name", "text"),
    [
        (".csv", "column_4", "x,y,z,column_4\n1.5,2.0,3.0,6\n"),
        (".txt", "label", "x y z label\n1.5 2.0 3.0 6\n"),
        (".xyz", "column_4", "1.5 2.0 3.0 6\n"),
        (".pts", "column_4", "1\n1.5 2.0 3.0 6\n"),
        (".pts", "label", "1\nx y z label\n1.5 2.0 3.0 6\n"),
    ],
)
def test_what_is_written(tmp_path, suffix, name, text):
    cloud = io.PointCloud([[1.5, 2, 3]], {name: [6]})
    io.write(tmp_path / f"a{suffix}", cloud)
    io.write(tmp_path / f"a{suffix}.gz", cloud)
    assert (tmp_path / f"a{suffix}").read_text() == text
    assert gzip.decompress((tmp_path / f"a{suffix}.gz").read_bytes()).decode() == text


@pytest.mark.parametrize("suffix", [".csv", ".txt", ".npy", ".npz"])
@pytest.mark.parametrize("n", [0, 2])
def test_names_stay_text(tmp_path, suffix, n):
    names = ["=1+1", "+a", "-b", "@SUM(A1)", "'=c", "'d", "a,b", "a;b", "a|b", "a b", 'say "hi"']
    names += ["H\u00f6he", "\u9ad8\u3055", "1", "2.5", "nan", "#n", "X", "height", "file"]
    path = tmp_path / f"a{suffix}"
    io.write(path, io.PointCloud(np.ones((n, 3)), {name: np.arange(n) for name in names}))
    assert list(io.read(path).attributes) == names
    if suffix == ".csv":
        header = next(csv.reader(path.read_text("utf-8").splitlines()))
        assert len(header) == 3 + len(names)
        assert not any(cell.startswith(tuple("=+-@")) for cell in header)


PROSE = "Survey notes\nThe columns are x y z and class, such as\n1.5 2.5 3.5 2\nAsk Ann for more.\n"


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.txt", ROWS.encode(), True),
        ("a.CSV", HEADER.encode(), True),
        ("a.txt", ("A long title\n" * 20 + ROWS).encode(), True),
        ("a.csv.gz", gzip.compress(ROWS.encode()), True),
        ("damaged.csv", (ROWS + "oops\n").encode(), True),
        ("damaged.csv", (HEADER + "a,b,c,d\n").encode(), True),
        ("damaged.csv", ROWS.encode("utf-16"), True),
        ("damaged.csv.gz", gzip.compress(ROWS.encode())[:20], True),
        ("damaged.txt", b"", True),
        ("damaged.xyz", PROSE.encode(), True),
        ("damaged.laz", b"", True),
        ("000000.bin", bytes(16), True),
        ("000000.label", bytes(4), False),
        ("README.txt", PROSE.encode(), False),
        ("README.txt", PROSE.encode("utf-16"), False),
        ("README.txt.gz", gzip.compress(PROSE.encode()), False),
        ("tiles.csv", b"file,surveyor,year\na.laz,Ann,2024\n", False),
        ("._a.laz", b"", False),
        ("a.tar.gz", b"", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_which_files_of_a_folder_are_clouds(tmp_path, name, data, expected):
    (tmp_path / name).write_bytes(data)
    assert files.is_cloud(tmp_path / name) == expected


def test_names_of_results():
    for name in ("a.LAZ", "a.copc.laz", "a.txt.gz", "a.pts", "a.npz"):
        assert files.result_name(f"in/{name}") == name
    assert files.result_name("in/a.b.E57") == "a.b.ply"
    assert files.result_name("000000.bin") == "000000.ply"


def test_columns_that_contradict_the_header_are_followed_with_a_warning(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,y,x,z\n1,2,3,4\n")
    with pytest.warns(UserWarning, match="put x, y or z elsewhere than the header 'id', 'y'"):
        assert io.read(path, columns=["x", "y", "z", "c"]).positions.tolist() == [[1, 2, 3]]


def test_a_title_is_not_lost_by_writing_in_place(tmp_path):
    (path := tmp_path / "a.xyz").write_text(text := "# Site 12, EPSG:25832\n1 2 3\n")
    with pytest.raises(ValueError, match="would lose the title and comments"):
        io.write(path, io.read(path))
    assert path.read_text() == text
