"""Writing LAS and LAZ, through laspy and lazrs."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import laspy
import numpy as np
from laspy.header import Version
from laspy.point import dims
from laspy.vlrs.known import ExtraBytesStruct, ExtraBytesVlr

from tf_flexops.io import _las_records
from tf_flexops.io._las import AXES, LasSource, bit_fields, is_scaled, laz_backend
from tf_flexops.io._las_fields import standardized
from tf_flexops.io._las_records import EXTRA_BYTES, Record
from tf_flexops.io._values import (
    IN_CACHE,
    blocks,
    require_distinct,
    require_fit,
    split_columns,
    stored_type,
)
from tf_flexops.io.cloud import PointCloud, Source

# The point formats of LAS 1.4 that a cloud from elsewhere gets.
_PLAIN, _COLOR, _INFRARED = 6, 7, 8
# Those with both waveforms and scanner channels.
_WAVEFORM = (9, 10)
_SCALES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)
_LONGEST_NAME = 32


def keeps(source: Source) -> bool:
    return isinstance(source, LasSource)


def check_classes(codes: np.ndarray, source: Source) -> None:
    header = (
        source.header if isinstance(source, LasSource) else laspy.LasHeader(point_format=_PLAIN)
    )
    _check_field(header.point_format, "classification", codes)


def prepare(
    cloud: PointCloud, compress: bool = False, more: Iterable[PointCloud] = ()
) -> Callable[[BinaryIO], None]:
    """`more` are the further parts of the LAS file that `cloud` is the start of."""
    source = cloud.source
    corners = _corners(cloud.positions)
    if isinstance(source, LasSource):
        header, vlrs, evlrs = _copy_header(source.header), source.vlrs, source.evlrs
    else:
        cloud = PointCloud(cloud.positions, standardized(cloud.attributes, len(cloud)))
        header, vlrs, evlrs = _new_header(cloud, corners), [], []
    if len(cloud) and not _reaches(corners, header.scales, header.offsets):
        raise ValueError(
            f"the positions span {corners[0].tolist()} to {corners[1].tolist()}, beyond LAS's "
            f"32 bits at the scales {header.scales.tolist()} and offsets {header.offsets.tolist()}"
        )
    attributes, vlrs = _fit_fields(header, cloud.attributes, vlrs)
    parts = _checked(
        itertools.chain([PointCloud(cloud.positions, attributes)], more), header, compress
    )
    parts = itertools.chain([next(parts)], parts)  # the first is checked now
    return functools.partial(
        _write, parts=parts, header=header, vlrs=vlrs, evlrs=evlrs, compress=compress
    )


def _checked(
    parts: Iterable[PointCloud], header: laspy.LasHeader, compress: bool
) -> Iterator[PointCloud]:
    channels: set[int] = set()
    for part in parts:
        for name, values in part.attributes.items():
            _check_field(header.point_format, name, values)
        # With lazrs 0.8, such points come back with other values in their waveform fields.
        if compress and header.point_format.id in _WAVEFORM:
            channels.update(np.unique(part.attributes.get("scanner_channel", ())))
        if len(channels) > 1:
            raise ValueError("waveforms of several scanner channels cannot be compressed; use .las")
        yield part


def _corners(positions: np.ndarray) -> np.ndarray:
    if not len(positions):
        return np.zeros((2, 3))
    corners = np.array([[axis.min(), axis.max()] for axis in positions.T]).T
    if not np.isfinite(corners).all():
        count = np.count_nonzero(~np.isfinite(positions).all(1))
        raise ValueError(
            f"{count} points have a NaN or infinite coordinate, which LAS cannot hold; "
            "PLY and PCD can"
        )
    return corners


def _steps(values: np.ndarray, scales: np.ndarray | float, offsets: np.ndarray) -> np.ndarray:
    return np.rint((values - offsets) / scales)


def _reaches(corners: np.ndarray, scales: np.ndarray | float, offsets: np.ndarray) -> bool:
    steps = _steps(corners, scales, offsets)
    return bool(steps.min() >= -(2**31) and steps.max() < 2**31)


def _copy_header(original: laspy.LasHeader) -> laspy.LasHeader:
    header = copy.deepcopy(original)
    number = header.point_format.id
    # laspy writes neither LAS 1.0 nor a point format that is newer than the version.
    if number not in dims.VERSION_TO_POINT_FMT.get(str(header.version), ()):
        version = next(v for v, numbers in dims.VERSION_TO_POINT_FMT.items() if number in numbers)
        header.version = Version.from_str(version)
    return header


def _new_header(cloud: PointCloud, corners: np.ndarray) -> laspy.LasHeader:
    names = set(cloud.attributes)
    number = _INFRARED if "nir" in names else _COLOR if names & {"red", "green", "blue"} else _PLAIN
    header = laspy.LasHeader(version="1.4", point_format=number)
    header.global_encoding.wkt = True  # These point formats require it.
    header.generating_software = "tf_flexops"
    header.offsets = np.rint(corners.mean(0))
    header.scales = np.full(3, _choose_scale(cloud.positions, corners, header.offsets))
    return header


def _choose_scale(positions: np.ndarray, corners: np.ndarray, offsets: np.ndarray) -> float:
    """The coarsest scale that the points lie on, or else the finest that reaches them all."""
    usable = [scale for scale in _SCALES if _reaches(corners, scale, offsets)] or [_SCALES[0]]
    noise = 4 * np.spacing(np.abs(corners).max())
    for scale in usable:
        parts = (positions[rows] for rows in blocks(len(positions)))
        if all(
            np.abs(_steps(p, scale, offsets) * scale + offsets - p).max() <= noise for p in parts
        ):
            return scale
    return usable[-1]


def _fit_fields(
    header: laspy.LasHeader, attributes: dict[str, np.ndarray], vlrs: list[Record]
) -> tuple[dict[str, np.ndarray], list[Record]]:
    """Gives the header one field for each attribute; returns their values and the new VLRs."""
    point_format = header.point_format
    known = set(point_format.dimension_names) - set(AXES)
    kept = {name: values for name, values in attributes.items() if name in known}
    added = []
    for name, values in attributes.items():
        if name not in known:
            # Extra bytes are single values, or arrays of two or three.
            whole = values.shape[1:] in [(2,), (3,)]
            added += [(name, values)] if whole else split_columns(name, values)
    removed = [name for name in point_format.extra_dimension_names if name not in kept]
    if not added and not removed:
        return kept, vlrs

    header.remove_extra_dims(removed)
    taken = {*point_format.dimension_names, *point_format.dtype().names, "x", "y", "z"}
    require_distinct([*taken, *(name for name, _ in added)])
    for name, values in added:
        if len(name.encode()) > _LONGEST_NAME:
            raise ValueError(f"the name {name!r} is longer than LAS's {_LONGEST_NAME} bytes")
        dtype = np.dtype((stored_type(values), values.shape[1:]))
        header.add_extra_dim(laspy.ExtraBytesParams(name, dtype))
    return kept | dict(added), _describe_extra_bytes(header, vlrs, set(kept))


def _describe_extra_bytes(
    header: laspy.LasHeader, vlrs: list[Record], kept: set[str]
) -> list[Record]:
    """The VLRs with a new list of extra bytes, in which the kept fields' entries are the old."""
    old = ExtraBytesVlr()
    old.parse_record_data(next((vlr.data for vlr in vlrs if vlr.key == EXTRA_BYTES), b""))
    entries = {e.format_name(): e for e in old.extra_bytes_structs if e.format_name() in kept}
    vlrs = [vlr for vlr in vlrs if vlr.key != EXTRA_BYTES]
    for new in header.vlrs.get("ExtraBytesVlr"):
        for entry in new.extra_bytes_structs:
            # laspy marks limits as present before it knows them. For type 0 this is the size.
            if entry.data_type != 0:
                entry.options &= ~(ExtraBytesStruct.MIN_BIT_MASK | ExtraBytesStruct.MAX_BIT_MASK)
        data = b"".join(bytes(entries.get(e.format_name(), e)) for e in new.extra_bytes_structs)
        vlrs.append(Record(b"", *EXTRA_BYTES, new.description.encode(), data))
    return vlrs


