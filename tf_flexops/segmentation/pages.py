"""Keeps points in a temporary file, from which those in any box on the map can be read back."""

import contextlib
import math
import os
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from tf_flexops.io._values import blocks
from tf_flexops.segmentation.boxes import EVERYWHERE, box_of, gaps

_PAGE = 2048  # points


class ScratchError(OSError):
    """The fault is this machine's, and not that of the file in work."""


class Scratch:
    """A file without a name, so that not even a killed process leaves it behind."""

    def __init__(self) -> None:
        with _explained():
            self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.size = 0
        weakref.finalize(self, _discard, self.file)

    def append(self, records: np.ndarray) -> int:
        """Returns where they start."""
        with _explained():
            self.file.write(records.data)
            self.file.flush()
        self.size += records.nbytes
        return self.size - records.nbytes

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self.file.fileno(), size, start)


def _discard(file: contextlib.AbstractContextManager[object]) -> None:
    with contextlib.suppress(OSError), file:  # after a full disk, closing fails too
        pass


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ScratchError(
            f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}; "
            "TMPDIR names another folder"
        ) from error


class Pages:
    """Records with the field "position", in pages that each cover a small part of the map."""

    def __init__(self, scratch: Scratch, dtype: np.dtype) -> None:
        self._scratch, self.dtype = scratch, dtype
        self._boxes = np.zeros((0, 2, 2))
        self._places = np.zeros((0, 2), np.int64)  # start and size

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
        places = np.column_stack([firsts, np.diff(firsts, append=len(records))])
        places = places * self.dtype.itemsize + [self._scratch.append(records), 0]
        self._boxes = np.concatenate([self._boxes, boxes])
        self._places = np.concatenate([self._places, places])

    def near(self, box: np.ndarray, distance: float = 0) -> Iterator[np.ndarray]:
        """The pages within `distance` of a box, several at a time."""
        places = self._places[gaps(self._boxes[:, 0], self._boxes[:, 1], box) <= distance]
        for rows in blocks(len(places) * _PAGE):
            chosen = places[-(-rows.start // _PAGE) : -(-rows.stop // _PAGE)]
            yield np.frombuffer(b"".join(self._scratch.read(*p) for p in chosen), self.dtype)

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
