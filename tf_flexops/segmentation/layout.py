"""Finds which files of a survey lie next to which, from their bounds alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_flexops.ops._ordering import spatial_order
from tf_flexops.segmentation.boxes import gaps, overlap

_MOST_NEIGHBORS = 128


class Extent(NamedTuple):
    """A file's box in its own units, the metres in one of x and of y, and those units' name."""

    box: np.ndarray
    stretch: tuple[float, float]
    units: str


class Layout:
    """A file whose extent is None has no neighbours."""

    def __init__(self, extents: Sequence[Extent | None], reach: float) -> None:
        self._extents, self._reach = extents, reach
        unknown = np.full((2, 2), np.nan)
        self._boxes = np.array([extent.box if extent else unknown for extent in extents])
        _, self._units = np.unique([e.units if e else "" for e in extents], return_inverse=True)

    def neighbors(self, index: int) -> list[int]:
        """The files within reach. Those that overlap it most come first, and then the nearest."""
        if (extent := self._extents[index]) is None:
            return []
        distances = gaps(self._boxes[:, 0], self._boxes[:, 1], extent.box, extent.stretch)
        distances[index] = np.inf
        rows = np.flatnonzero((distances <= self._reach) & (self._units == self._units[index]))
        boxes = self._boxes[rows]
        # At last by place, so that the order of the inputs changes nothing.
        keys = [*boxes.reshape(-1, 4).T, distances[rows], -overlap(boxes, extent.box)]
        return rows[np.lexsort(keys)][:_MOST_NEIGHBORS].tolist()

    def route(self) -> list[int]:
        """An order of the files in which most of one's neighbours were those of the one before."""
        centres = np.pad(self._boxes.mean(axis=1), [(0, 0), (0, 1)])
        return spatial_order(centres).order.numpy().tolist()
