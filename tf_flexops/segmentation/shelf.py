"""Keeps arrays on disk, so that memory does not grow with the data."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

# /tmp is often held in memory.
_FOR_LARGE_FILES = "/var/tmp"


class ShelfError(ValueError):
    """The fault is this machine's, and not that of the file in work."""


class Shelf:
    """Its file has no name, so the system removes it however the process ends."""

    def __init__(self) -> None:
        is_free_to_choose = "TMPDIR" not in os.environ and tempfile.tempdir in (None, "/tmp")
        has_better = is_free_to_choose and os.access(_FOR_LARGE_FILES, os.W_OK | os.X_OK)
        self._folder = _FOR_LARGE_FILES if has_better else tempfile.gettempdir()
        with self._explained():
            self.file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        self.close = weakref.finalize(self, self.file.close)
        self._entries: list[list[tuple[int, tuple[int, ...], np.dtype]]] = []
        self.size = 0

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, arrays: Iterable[np.ndarray]) -> int:
        """Returns the index under which `get` finds them."""
        self._entries.append([(self.append(array), array.shape, array.dtype) for array in arrays])
        return len(self._entries) - 1

    def get(self, index: int) -> list[np.ndarray]:
        """New copies. Several threads may call this at once."""
        entry = self._entries[index]
        return [self.read_into(np.empty(shape, dtype), start) for start, shape, dtype in entry]

    def append(self, array: np.ndarray) -> int:
        """Returns where it starts in the file."""
        start, rest = self.size, np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        while len(rest):
            with self._explained():
                count = os.pwrite(self.file.fileno(), rest.data, self.size)
            rest, self.size = rest[count:], self.size + count
        return start

    def read_into(self, array: np.ndarray, start: int) -> np.ndarray:
        rest = array.reshape(-1).view(np.uint8)
        while len(rest):
            with self._explained():
                if not (count := os.preadv(self.file.fileno(), [rest.data], start)):
                    raise OSError("its temporary file was cut short")
            rest, start = rest[count:], start + count
        return array

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ShelfError(
                f"cannot keep points in {self._folder}: {error.strerror or error}; "
                "TMPDIR chooses another folder"
            ) from error
