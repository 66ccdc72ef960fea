"""Takes from a file what a model needs: positions, attributes and class codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tf_flexops import io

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
}


@dataclass(frozen=True)
class Scan:
    path: Path
    cloud: io.PointCloud

    @classmethod
    def read(cls, path: Path) -> "Scan":
        return cls(path, io.read(path))

    @property
    def is_las(self) -> bool:
        return self.path.suffix.lower() in (".las", ".laz")

    def real(self) -> np.ndarray:
        return np.isfinite(self.cloud.positions).all(axis=1)

    def stored_name(self, name: str) -> str | None:
        """Programs differ in their use of capitals, so an exact match is only preferred."""
        matches = (key for key in (name, *self.cloud.attributes) if key.lower() == name.lower())
        return next((key for key in matches if key in self.cloud.attributes), None)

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

    def attributes(self, names: Sequence[str]) -> np.ndarray:
        table = np.empty((len(self.cloud), len(names)), np.float32)
        for index, name in enumerate(names):
            table[:, index] = self.column(name)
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


def class_indices(codes: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """Each code's place among `classes`, or -1."""
    indices = np.full(len(codes), -1, np.int32)
    for index, code in enumerate(classes):
        indices[codes == code] = index
    return indices


def class_title(code: int, is_las: bool) -> str:
    """Only in LAS do codes have fixed meanings."""
    return f"{code} {_CLASS_NAMES[code]}" if is_las and code in _CLASS_NAMES else str(code)
