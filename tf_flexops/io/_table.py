"""What PLY and PCD share: a text header, then one row for each point, as text or bytes."""

import contextlib
import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from tf_flexops.io._values import (
    blocks,
    first_misfit,
    require_distinct,
    require_fit,
    standard_spelling,
    stored_type,
)
from tf_flexops.io.cloud import PointCloud, Source

Columns = list[tuple[str, np.ndarray]]

# A file of another kind is refused after this many bytes.
_LONGEST_HEADER = 1 << 20


def header_lines(file: BinaryIO, last: str) -> list[str]:
    """The lines that are not blank, up to the one whose first word is `last`."""
    lines = []
    while raw := file.readline(_LONGEST_HEADER - file.tell()):
        if line := raw.decode("utf-8-sig", "replace").strip():
            lines.append(line)
            if line.split()[0] == last:
                return lines
    raise ValueError(f"found no {last!r} line, so the file is truncated or of another format")


def bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def find_axes(names: Iterable[str]) -> tuple[str, ...]:
    """The coordinates' stored names. PDAL writes them in upper case."""
    names = list(names)
    for axis in "xyz":
        if axis not in names and axis.upper() not in names:
            raise ValueError(f"the coordinate {axis!r} is missing; the fields are {names}")
    return tuple(axis if axis in names else axis.upper() for axis in "xyz")


def too_few(count: int, found: int | str) -> ValueError:
    return ValueError(
        f"the header claims {count} points, but the file holds {found}; "
        "it is truncated or the header is wrong"
    )


def too_many(count: int) -> ValueError:
    return ValueError(f"the file holds more data than the {count} points that its header claims")


