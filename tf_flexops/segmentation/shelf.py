"""Keeps arrays on disk, so that memory does not grow with the training data."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

# /tmp is often held in memory.
_FOR_LARGE_FILES = "/var/tmp"


class Shelf:
    """Its file has no name, so the system removes it however the process ends."""

    def __init__(self) -> None:
        is_free_to_choose = "TMPDIR" not in os.environ and tempfile.tempdir in (None, "/tmp")
        has_better = is_free_to_choose and os.access(_FOR_LARGE_FILES, os.W_OK | os.X_OK)
        self._folder = _FOR_LARGE_FILES if has_better else tempfile.gettempdir()
        with self._explained():
            self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self._entries: list[tuple[int, list[tuple[tuple[int, ...], np.dtype]]]] = []
        self._size = 0

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, arrays: Iterable[np.ndarray]) -> int:
        """Returns the index under which `get` finds them."""
        start, layout = self._size, []
        for array in arrays:
            rest = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            while len(rest):
                with self._explained():
                    count = os.pwrite(self._file.fileno(), rest.data, self._size)
                rest, self._size = rest[count:], self._size + count
            layout.append((array.shape, array.dtype))
        self._entries.append((start, layout))
        return len(self._entries) - 1

    def get(self, index: int) -> list[np.ndarray]:
        """New copies. Several threads may call this at once."""
        offset, layout = self._entries[index]
        arrays = [np.empty(shape, dtype) for shape, dtype in layout]
        for array in arrays:
            rest = array.reshape(-1).view(np.uint8)
            while len(rest):
                with self._explained():
                    if not (count := os.preadv(self._file.fileno(), [rest.data], offset)):
                        raise OSError("its temporary file was cut short")
                rest, offset = rest[count:], offset + count
        return arrays

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ValueError(
                f"cannot keep the training data in {self._folder}: {error.strerror or error}; "
                "TMPDIR chooses another folder"
            ) from error
