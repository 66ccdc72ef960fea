"""Finds which files of a survey lie next to which, from their bounds alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_flexops.ops._ordering import spatial_order
from tf_flexops.segmentation.boxes import area, gaps, overlap

_MOST_NEIGHBORS = 128
# This many others on a file's ground make it a frame of a sequence, and no tile of a map.
_STACK = 3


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
        self._is_tile = np.array(
            [len(self._nearby(index)[1]) < _STACK for index in range(len(extents))]
        )

    def _nearby(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The files within reach, nearest first: those beside this one, and those on its ground."""
        if (extent := self._extents[index]) is None:
            return np.zeros(0, int), np.zeros(0, int)
        distances = gaps(self._boxes[:, 0], self._boxes[:, 1], extent.box, extent.stretch)
        distances[index] = np.inf
        rows = np.flatnonzero((distances <= self._reach) & (self._units == self._units[index]))
        # By place, so that the order of the inputs changes nothing.
        rows = rows[np.lexsort([*self._boxes[rows].reshape(-1, 4).T, distances[rows]])]
        boxes = self._boxes[rows]
        is_on_top = overlap(boxes, extent.box) > np.maximum(area(boxes), area(extent.box)) / 2
        return rows[~is_on_top], rows[is_on_top]

    def neighbors(self, index: int) -> list[int]:
        beside, _ = self._nearby(index)
        return beside[self._is_tile[beside] & self._is_tile[index]][:_MOST_NEIGHBORS].tolist()

    def route(self) -> list[int]:
        """An order of the files in which most of one's neighbours were those of the one before."""
        return spatial_order(np.pad(self._boxes.mean(axis=1), [(0, 0), (0, 1)])).numpy().tolist()
