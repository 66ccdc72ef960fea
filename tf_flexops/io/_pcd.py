"""PCD: pypcd4 reads and composes the header and decompresses, and NumPy reads plain rows."""

import functools
import io
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pydantic
import pypcd4

from tf_flexops.io import _table
from tf_flexops.io._values import require_distinct
from tf_flexops.io.cloud import PointCloud, Source

_ORIGIN = (0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True, kw_only=True)
class PcdSource(Source):
    width: int
    height: int
    viewpoint: tuple[float, ...]
    names: tuple[str, ...] = ()


def read(file: BinaryIO) -> PointCloud:
    header, names = _read_header(file)
    count = header.points
    stored = _row_type(header, names)
    # Fields named "_" are padding.
    fields = [name for name in names if name != "_"]
    axes = _table.find_axes(fields)
    dtype = stored[fields]
    if any(dtype[axis].shape for axis in axes):
        raise ValueError("the coordinates must have a COUNT of 1")
    extras = []
    if header.viewpoint != _ORIGIN:
        extras.append("the viewpoint")
    if header.height > 1:
        extras.append(f"the {header.width} by {header.height} grid")
    source = PcdSource(
        extras=tuple(extras),
        axes=axes,
        width=header.width,
        height=header.height,
        viewpoint=header.viewpoint,
        names=tuple(names),
    )

    rows: Iterable[np.ndarray]
    if header.data == pypcd4.Encoding.ASCII:
        # pypcd4's own reader allows only single spaces between values.
        rows = _table.text_rows(file, stored, count)
    elif header.data == pypcd4.Encoding.BINARY:
        rows = _table.binary_rows(file, stored, count)
    else:
        return _table.gather(_decompress(file, header, stored), dtype, count, source)
    cloud = _table.gather(rows, dtype, count, source)
    _table.require_only_padding(file, count)
    return cloud


def _read_header(file: BinaryIO) -> tuple[pypcd4.MetaData, list[str]]:
    """The header, and the fields' names as stored. In the header they are numbered."""
    lines = {line.split()[0]: line for line in _table.header_lines(file, "DATA")}
    names = lines.get("FIELDS", "").split()[1:]
    require_distinct([name for name in names if name != "_"])
    # pypcd4 would stop at a character such as the bracket in CloudCompare's "Roughness_(0.5)".
    if names:
        lines["FIELDS"] = "FIELDS " + " ".join(f"field{i}" for i in range(len(names)))
    # Both differences from what pypcd4 expects are allowed by PCL, which defines the format.
    lines.setdefault("COUNT", "COUNT" + " 1" * len(names))
    if lines["DATA"].split()[1:] == ["ascii"]:
        lines.pop("VERSION", None)
    try:
        header = pypcd4.MetaData.parse_header(list(lines.values()))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0]).upper()
        got = f", got {lines[key]!r}" if key in lines else ""
        raise ValueError(f"the header's {key} is invalid: {first['msg']}{got}") from error
    except (ValueError, IndexError) as error:
        raise ValueError(f"the header is malformed: {error}") from error
    if len(lines["DATA"].split()) < 2:
        raise ValueError("the header's DATA line names no encoding; the file may be truncated")
    if not len(names) == len(header.size) == len(header.type) == len(header.count):
        raise ValueError("the header's FIELDS, SIZE, TYPE and COUNT differ in length")
    return header, names


def _row_type(header: pypcd4.MetaData, names: list[str]) -> np.dtype:
    fields = []
    for i, (name, kind, size, count) in enumerate(
        zip(names, header.type, header.size, header.count, strict=True)
    ):
        if size not in ((4, 8) if kind == "F" else (1, 2, 4, 8)):
            raise ValueError(f"field {name!r} has TYPE {kind} and SIZE {size}, which is no type")
        # No stored name has a space.
        key = f"padding {i}" if name == "_" else name
        fields.append((key, f"<{kind.lower()}{size}", (count,) if count > 1 else ()))
    return np.dtype(fields)


def _decompress(file: BinaryIO, header: pypcd4.MetaData, dtype: np.dtype) -> list[np.ndarray]:
    if header.points == 0:
        return []
    data = file.read()
    packed, unpacked = struct.unpack("<II", data[:8].ljust(8, b"\0"))
    if len(data) < 8 + packed:
        raise ValueError("the file is truncated: it ends within its compressed points")
    # pypcd4 would cut the columns in the wrong places.
    if unpacked < header.points * dtype.itemsize:
        raise _table.too_few(header.points, unpacked // dtype.itemsize)
    if unpacked > header.points * dtype.itemsize:
        raise _table.too_many(header.points)
    try:
        stream = io.BytesIO(header.compose_header().encode() + data)
        del data
        rows = pypcd4.PointCloud.from_fileobj(stream).pc_data.view(dtype)  # type: ignore[arg-type]
    except (ValueError, RuntimeError, TypeError) as error:
        raise ValueError(f"the compressed points are damaged: {error}") from error
    for name in dtype.names or ():
        # PCL keeps the values of a point's array together; pypcd4 takes them for columns.
        if dtype[name].shape:
            rows[name] = rows[name].T.copy().reshape(rows[name].shape)
    return [rows]


def keeps(source: Source) -> bool:
    return isinstance(source, PcdSource)


def check_classes(codes: np.ndarray, source: Source) -> None:
    """PCD has every integer type."""


def prepare(cloud: PointCloud) -> Callable[[BinaryIO], None]:
    source = cloud.source
    if not isinstance(source, PcdSource):
        source = PcdSource(width=len(cloud), height=1, viewpoint=_ORIGIN)
    # pypcd4 reads only plain names, so another is written only if it came from a PCD.
    attributes = [
        (name if name in source.names else _table.stored_name(name, r"[^\w.-]"), values)
        for name, values in cloud.attributes.items()
    ]
    dtype, columns = _table.lay_out(cloud.positions, source.axes, attributes)
    names = dtype.names or ()
    if "_" in names:
        raise ValueError("PCD takes a field named '_' for padding; rename the attribute")
    same_grid = source.width * source.height == len(cloud)
    header = pypcd4.MetaData.model_validate(
        {
            "fields": names,
            "size": [dtype[name].base.itemsize for name in names],
            "type": [dtype[name].base.kind.upper() for name in names],
            "count": [dtype[name].itemsize // dtype[name].base.itemsize for name in names],
            "points": len(cloud),
            "width": source.width if same_grid else len(cloud),
            "height": source.height if same_grid else 1,
            "viewpoint": source.viewpoint,
            "data": pypcd4.Encoding.BINARY,
        }
    )
    notes = _table.renamings(list(cloud.attributes), dtype)
    if dtype[0].itemsize == 8:
        notes.append(
            "the PCD's coordinates need 8 bytes each, and PCL's PointXYZ reads those as zeros; "
            "for PCL, subtract an origin and round the positions to float32"
        )
    return functools.partial(
        _table.write_rows, header=header.compose_header(), dtype=dtype, columns=columns, notes=notes
    )
