"""PLY: a header that describes the elements, whose vertices NumPy reads."""

import functools
import io
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from tf_flexops.io import _table
from tf_flexops.io._values import first_misfit, split_columns
from tf_flexops.io.cloud import PointCloud, Source

_BYTE_ORDERS = {"ascii": "<", "binary_little_endian": "<", "binary_big_endian": ">"}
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
# Many writers name a type by its size, as NumPy does, and some use sizes that PLY lacks.
_TYPES = {name: code for code, name in _TYPE_NAMES.items()} | {
    np.dtype(code).name: code for code in (*_TYPE_NAMES, "i8", "u8", "f2")
}


@dataclass
class _Element:
    name: str
    count: int
    # For a list, `properties` has the type of its length and `lists` that of its items.
    properties: dict[str, np.dtype] = field(default_factory=dict)
    lists: dict[str, np.dtype] = field(default_factory=dict)


def read(file: BinaryIO) -> PointCloud:
    elements, is_text = _read_header(file)
    names = [element.name for element in elements]
    if "vertex" not in names:
        raise ValueError(f"there is no 'vertex' element, only {names}")
    index = names.index("vertex")
    vertex = elements[index]
    axes = _table.find_axes(vertex.properties)
    for name in vertex.lists:
        raise ValueError(f"the vertex property {name!r} is a list, which is not supported")
    dtype = np.dtype(list(vertex.properties.items()))
    before = [element for element in elements[:index] if element.count]
    after = [element for element in elements[index + 1 :] if element.count]

    for element in before:
        if not is_text and element.lists:
            raise ValueError(
                f"the {element.name!r} lists come before the vertices, which is not supported"
            )
        _skip(file, element, is_text)
    rows = (_table.text_rows if is_text else _table.binary_rows)(file, dtype, vertex.count)
    extras = tuple(f"the {element.name!r} elements" for element in before + after)
    cloud = _table.gather(rows, dtype, vertex.count, Source(extras=extras, axes=axes))
    for element in after:
        _skip(file, element, is_text)
    if is_text or not any(element.lists for element in after):
        _table.require_only_padding(file, vertex.count)
    return cloud


def _read_header(file: BinaryIO) -> tuple[list[_Element], bool]:
    lines = _table.header_lines(file, "end_header")
    lines = [line for line in lines if not line.startswith(("comment", "obj_info"))]
    if lines[0].lower() != "ply":
        raise ValueError(f"a PLY file starts with 'ply', got {lines[0][:40]!r}")
    match lines[1].split():
        case ["format", encoding, *_] if encoding in _BYTE_ORDERS:
            pass
        case _:
            raise ValueError(f"the format must be one of {(*_BYTE_ORDERS,)}, got {lines[1][:40]!r}")
    elements: dict[str, _Element] = {}
    for line in lines[2:-1]:
        try:
            _declare(elements, line.split(), _BYTE_ORDERS[encoding])
        except ValueError as error:
            raise ValueError(f"the header's line {line[:80]!r} {error}") from error
    return list(elements.values()), encoding == "ascii"


def _declare(elements: dict[str, _Element], words: list[str], byte_order: str) -> None:
    """Adds what one line of the header declares."""
    match words:
        case ["element", name, count] if count.removeprefix("+").isdecimal():
            if name in elements:
                raise ValueError("repeats a name")
            elements[name] = _Element(name, int(count))
            return
        case ["element", _, count] if count.startswith("-"):
            raise ValueError("has a negative count")
        case ["property", "list", length, item, *rest] if elements and rest:
            kinds = [length, item]
        case ["property", kind, *rest] if elements and rest and kind != "list":
            kinds = [kind]
        case _:
            raise ValueError("is malformed")
    # CloudCompare has written names of several words.
    element, name = next(reversed(elements.values())), " ".join(rest)
    if name in element.properties:
        raise ValueError("repeats a name")
    for kind, types in zip(kinds, (element.properties, element.lists), strict=False):
        if kind not in _TYPES:
            raise ValueError(f"names the unknown type {kind[:40]!r}")
        types[name] = np.dtype(byte_order + _TYPES[kind])


def _skip(file: BinaryIO, element: _Element, is_text: bool) -> None:
    """Passes over an element, or in a binary file over the fewest bytes that it can take."""
    name, count = element.name, element.count
    if is_text:
        lines = itertools.islice(_table.text_lines(file), min(count, _table.bytes_left(file)))
        complete = sum(1 for _ in lines) == count
    else:
        size = count * sum(dtype.itemsize for dtype in element.properties.values())
        for key, item in element.lists.items():
            if name == "face" and key in ("vertex_indices", "vertex_index"):
                size += count * 3 * item.itemsize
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
    # A name in the header is one word.
    stored = [(_table.stored_name(name, r"\s"), values) for name, values in attributes]
    dtype, columns = _table.lay_out(cloud.positions, ("x", "y", "z"), stored)
    lines = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(cloud)}",
        *(f"property {_TYPE_NAMES[dtype[n].str[1:]]} {n}" for n in dtype.names or ()),
        "end_header\n",
    ]
    notes = _table.renamings([name for name, _ in attributes], dtype)
    return functools.partial(
        _table.write_rows, header="\n".join(lines), dtype=dtype, columns=columns, notes=notes
    )


def _without_64_bit_integers(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" or values.dtype.itemsize < 8:
        return values
    for dtype in (np.int32, np.uint32, np.float64):
        if (misfit := first_misfit(values, dtype)) is None:
            return values.astype(dtype)
    raise ValueError(f"{name!r} has the value {misfit}, but PLY has no 64-bit integers")
