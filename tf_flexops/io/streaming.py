"""Reading and writing a cloud in parts, so that a LAS or LAZ file need not fit in memory."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_flexops.io import files
from tf_flexops.io._values import blocks
from tf_flexops.io.cloud import PointCloud
from tf_flexops.io.replacing import explained


def is_las(path: Path) -> bool:
    return path.suffix.lower() in (".las", ".laz")


def _stamp_of(path: Path) -> tuple[int, int]:
    """Changes when the file does."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


class Stream:
    """A cloud that can be gone through several times. `head` is its first part, or all of it."""

    def __init__(self, head: PointCloud) -> None:
        self.head, self.count = head, len(head)

    def parts(self) -> Iterator[PointCloud]:
        yield self.head


class _LasStream(Stream):
    def __init__(self, path: Path, most_whole: int) -> None:
        self._path = path
        with explained("read", path), path.open("rb") as file:
            self._stamp = _stamp_of(path)
            reader = files.reader_of(path).Reader(file)
            count = reader.header.point_count
            self.head = reader.take(count if count <= most_whole else next(blocks(count)).stop)
        self.count = count

    def parts(self) -> Iterator[PointCloud]:
        if len(self.head) == self.count:
            yield self.head
            return
        with explained("read", self._path), self._path.open("rb") as file:
            if _stamp_of(self._path) != self._stamp:
                raise ValueError("it was changed while it was in use")
            reader = files.reader_of(self._path).Reader(file)
            # The head is decoded again, since lazrs seeks to the wrong point in a COPC file.
            for rows in blocks(self.count):
                yield reader.take(rows.stop - rows.start)


def open_stream(path: Path, columns: Sequence[str] | None, most_whole: int) -> Stream:
    """LAS and LAZ files of more than `most_whole` points come in parts; the others are one."""
    if is_las(path) and path.is_file() and path.stat().st_size:
        return _LasStream(path, most_whole)
    return Stream(files.read(path, columns=columns))


def _header_of(path: Path) -> Any:
    if not is_las(path):
        return None
    with explained("read", path), path.open("rb") as file:
        return files.reader_of(path).read_source(file)


def stated_count(path: Path) -> int | None:
    """The number of points in the header of a LAS or LAZ file."""
    return (source := _header_of(path)) and source.header.point_count


def stated_corners(path: Path) -> PointCloud | None:
    """The least and the greatest corner in a file's header, if it has any that can be true."""
    if (source := _header_of(path)) is None:
        return None
    corners = np.array([source.header.mins, source.header.maxs])
    is_usable = np.isfinite(corners).all() and np.all(corners[0, :2] < corners[1, :2])
    return PointCloud(corners, source=source) if is_usable else None


def write_parts(path: Path, parts: Iterator[PointCloud], count: int) -> None:
    """As `write`, for the `count` points of a stream. Only LAS and LAZ are written in parts."""
    first = next(parts)
    if len(first) == count:
        files.write(path, first)
    elif is_las(path):
        files.write_with(path, first, more=parts)
    else:
        files.write(path, _joined([first, *parts]))


def _joined(parts: Sequence[PointCloud]) -> PointCloud:
    attributes = {
        name: np.concatenate([part.attributes[name] for part in parts])
        for name in parts[0].attributes
    }
    return PointCloud(np.concatenate([p.positions for p in parts]), attributes, parts[0].source)
