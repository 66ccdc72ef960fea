"""Naming the columns of a table or an array, and finding the coordinates among them."""

import re
from collections.abc import Sequence

import numpy as np

from tf_flexops.io._values import require_distinct
from tf_flexops.io.cloud import PointCloud, Source

MOST_COLUMNS = 2_000
HOW_TO_NAME = "name the columns with --columns or columns="

_SYNONYMS = {
    "x": ("easting", "east"),
    "y": ("northing", "north"),
    "z": ("elevation", "height", "altitude"),
}
_UNIT = re.compile(r"\s?(\(\w*\)|\[\w*\])$")


def numbered(count: int) -> list[str]:
    """The names of columns that have none, counted from 1."""
    return [*"xyz", *(f"column_{i}" for i in range(4, count + 1))][:count]


def axis_candidates(names: Sequence[str]) -> list[list[int]]:
    """For each axis, the columns whose names suit it best."""
    plain = [_UNIT.sub("", name).lower() for name in names]
    return [
        [i for i, name in enumerate(names) if name == axis]
        or [i for i, name in enumerate(plain) if name == axis]
        or [i for i, name in enumerate(plain) if name in synonyms]
        for axis, synonyms in _SYNONYMS.items()
    ]


def axis_columns(names: Sequence[str]) -> list[int]:
    """The columns of x, y and z."""
    require_distinct(list(names))
    candidates = axis_candidates(names)
    for axis, found in zip("xyz", candidates, strict=True):
        if not found:
            raise ValueError(f"the coordinate {axis!r} is missing; the columns are {shown(names)}")
        if len(found) > 1:
            raise ValueError(f"any of {shown([names[i] for i in found])} could be {axis!r}")
    return [found[0] for found in candidates]


def shown(names: Sequence[str]) -> str:
    """A list of names, short enough for a message."""
    return ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if names[12:] else "")


def require_few_columns(count: int, holder: str) -> None:
    if count > MOST_COLUMNS:
        raise ValueError(f"{holder} has {count:,} columns, and the limit is {MOST_COLUMNS:,}")


def count_mismatch(names: Sequence[str], count: int, holder: str) -> ValueError:
    return ValueError(f"{len(names)} columns are named ({shown(names)}), but {holder} has {count}")


def assemble(names: Sequence[str], columns: Sequence[np.ndarray], source: Source) -> PointCloud:
    """A cloud of named columns, whose attributes are contiguous and in the native byte order."""
    axes = axis_columns(names)
    for i in axes:
        if columns[i].ndim != 1 or columns[i].dtype.kind not in "iuf":
            raise ValueError(f"the coordinate {names[i]!r} must be one number for each point")
    positions = np.stack([columns[i] for i in axes], axis=1, dtype=np.float64)
    attributes = {
        name: np.require(values, values.dtype.newbyteorder("="), ["C", "W"])
        for i, (name, values) in enumerate(zip(names, columns, strict=True))
        if i not in axes
    }
    return PointCloud(positions, attributes, source)
