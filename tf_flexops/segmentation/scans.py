"""Takes from a file what a model needs: positions, attributes and class codes."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from tf_flexops import io
from tf_flexops.io.files import PathLike
from tf_flexops.io.names import stored_name
from tf_flexops.io.replacing import explained
from tf_flexops.models._survey import FARTHEST
from tf_flexops.models.labeller import HIGH_NOISE, LOW_NOISE
from tf_flexops.segmentation.boxes import on_all_axes
from tf_flexops.segmentation.units import Units, look_like_degrees, parse, units_of

Input = PathLike | io.PointCloud

LABEL = "classification"
NEVER_CLASSIFIED = 0  # in LAS
USUAL_ATTRIBUTES = (
    "intensity",
    "return_number",
    "number_of_returns",
    "red",
    "green",
    "blue",
    "nir",
)
# From the LAS specification.
_CLASS_NAMES = {
    0: "never classified",
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    7: "low noise",
    9: "water",
    10: "rail",
    11: "road surface",
    17: "bridge deck",
    18: "high noise",
}


@dataclass(frozen=True)
class Scan:
    path: Path
    cloud: io.PointCloud
    given_units: str | None = None
    # The conversion of the file that this is a part or a neighbour of.
    frame: Units | None = None

    @classmethod
    def read(
        cls, source: Input, units: str | None = None, columns: Sequence[str] | None = None
    ) -> "Scan":
        if units is not None:
            parse(units)
        path = name_of(source)
        cloud = source if isinstance(source, io.PointCloud) else io.read(path, columns=columns)
        return cls(path, cloud, units)

    @property
    def is_las(self) -> bool:
        return hasattr(self.cloud.source, "vlrs")

    @cached_property
    def units(self) -> Units:
        with explained("use", self.path):
            given = self.given_units
            return units_of(self.cloud, str(self.path)) if given is None else parse(given)

    def in_metres(self) -> np.ndarray:
        if self.frame is not None:
            return self.frame.to_metres(self.cloud.positions)
        units = self.units
        if not units.angular and look_like_degrees(self.cloud.positions):
            warnings.warn(
                f"x and y of {self.path} look like degrees; if they are, give --units degree",
                stacklevel=2,
            )
        with explained("use", self.path):
            return units.to_metres(self.cloud.positions)

    def flagged(self, learned: Iterable[int], label: str = LABEL) -> np.ndarray:
        """Points that are withheld, or are noise of a class that is not among `learned`.

        If the true classes are under another `label`, the classification may be a model's guess.
        """
        flagged = np.zeros(len(self.cloud), bool)
        if self.stored_name("withheld"):
            flagged |= self.column("withheld") > 0
        if label.lower() == LABEL and self.stored_name(LABEL):
            flagged |= np.isin(self.column(LABEL), list({LOW_NOISE, HIGH_NOISE} - set(learned)))
        return flagged

    def real(self) -> np.ndarray:
        return on_all_axes(np.isfinite(self.cloud.positions))

    def stored_name(self, name: str) -> str | None:
        return stored_name(name, self.cloud.attributes)

    def column(self, name: str, purpose: str = "which the model needs") -> np.ndarray:
        stored = self.stored_name(name)
        if stored is None:
            present = ", ".join(self.cloud.attributes) or "none"
            raise ValueError(f"{self.path} has no attribute {name!r}, {purpose}; it has {present}")
        values = self.cloud.attributes[stored]
        if values.ndim != 1:
            raise ValueError(
                f"{name!r} of {self.path} must have one value for each point, not {values.shape[1]}"
            )
        return values

    def attributes(self, names: Sequence[str], required: bool = True) -> np.ndarray:
        """`[N, len(names)]`. One that is missing and not required is NaN."""
        table = np.empty((len(self.cloud), len(names)), np.float32)
        for index, name in enumerate(names):
            is_wanted = required or self.stored_name(name)
            with np.errstate(over="ignore"):  # of no-data values
                table[:, index] = self.column(name) if is_wanted else np.nan
        return table

    def codes(self, label: str) -> np.ndarray:
        """The true classes, with -1 where a point has no position or no valid code."""
        values = self.column(label, "so no labels (--label names another attribute)")
        if np.any(fractional := np.isfinite(values) & (values != np.floor(values))):
            raise ValueError(
                f"{label!r} of {self.path} must hold whole class codes, got {values[fractional][0]}"
            )
        values = values.astype(np.float64)
        return np.where(self.real() & (values >= 0) & (values < 2**31), values, -1).astype(np.int32)


def is_path(source: Any) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def name_of(source: Input) -> Path:
    if isinstance(source, io.PointCloud):
        return Path("the cloud")
    if not is_path(source):
        raise TypeError(f"an input must be a path or a PointCloud, got {type(source).__name__}")
    return Path(source)


def usable_rows(positions: np.ndarray) -> np.ndarray:
    """Whether each position is finite, and no no-data value."""
    return on_all_axes(np.abs(positions) < FARTHEST)


def usual_values(column: np.ndarray) -> np.ndarray:
    """An attribute's finite values in float64, without no-data values far from all the others."""
    values = column[np.isfinite(column)].astype(np.float64)
    low, high = np.quantile(values, [0.02, 0.98], method="nearest") if len(values) else (0, 0)
    slack = 10 * (high - low) or FARTHEST
    return values[(values >= low - slack) & (values <= high + slack)]


def listed(inputs: Any) -> list[Any]:
    """Takes one input or several."""
    is_one = isinstance(inputs, str) or not isinstance(inputs, Iterable)
    return [inputs] if is_one else list(inputs)


def class_indices(codes: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """Each code's place among `classes`, or -1."""
    indices = np.full(len(codes), -1, np.int32)
    for index, code in enumerate(classes):
        indices[codes == code] = index
    return indices


def class_title(code: int, is_las: bool) -> str:
    """Only in LAS do codes have fixed meanings."""
    return f"{code} {_CLASS_NAMES[code]}" if is_las and code in _CLASS_NAMES else str(code)