def binary_rows(file: BinaryIO, dtype: np.dtype, count: int) -> Iterator[np.ndarray]:
    """Blocks of rows. The count is checked at once, before memory is set aside for it."""
    if (room := bytes_left(file) // dtype.itemsize) < count:
        raise too_few(count, room)
    sizes = ((rows.stop - rows.start) * dtype.itemsize for rows in blocks(count))
    return (np.frombuffer(file.read(size), dtype) for size in sizes)


def require_only_padding(file: BinaryIO, count: int) -> None:
    # PCL pads its files with zeros, and some writers end with a newline.
    if file.read(1 << 16).strip(b"\0\r\n "):
        raise too_many(count)


def text_lines(file: BinaryIO) -> Iterator[bytes]:
    return filter(bytes.strip, file)


def text_rows(file: BinaryIO, dtype: np.dtype, count: int) -> Iterator[np.ndarray]:
    """Like `binary_rows`, for one point on each line."""
    values = sum(dtype[name].itemsize // dtype[name].base.itemsize for name in dtype.names or ())
    # A value takes at least a digit and a separator.
    if (room := (bytes_left(file) + 1) // (2 * values)) < count:
        raise too_few(count, f"at most {room}")
    return (_text_block(file, dtype, rows, count) for rows in blocks(count))


def _text_block(file: BinaryIO, dtype: np.dtype, rows: slice, count: int) -> np.ndarray:
    start = file.tell()
    lines = list(itertools.islice(text_lines(file), rows.stop - rows.start))
    if rows.start + len(lines) < rows.stop:
        raise too_few(count, rows.start + len(lines))
    with contextlib.suppress(ValueError):
        return _parse(lines, dtype)
    texts = standard_spelling(b"".join(lines).decode("latin-1")).split("\n")[: len(lines)]
    with contextlib.suppress(ValueError):
        return _parse(texts, dtype)
    # The search for the first bad line halves the block, so it costs one more reading of it.
    low, high = 0, len(texts)
    while True:
        middle = (low + high + 1) // 2
        try:
            _parse(texts[low:middle], dtype)
            low = middle
        except ValueError as error:
            if middle - low == 1:
                cause = _fault(texts[low], dtype) or error
                number = _line_number(file, start, low)
                raise ValueError(f"line {number} does not match the header: {cause}") from error
            high = middle


def _fault(line: str, dtype: np.dtype) -> str | None:
    """Why a line cannot be parsed. NumPy's own error would give it the wrong number."""
    values, wide = line.split(), _widened(dtype)
    columns = [name for name in wide.names or () for _ in np.ndindex(wide[name].shape)]
    if len(values) != len(columns):
        return f"it needs {len(columns)} values, and has {len(values)}"
    for name, value in zip(columns, values, strict=True):
        try:
            np.loadtxt([value], wide[name].base, comments=None)
        except ValueError:
            return f"{name!r} has the value {value!r}, which is no {dtype[name].base.name}"
    return None


def _widened(dtype: np.dtype) -> np.dtype:
    # Integers pass through float64 where it holds them, since "%f" writes 255 as 255.000000.
    names = dtype.names or ()
    narrow = [n for n in names if dtype[n].base.kind in "iu" and dtype[n].base.itemsize < 8]
    return np.dtype([(n, "f8" if n in narrow else dtype[n].base, dtype[n].shape) for n in names])


def _parse(lines: list[bytes] | list[str], dtype: np.dtype) -> np.ndarray:
    wide = _widened(dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "loadtxt: input contained no data")
        block = np.loadtxt(lines, wide, comments=None, ndmin=1)
    if len(block) != len(lines):
        raise ValueError("it has no values")
    for name in dtype.names or ():
        if wide[name].base.kind != dtype[name].base.kind:
            require_fit(name, block[name], "its type in the header", dtype[name].base)
    return block


def _line_number(file: BinaryIO, start: int, index: int) -> int:
    """The number of the line that is not blank and has `index` others between it and `start`."""
    file.seek(0)
    numbers = (n for n, line in enumerate(file, 1) if line.strip() and file.tell() > start)
    return next(itertools.islice(numbers, index, None))


def gather(rows: Iterable[np.ndarray], dtype: np.dtype, count: int, source: Source) -> PointCloud:
    """Joins blocks of rows into a cloud, with the fields that `dtype` names."""
    positions = np.empty((count, 3))
    attributes = {
        name: np.empty((count, *dtype[name].shape), dtype[name].base.newbyteorder("="))
        for name in dtype.names or ()
        if name not in source.axes
    }
    columns = {**dict(zip(source.axes, positions.T, strict=True)), **attributes}
    start = 0
    for block in rows:
        for name, column in columns.items():
            column[start : start + len(block)] = block[name]
        start += len(block)
    return PointCloud(positions, attributes, source)


def stored_name(name: str, forbidden: str) -> str:
    """The name with `_` for each character that matches `forbidden` or cannot be printed."""
    return re.sub(forbidden, "_", "".join(c if c.isprintable() else "_" for c in name))


def renamings(names: list[str], dtype: np.dtype) -> list[str]:
    """A warning for each attribute whose field has another name."""
    pairs = zip(names, (dtype.names or ())[3:], strict=True)
    return [f"the attribute {old!r} is written as {new!r}" for old, new in pairs if old != new]


def lay_out(
    positions: np.ndarray, axes: tuple[str, ...], attributes: Columns
) -> tuple[np.dtype, list[np.ndarray]]:
    """The type of a row, and the values of each of its fields."""
    # Many programs read only float32 coordinates, but map coordinates need float64.
    real = np.dtype("<f4" if first_misfit(positions, np.float32) is None else "<f8")
    fields: list[tuple] = [(axis, real) for axis in axes]
    fields += [(name, stored_type(values), values.shape[1:]) for name, values in attributes]
    require_distinct([field[0] for field in fields])
    return np.dtype(fields), [*positions.T, *(values for _, values in attributes)]


def write_rows(
    file: BinaryIO, header: str, dtype: np.dtype, columns: list[np.ndarray], notes: list[str]
) -> None:
    """Writes the file, and warns of `notes`, which a mere check of the cloud should not."""
    for note in notes:
        warnings.warn(note, stacklevel=4)
    file.write(header.encode())
    for rows in blocks(len(columns[0])):
        block = np.empty(rows.stop - rows.start, dtype)
        for name, column in zip(dtype.names or (), columns, strict=True):
            block[name] = column[rows]
        file.write(block.tobytes())