def _unscale(field: dims.DimensionInfo, values: np.ndarray) -> np.ndarray:
    if not is_scaled(field):
        return values
    if field.dtype.base.kind == "f":
        return ((values - field.offsets) / field.scales).astype(field.dtype.base)
    return _steps(values, field.scales, field.offsets)


def _check_field(point_format: laspy.PointFormat, name: str, values: np.ndarray) -> None:
    field = point_format.dimension_by_name(name)
    place = f"that field of LAS point format {point_format.id}"
    dtype = field.dtype or np.dtype(np.uint8)
    if values.shape[1:] != dtype.shape:
        raise ValueError(
            f"{name!r} has shape {values.shape}, but {place} needs {(len(values), *dtype.shape)}"
        )
    if is_scaled(field):
        place = f"that field counts steps of {field.scales} from {field.offsets} and"
    bits = field.num_bits if field.dtype is None else None
    require_fit(name, _unscale(field, values), place, dtype.base, bits)


def _write(
    file: BinaryIO,
    parts: Iterable[PointCloud],
    header: laspy.LasHeader,
    vlrs: list[Record],
    evlrs: list[Record],
    compress: bool,
) -> None:
    header.vlrs[:] = _las_records.placeholders(vlrs)
    with _Watched(file) as watched:
        # With "ignore", laspy passes on header text that is not ASCII as the bytes that it read.
        writer = laspy.LasWriter(
            watched, header, compress, laz_backend(), closefd=False, encoding_errors="ignore"
        )
        for part in parts:
            for rows in blocks(len(part)):
                writer.write_points(_packed(part, rows, header))
        if header.version.minor >= 4:
            writer.write_evlrs(_las_records.placeholders(evlrs))
        writer.close()
    _las_records.fill_in(file, writer.header, vlrs, evlrs)


def _packed(cloud: PointCloud, block: slice, header: laspy.LasHeader) -> laspy.PackedPointRecord:
    points = laspy.PackedPointRecord.zeros(block.stop - block.start, header.point_format)
    bits = bit_fields(header.point_format)
    columns: dict[str, np.ndarray] = {}
    for name, values in cloud.attributes.items():
        field = header.point_format.dimension_by_name(name)
        if name in bits:
            byte, lowest = bits[name]
            columns[byte] = columns.get(byte, 0) | values[block].astype(np.uint8) * 2**lowest
        else:
            columns[name] = _unscale(field, values[block])
    positions = cloud.positions[block]
    for rows in blocks(len(points), IN_CACHE):
        records = points.array[rows]
        for i, axis in enumerate(AXES):
            records[axis] = _steps(positions[rows, i], header.scales[i], header.offsets[i])
        for name, values in columns.items():
            records[name] = values[rows]
    return points


class _Watched(contextlib.AbstractContextManager["_Watched"]):
    """Raises a file's own error, such as a full disk, where lazrs says only that a call failed."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._error: BaseException | None = None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._call, getattr(self._file, name))

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except BaseException as error:
            self._error = error
            raise

    def __exit__(self, *_: object) -> None:
        if self._error:
            raise self._error
