"""Reading LAS, LAZ and COPC, through laspy and lazrs."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import laspy
import lazrs
import numpy as np
from laspy.point.dims import DimensionInfo, get_sub_fields_dict
from laspy.point.packing import least_significant_bit_set

from tf_flexops.io import _las_records
from tf_flexops.io._las_count import check_count
from tf_flexops.io._las_records import Record
from tf_flexops.io._values import IN_CACHE, blocks
from tf_flexops.io.cloud import PointCloud, Source

AXES = ("X", "Y", "Z")
_FIRST_PROCESS = os.getpid()


@dataclass(frozen=True, kw_only=True)
class LasSource(Source):
    header: laspy.LasHeader
    vlrs: list[Record]
    evlrs: list[Record]


def laz_backend() -> laspy.LazBackend:
    """A forked process has none of lazrs's threads, and would wait for them forever."""
    is_forked = os.getpid() != _FIRST_PROCESS
    return laspy.LazBackend.Lazrs if is_forked else laspy.LazBackend.LazrsParallel


def is_scaled(field: DimensionInfo) -> bool:
    # A scale of 1 is ignored, since float64 would round 64-bit integers.
    return field.is_scaled and bool(np.any(field.scales != 1) or np.any(field.offsets != 0))


def bit_fields(point_format: laspy.PointFormat) -> dict[str, tuple[str, int]]:
    """For each field that shares a byte with others: that byte's name, and its lowest bit there."""
    return {
        name: (byte, least_significant_bit_set(field.mask))
        for name, (byte, field) in get_sub_fields_dict(point_format.id).items()
    }


def read(file: BinaryIO) -> PointCloud:
    reader = Reader(file)
    return reader.take(reader.header.point_count)


def read_source(file: BinaryIO) -> LasSource:
    """All of a file but its points."""
    return _source(file, *_open(file))


def _open(file: BinaryIO) -> tuple[laspy.LasReader, list[Record]]:
    if (signature := file.read(4)) != b"LASF":
        raise ValueError(f"a LAS or LAZ file starts with b'LASF', got {signature!r}")
    vlrs = _las_records.read_vlrs(file)
    file.seek(0)
    try:
        reader = laspy.LasReader(file, False, laz_backend(), read_evlrs=False)
    except laspy.errors.PointFormatNotSupported as error:
        raise ValueError(f"there is no LAS point format {error}") from error
    except (laspy.LaspyException, ArithmeticError) as error:
        raise ValueError(f"the header is invalid: {error}") from error
    header = reader.header
    if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
        raise ValueError(f"the scales {header.scales} or offsets {header.offsets} are invalid")
    return reader, vlrs


def _source(file: BinaryIO, reader: laspy.LasReader, vlrs: list[Record]) -> LasSource:
    evlrs = _las_records.read_evlrs(file, reader.header)
    return LasSource(extras=_describe(vlrs + evlrs), header=reader.header, vlrs=vlrs, evlrs=evlrs)


class Reader:
    """Checks a file's header, and then gives its points, as many at a time as are asked for."""

    def __init__(self, file: BinaryIO) -> None:
        self._reader, vlrs = _open(file)
        self.header = self._reader.header
        with self._decompressing():
            check_count(file, self.header)
        self.source = _source(file, self._reader, vlrs)
        file.seek(self.header.offset_to_point_data)

    def take(self, count: int) -> PointCloud:
        header = self.header
        fields = [field for field in header.point_format.dimensions if field.name not in AXES]
        positions = np.empty((count, 3))
        attributes = {}
        for field in fields:
            dtype = field.dtype or np.dtype(np.uint8)  # Bit fields have no type.
            base = np.float64 if is_scaled(field) else dtype.base
            attributes[field.name] = np.empty((count, *dtype.shape), base)
        bits = bit_fields(header.point_format)
        for rows, records in self._records(count):
            for i, axis in enumerate(AXES):
                positions[rows, i] = records[axis] * header.scales[i] + header.offsets[i]
            shared = {byte: records[byte].copy() for byte in {byte for byte, _ in bits.values()}}
            for field in fields:
                if field.name in bits:
                    byte, lowest = bits[field.name]
                    values = shared[byte] >> lowest & 2**field.num_bits - 1
                elif is_scaled(field):
                    values = records[field.name] * field.scales + field.offsets
                else:
                    values = records[field.name]
                attributes[field.name][rows] = values
        return PointCloud(positions, attributes, self.source)

    def _records(self, count: int) -> Iterator[tuple[slice, np.ndarray]]:
        """The next `count` records, a few at a time, with their rows."""
        for block in blocks(count):
            with self._decompressing():
                records = self._reader.read_points(size := block.stop - block.start).array
            for rows in blocks(size, IN_CACHE):
                yield slice(block.start + rows.start, block.start + rows.stop), records[rows]

    @contextlib.contextmanager
    def _decompressing(self) -> Iterator[None]:
        try:
            yield
        except lazrs.LazrsError as error:
            raise ValueError(
                f"the {self.header.point_count} points that the header claims cannot be "
                f"decompressed; the file is truncated or damaged ({error})"
            ) from error


def _describe(records: list[Record]) -> tuple[str, ...]:
    extras = set()
    for record in records:
        user = record.key[0].decode(errors="replace")
        if user in ("LASF_Projection", "liblas"):
            extras.add("the coordinate system")
        elif record.key != _las_records.EXTRA_BYTES:
            extras.add(f"the {user!r} records")
    return tuple(sorted(extras))
