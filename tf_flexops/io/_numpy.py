"""NumPy's .npy and .npz, never with pickle."""

import contextlib
import dataclasses
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import IO, BinaryIO

import numpy as np

from tf_flexops.io import _columns
from tf_flexops.io._values import require_distinct
from tf_flexops.io.cloud import PointCloud, Source

# What other projects call an archive's `[N, 3]` array.
_POSITIONS = ("points", "xyz", "coord", "coords", "pos", "vertices")
# NumPy's own limit would refuse an array of a few hundred fields.
_LONGEST_HEADER = 200_000
# An array with more columns than this, and than rows, is taken for a transposed one.
_USUAL_COLUMNS = 32


def read(file: BinaryIO, columns: Sequence[str] | None, archive: bool = False) -> PointCloud:
    if not archive:
        return _from_array(_load(file), columns)
    with _damage_explained(), zipfile.ZipFile(file) as members:
        arrays = {}
        for member in members.namelist():
            with members.open(member) as stream:
                try:
                    arrays[member.removesuffix(".npy")] = _load(stream)
                except ValueError as error:
                    raise ValueError(f"in {member!r}, {error}") from error
    return _from_arrays(arrays, columns)


@contextlib.contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"the archive is truncated, damaged or not a ZIP ({error})") from error


def _load(stream: IO[bytes]) -> np.ndarray:
    try:
        array = np.lib.format.read_array(
            stream, allow_pickle=False, max_header_size=_LONGEST_HEADER
        )
    except (MemoryError, OverflowError) as error:
        raise ValueError(f"the header claims more than memory can hold ({error})") from error
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        if str(error).startswith("Object arrays"):
            raise ValueError(
                "the array holds Python objects, and loading those can run code; save numbers"
            ) from error
        cause = str(error)[:200]
        raise ValueError(f"the array is truncated, damaged or not NumPy's ({cause})") from error
    if stream.read(1):
        raise ValueError(f"there is more data than the shape {array.shape} in the header claims")
    return array


def _from_array(array: np.ndarray, columns: Sequence[str] | None) -> PointCloud:
    if fields := array.dtype.names:
        if array.ndim != 1:
            raise ValueError(f"an array with fields must have shape [N], got {array.shape}")
        return _columns.assemble(fields, [array[name] for name in fields], Source())
    if array.ndim != 2 or array.shape[1] < 3:
        raise ValueError(f"the array must have shape [N, 3] or more columns, got {array.shape}")
    count, width = array.shape
    if columns is None and width > max(count, _USUAL_COLUMNS) and count >= 3:
        raise ValueError(
            f"the shape {array.shape} suggests one point in each column; transpose the array, "
            f"or {_columns.HOW_TO_NAME}"
        )
    _columns.require_few_columns(width, "the array")
    if columns is not None and len(columns) != width:
        raise _columns.count_mismatch(columns, width, "the array")
    return _columns.assemble(columns or _columns.numbered(width), list(array.T), Source())


def _from_arrays(arrays: dict[str, np.ndarray], columns: Sequence[str] | None) -> PointCloud:
    names = list(arrays)
    if "positions" in arrays:
        tables = ["positions"]
    else:
        tables = names if len(names) == 1 else [n for n in names if n.lower() in _POSITIONS]
    if len(tables) == 1:
        table = arrays.pop(tables[0])
        # Three columns under a known name are the coordinates, whatever other files hold.
        is_named = table.shape[1:] == (3,) and tables[0].lower() in ("positions", *_POSITIONS)
        cloud = _from_array(table, None if is_named else columns)
    elif not tables and all(_columns.axis_candidates(names)):
        axes = [arrays.pop(names[i]) for i in _columns.axis_columns(names)]
        if len({axis.shape for axis in axes}) > 1:
            raise ValueError(f"x, y and z differ in shape: {[axis.shape for axis in axes]}")
        cloud = _columns.assemble("xyz", axes, Source())
    else:
        raise ValueError(
            "the archive must have one array of positions, named 'positions', or 'x', 'y' and "
            f"'z'; it has {_columns.shown(names) or 'none'}"
        )
    require_distinct([*cloud.attributes, *arrays])
    extras = []
    for name, values in arrays.items():
        if values.shape[:1] == (len(cloud),) and values.ndim <= 2 and values.dtype.kind in "biuf":
            cloud.attributes[name] = values.astype(values.dtype.newbyteorder("="), copy=False)
        else:
            extras.append(f"the array {name!r}")
            warnings.warn(
                f"the array {name!r}, {values.dtype} {values.shape}, is left out, because it does "
                f"not hold numbers for each of the {len(cloud)} points",
                stacklevel=4,
            )
    return dataclasses.replace(cloud, source=Source(extras=tuple(extras), omitted=tuple(extras)))


def keeps(source: Source) -> bool:
    return False


def check_classes(codes: np.ndarray, source: Source) -> None:
    """NumPy has every integer type."""


def prepare(cloud: PointCloud, archive: bool = False) -> Callable[[BinaryIO], None]:
    return _prepare_archive(cloud) if archive else _prepare_array(cloud)


def _prepare_array(cloud: PointCloud) -> Callable[[BinaryIO], None]:
    require_distinct([*"xyz", *cloud.attributes])
    fields = dict(zip("xyz", cloud.positions.T, strict=True)) | cloud.attributes
    dtype = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in fields.items()])
    if len(str(dtype.descr).encode()) + 200 > _LONGEST_HEADER:
        raise ValueError(f"the names pass the limit of {_LONGEST_HEADER:,} bytes in the header")

    def save(file: BinaryIO) -> None:
        array = cloud.positions
        if cloud.attributes:
            array = np.empty(len(cloud), dtype)
            for name, values in fields.items():
                array[name] = values
        with warnings.catch_warnings():
            # NumPy before 1.17 cannot read names that are not ASCII.
            warnings.filterwarnings("ignore", "Stored array in format")
            np.save(file, array, allow_pickle=False)

    return save


def _prepare_archive(cloud: PointCloud) -> Callable[[BinaryIO], None]:
    require_distinct(["positions", *cloud.attributes])
    for name in cloud.attributes:
        if not name.isprintable() or "/" in name or "\\" in name or len(name.encode()) > 250:
            raise ValueError(f"{name[:80]!r} cannot name a file in an archive; rename it")

    def save(file: BinaryIO) -> None:
        # `np.savez` takes the names "file" and "allow_pickle" for its own arguments.
        with zipfile.ZipFile(file, "w") as members:
            for name, values in {"positions": cloud.positions, **cloud.attributes}.items():
                with members.open(f"{name}.npy", "w", force_zip64=True) as stream:
                    np.save(stream, values, allow_pickle=False)

    return save
