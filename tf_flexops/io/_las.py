"""Reading LAS, LAZ and COPC, through laspy and lazrs."""

from dataclasses import dataclass
from typing import BinaryIO

import laspy
import lazrs
import numpy as np
from laspy.point.dims import DimensionInfo

from tf_flexops.io import _las_records
from tf_flexops.io._las_records import Record
from tf_flexops.io._table import bytes_left, too_few, too_many
from tf_flexops.io._values import blocks
from tf_flexops.io.cloud import PointCloud, Source

AXES = ("X", "Y", "Z")
# More than the chunk table of a LAZ file without points takes.
_EMPTY_LAZ_BYTES = 512


@dataclass(frozen=True, kw_only=True)
class LasSource(Source):
    header: laspy.LasHeader
    vlrs: list[Record]
    evlrs: list[Record]


def is_scaled(field: DimensionInfo) -> bool:
    # A scale of 1 is ignored, since float64 would round 64-bit integers.
    return field.is_scaled and bool(np.any(field.scales != 1) or np.any(field.offsets != 0))


def stored_values(points: laspy.PackedPointRecord, field: DimensionInfo) -> np.ndarray:
    """A writable view of a field, before any scale."""
    return points[field.name] if field.is_standard else points.array[field.name]


def read(file: BinaryIO) -> PointCloud:
    if (signature := file.read(4)) != b"LASF":
        raise ValueError(f"a LAS or LAZ file starts with b'LASF', got {signature!r}")
    vlrs = _las_records.read_vlrs(file)
    file.seek(0)
    try:
        reader = laspy.LasReader(file, closefd=False, read_evlrs=False)
    except laspy.errors.PointFormatNotSupported as error:
        raise ValueError(f"there is no LAS point format {error}") from error
    except (laspy.LaspyException, ArithmeticError) as error:
        raise ValueError(f"the header is invalid: {error}") from error
    header = reader.header
    if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
        raise ValueError(f"the scales {header.scales} or offsets {header.offsets} are invalid")
    try:
        _check_count(file, header)
        evlrs = _las_records.read_evlrs(file, header)
        file.seek(header.offset_to_point_data)
        positions, attributes = _read_points(reader)
    except lazrs.LazrsError as error:
        raise ValueError(
            f"the {header.point_count} points that the header claims cannot be decompressed; "
            f"the file is truncated or damaged ({error})"
        ) from error
    source = LasSource(extras=_describe(vlrs + evlrs), header=header, vlrs=vlrs, evlrs=evlrs)
    return PointCloud(positions, attributes, source)


def _check_count(file: BinaryIO, header: laspy.LasHeader) -> None:
    """laspy would return a short cloud, or first set memory aside for any claim."""
    count = header.point_count
    file.seek(header.offset_to_point_data)
    size = bytes_left(file)
    if header.number_of_evlrs:
        size = min(size, header.start_of_first_evlr - file.tell())
    # A writer that was interrupted leaves its points behind a count of 0.
    slack = _EMPTY_LAZ_BYTES if header.are_points_compressed else header.point_format.size
    if not count and size >= slack:
        raise too_many(count)
    if not header.are_points_compressed:
        if (room := max(size, 0) // header.point_format.size) < count:
            raise too_few(count, room)
    elif count:
        settings = header.vlrs.get("LasZipVlr")
        if not settings:
            raise ValueError("the points are compressed, but the LASzip record is missing")
        chunks = lazrs.read_chunk_table(file, lazrs.LazVlr(settings[0].record_data))
        if (room := sum(points for points, _ in chunks)) < count:
            raise too_few(count, f"at most {room}")


def _read_points(reader: laspy.LasReader) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    header = reader.header
    count = header.point_count
    fields = [field for field in header.point_format.dimensions if field.name not in AXES]
    positions = np.empty((count, 3))
    attributes = {}
    for field in fields:
        dtype = field.dtype or np.dtype(np.uint8)  # Bit fields have no type.
        base = np.float64 if is_scaled(field) else dtype.base
        attributes[field.name] = np.empty((count, *dtype.shape), base)
    for rows in blocks(count):
        points = reader.read_points(rows.stop - rows.start)
        for i, axis in enumerate(AXES):
            positions[rows, i] = points.array[axis] * header.scales[i] + header.offsets[i]
        for field in fields:
            values = np.asarray(stored_values(points, field))
            if is_scaled(field):
                values = values * field.scales + field.offsets
            attributes[field.name][rows] = values
    return positions, attributes


def _describe(records: list[Record]) -> tuple[str, ...]:
    extras = set()
    for record in records:
        user = record.key[0].decode(errors="replace")
        if user in ("LASF_Projection", "liblas"):
            extras.add("the coordinate system")
        elif record.key != _las_records.EXTRA_BYTES:
            extras.add(f"the {user!r} records")
    return tuple(sorted(extras))
