"""Writing text tables, with as many digits as give each value back exactly."""

import contextlib
import gzip
import re
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from tf_flexops.io import _columns
from tf_flexops.io._text_lines import FORMULA, LONGEST_LINE
from tf_flexops.io._values import require_distinct, split_columns, stored_type
from tf_flexops.io.cloud import PointCloud, Source

_BLOCK_VALUES = 200_000


def keeps(source: Source) -> bool:
    return False


def check_classes(codes: np.ndarray, source: Source) -> None:
    """Text holds every integer."""


def prepare(cloud: PointCloud, kind: str, compressed: bool = False) -> Callable[[BinaryIO], None]:
    """`kind` is the extension, without that of gzip."""
    named = list(zip("xyz", cloud.positions.T, strict=True))
    for name, values in cloud.attributes.items():
        named += split_columns(name, values)
    names = [name for name, _ in named]
    _columns.require_few_columns(len(names), "the table")
    require_distinct(names)
    separator = "," if kind == ".csv" else " "
    header = separator.join(map(_header_cell, names))
    if len(header) > LONGEST_LINE:
        raise ValueError(f"the names pass the limit of {LONGEST_LINE:,} characters in a line")
    top = f"{len(cloud)}\n" if kind == ".pts" else ""
    # Most readers of XYZ and PTS expect no header, so they get one only if it says something.
    if kind in (".csv", ".txt") or names != _columns.numbered(len(names)) or not len(cloud):
        top += header + "\n"
    row = separator.join(["%r"] * len(names)) + "\n"
    step = _BLOCK_VALUES // len(names)

    def save(file: BinaryIO) -> None:
        # Without a name or a time, the same cloud gives the same bytes.
        packing = gzip.GzipFile("", "wb", 4, file, mtime=0) if compressed else None
        with packing or contextlib.nullcontext(file) as stream:
            stream.write(top.encode())
            for start in range(0, len(cloud), step):
                block = (values[start : start + step] for _, values in named)
                lists = (values.astype(stored_type(values)).tolist() for values in block)
                stream.write("".join(map(row.__mod__, zip(*lists, strict=True))).encode())

    return save


def _header_cell(name: str) -> str:
    if not name.isprintable() or name != name.strip():
        raise ValueError(
            f"the name {name!r} has a control character or a space at an end; rename the attribute"
        )
    # Quotes do not protect it from a spreadsheet that splits at another separator.
    if re.search(r'[,;][ "]*[=+\-@]', name):
        raise ValueError(f"a spreadsheet could run part of the name {name!r}; rename the attribute")
    if FORMULA.match(name):
        name = "'" + name
    return '"' + name.replace('"', '""') + '"' if re.search(r'[ ,;|"]', name) else name
