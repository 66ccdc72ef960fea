"""PLY: trimesh reads the header and NumPy the vertices."""

import functools
import io
import itertools
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

# trimesh's whole-file loader refuses binary meshes that mix triangles and quads, and wraps
# integers in text files without a word. Its exporter narrows coordinates to float32.
from trimesh.exchange.ply import _parse_header

from tf_flexops.io import _table
from tf_flexops.io._values import first_misfit, split_columns
from tf_flexops.io.cloud import PointCloud, Source

_ENCODINGS = ("ascii", "binary_little_endian", "binary_big_endian")
_TYPE_NAMES = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
    "i4": "int",
    "u4": "uint",
    "f4": "float",
    "f8": "double",
}
# trimesh describes a list property as its length's type, this mark, and its items' type.
_LIST = ", ($LIST,)"

Element = dict[str, Any]


def read(file: BinaryIO) -> PointCloud:
    elements, is_text = _read_header(file)
    if "vertex" not in elements:
        raise ValueError(f"there is no 'vertex' element, only {list(elements)}")
    count, properties = elements["vertex"]["length"], elements["vertex"]["properties"]
    axes = _table.find_axes(properties)
    if lists := _lists(elements["vertex"]):
        raise ValueError(f"the vertex property {lists[0]!r} is a list, which is not supported")
    dtype = np.dtype(list(properties.items()))
    others = [name for name, element in elements.items() if name != "vertex" and element["length"]]
    before = [
        name for name in others if list(elements).index(name) < list(elements).index("vertex")
    ]
    after = others[len(before) :]

    for name in before:
        if not is_text and _lists(elements[name]):
            raise ValueError(f"the {name!r} lists come before the vertices, which is not supported")
        _skip(file, name, elements[name], is_text)
    rows = (_table.text_rows if is_text else _table.binary_rows)(file, dtype, count)
    source = Source(extras=tuple(f"the {name!r} elements" for name in others), axes=axes)
    cloud = _table.gather(rows, dtype, count, source)
    for name in after:
        _skip(file, name, elements[name], is_text)
    if is_text or not any(_lists(elements[name]) for name in after):
        _table.require_only_padding(file, count)
    return cloud


def _read_header(file: BinaryIO) -> tuple[dict[str, Element], bool]:
    lines = _table.header_lines(file, "end_header")
    lines = [line for line in lines if not line.startswith(("comment", "obj_info"))]
    if lines[0].lower() != "ply":
        raise ValueError(f"a PLY file starts with 'ply', got {lines[0][:40]!r}")
    if lines[1].split()[:2] not in [["format", encoding] for encoding in _ENCODINGS]:
        raise ValueError(f"the format must be one of {_ENCODINGS}, got {lines[1][:40]!r}")
    try:
        elements, is_text, _ = _parse_header(io.BytesIO("\n".join(lines).encode()))
    except KeyError as error:
        raise ValueError(f"the header names the unknown type {error}") from error
    except (ValueError, IndexError) as error:
        raise ValueError(
            f"the header is malformed; a name is one word and a count a number ({error})"
        ) from error
    # trimesh passes over these, which would shift every later value.
    understood = sum(1 + len(element["properties"]) for element in elements.values())
    if understood != len(lines[2:-1]):
        raise ValueError("a line of the header is malformed or repeats a name")
    if any(element["length"] < 0 for element in elements.values()):
        raise ValueError("the header has a negative count")
    return elements, is_text


def _lists(element: Element) -> list[str]:
    return [name for name, kind in element["properties"].items() if _LIST in kind]


def _skip(file: BinaryIO, name: str, element: Element, is_text: bool) -> None:
    """Passes over an element, or in a binary file over the fewest bytes that it can take."""
    count = element["length"]
    if is_text:
        complete = sum(1 for _ in itertools.islice(_table.text_lines(file), count)) == count
    else:
        size = 0
        for key, kind in element["properties"].items():
            first, _, item = kind.partition(_LIST)
            size += count * np.dtype(first).itemsize
            if item and name == "face" and key in ("vertex_indices", "vertex_index"):
                size += count * 3 * np.dtype(item).itemsize
        if complete := size <= _table.bytes_left(file):
            file.seek(size, io.SEEK_CUR)
    if not complete:
        raise ValueError(f"the file is truncated: it ends within its {count} {name!r} elements")


def keeps(source: Source) -> bool:
    return False


def check_classes(codes: np.ndarray, source: Source) -> None:
    _without_64_bit_integers("classification", codes)


def prepare(cloud: PointCloud) -> Callable[[BinaryIO], None]:
    attributes = [
        column
        for name, values in cloud.attributes.items()
        for column in split_columns(name, _without_64_bit_integers(name, values))
    ]
    dtype, columns = _table.lay_out(cloud.positions, ("x", "y", "z"), attributes)
    lines = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(cloud)}",
        *(f"property {_TYPE_NAMES[dtype[n].str[1:]]} {n}" for n in dtype.names or ()),
        "end_header\n",
    ]
    return functools.partial(
        _table.write_rows, header="\n".join(lines), dtype=dtype, columns=columns
    )


def _without_64_bit_integers(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" or values.dtype.itemsize < 8:
        return values
    for dtype in (np.int32, np.uint32, np.float64):
        if (misfit := first_misfit(values, dtype)) is None:
            return values.astype(dtype)
    raise ValueError(f"{name!r} has the value {misfit}, but PLY has no 64-bit integers")
