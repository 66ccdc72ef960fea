"""Keeps points in a temporary file, from which those in any box on the map can be read back."""

import math
from collections.abc import Iterator

import numpy as np

from tf_flexops.io._values import blocks
from tf_flexops.segmentation.boxes import EVERYWHERE, box_of, gaps
from tf_flexops.segmentation.shelf import Shelf

_PAGE = 2048  # points


class Pages:
    """Records with the field "position", in pages that each cover a small part of the map."""

    def __init__(self, shelf: Shelf, dtype: np.dtype) -> None:
        self._shelf, self.dtype = shelf, dtype
        self._boxes = np.zeros((0, 2, 2))
        self._places = np.zeros((0, 2), np.int64)  # the first byte, and the number of records

    @property
    def box(self) -> np.ndarray:
        return box_of(self._boxes.reshape(-1, 2))

    def add(self, records: np.ndarray) -> None:
        if not len(records):
            return
        records = records.take(_in_strips(records["position"]))
        firsts = np.arange(0, len(records), _PAGE)
        plan = records["position"][:, :2]
        boxes = np.stack([np.minimum.reduceat(plan, firsts), np.maximum.reduceat(plan, firsts)], 1)
        starts = self._shelf.append(records) + firsts * self.dtype.itemsize
        places = np.column_stack([starts, np.diff(firsts, append=len(records))])
        self._boxes = np.concatenate([self._boxes, boxes])
        self._places = np.concatenate([self._places, places])

    def near(self, box: np.ndarray, distance: float = 0) -> Iterator[np.ndarray]:
        """The pages within `distance` of a box, several at a time."""
        places = self._places[gaps(self._boxes[:, 0], self._boxes[:, 1], box) <= distance]
        for rows in blocks(len(places) * _PAGE):
            chosen = places[-(-rows.start // _PAGE) : -(-rows.stop // _PAGE)]
            records, ends = np.empty(chosen[:, 1].sum(), self.dtype), np.cumsum(chosen[:, 1])
            for (start, count), end in zip(chosen, ends, strict=True):
                self._shelf.read_into(records[end - count : end], start)
            yield records

    def everything(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, self.dtype), *self.near(EVERYWHERE)])


def _in_strips(positions: np.ndarray) -> np.ndarray:
    """An order in which each page is about as long as it is wide."""
    order = np.argsort(positions[:, 0])
    strip = _PAGE * math.ceil(math.sqrt(len(order) / _PAGE))
    for start in range(0, len(order), strip):
        rows = order[start : start + strip]
        rows[:] = rows[np.argsort(positions[rows, 1])]
    return order
