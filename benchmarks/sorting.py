"""A fast spatial sort, which every kd-tree peer may use: trees are faster on sorted points."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.timing import CORES

_BITS = 13  # for each axis, which leaves 25 bits of a 64-bit key for the point's index
_INDEX_BITS = np.uint64(64 - 3 * _BITS)
_CELLS = np.arange(2**_BITS, dtype=np.uint64)
_SPREAD = np.sum([(_CELLS >> bit & 1) << 3 * bit for bit in range(_BITS)], 0) << _INDEX_BITS
_MORTON_BITS = [_SPREAD << axis for axis in range(3)]
_CHUNK = 2**16  # indices, so that a chunk's work stays in the cache
_POOL = ThreadPoolExecutor(CORES)


def take(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`array[indices]`, on every core."""
    flat = indices.reshape(-1)
    result = np.empty((len(flat), *array.shape[1:]), array.dtype)

    def part(start: int) -> None:
        chunk = slice(start, start + _CHUNK)
        array.take(flat[chunk], axis=0, out=result[chunk], mode="clip")  # "raise" would buffer

    each = _POOL.map if len(flat) > _CHUNK else map
    list(each(part, range(0, len(flat), _CHUNK)))
    return result.reshape(*indices.shape, *array.shape[1:])


def _morton_order(points: np.ndarray) -> np.ndarray:
    """NumPy sorts integers with SIMD, several times as fast as it finds their order."""
    axes = points.T.copy()
    axes -= axes.min(axis=1, keepdims=True)
    axes *= (2**_BITS - 1) / axes.max()
    keys = np.arange(len(points), dtype=np.uint64)
    for bits, cells in zip(_MORTON_BITS, axes.astype(np.int32), strict=True):
        keys |= take(bits, cells)
    keys.sort()
    return (keys & (2**_INDEX_BITS - 1)).astype(np.int32)


class Sorted:
    """`points` holds the given points in Morton order, and `order` the index that each had."""

    def __init__(self, points: np.ndarray) -> None:
        self.order = _morton_order(points)
        self.points = take(points, self.order)

    @functools.cached_property
    def places(self) -> np.ndarray:
        """Where each of the given points went."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places), dtype=places.dtype)
        return places

    def restored(self, rows: np.ndarray) -> np.ndarray:
        """Puts a row for each sorted point back in the given order."""
        return take(rows, self.places)
