"""Random sizes and arrays, which favour the edges of what the kernels handle."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

POSITION_TYPES = (np.float32, np.float64)
FEATURE_TYPES = (*POSITION_TYPES, np.float16, ml_dtypes.bfloat16)
INTEGER_TYPES = (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)
ANY_TYPES = (*FEATURE_TYPES, *INTEGER_TYPES, np.bool_)

# An array with one of these sizes is empty, or beyond the memory that a worker may use.
HUGE = (*[2**31 - 1] * 4, 2**31, 2**32, 2**32 + 1, 2**40, 2**46, 2**62, 2**63 - 1)
# Vector widths, tiles and the limits of fast paths. Sizes are drawn at these and beside them.
EDGES = (4, 8, 16, 32, 48, 64, 128, 256, 512)
LARGE_EDGES = (1080, 2048, 4096, 2**14, 2**15, 2**16, 2**18)


class Empty(NamedTuple):
    """An array with no values. Its sizes may be beyond what NumPy takes."""

    shape: tuple
    dtype: np.dtype


class Redraw(Exception):
    """The sizes drawn so far cannot be built, or would take too long."""


def empty(shape, dtype):
    # TensorFlow multiplies from the left, and has no tensor whose product overflows on the way.
    if math.prod(shape[: shape.index(0)]) >= 2**63:
        raise Redraw
    return Empty(tuple(shape), np.dtype(dtype))


def odd_floats(dtype):
    limits = ml_dtypes.finfo(dtype)
    top, tiny = float(limits.max), float(limits.smallest_normal)
    values = [np.inf, top, top / 2, 2 * top**0.5, top**0.5 / 2, tiny, tiny / 4, tiny**0.5, 0, 1]
    return np.array([np.nan, np.nan, *values, *(-value for value in values)])


def inverse_of(neighbors, sources, by_slot=False):
    """The inverse of dense lists, and its splits."""
    *batch, rows, width = neighbors.shape
    clouds = neighbors.reshape(-1, rows * width).astype(np.int64)
    keys = (clouds + np.arange(len(clouds))[:, None] * (sources + 1)).ravel()
    named = np.flatnonzero(clouds >= 0)
    named = named[np.argsort(keys[named], kind="stable")]
    inverse = np.full(keys.size, -1, np.int32)
    inverse[: named.size] = named % (rows * width) // (1 if by_slot else width)
    splits = np.searchsorted(keys[named], np.arange(len(clouds) * (sources + 1)))
    return inverse, splits.reshape(*batch, sources + 1)


class Draw:
    """`scale` is "small", "large" (enough for several threads) or "hollow" (0 beside huge)."""

    def __init__(self, rng, scale):
        self.rng, self.scale = rng, scale
        self.largest = 0  # of the sizes drawn

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def below(self, end):
        return int(self.rng.random() * end)

    def pick(self, *choices):
        return choices[self.below(len(choices))]

    def size(self, least=0):
        return self.chosen(self._size(least))

    def chosen(self, size):
        self.largest = max(self.largest, size)
        return size

    def _size(self, least):
        if self.scale == "hollow" and self.chance(0.6):
            return 0 if least == 0 and self.chance(0.5) else self.pick(*HUGE)
        if self.scale == "large" and self.chance(0.3):
            return self.pick(*LARGE_EDGES) + self.pick(-1, 0, 1, self.below(1000))
        if self.scale != "large" and self.chance(0.02):
            return least
        if self.scale == "hollow" or self.chance(0.5):
            return 1 + self.below(7)
        return self.pick(*EDGES) + self.pick(-1, 0, 1, self.below(16))

    def reached_its_scale(self):
        return (
            self.largest >= {"small": 0, "large": min(LARGE_EDGES), "hollow": min(HUGE)}[self.scale]
        )

    def sizes(self, count):
        return [self.size() for _ in range(count)]

    def dims(self):
        return self.pick(1, 2, 3, 3, 3) if self.chance(0.6) else self.size(least=1)

    def batch(self):
        """A batch axis, or none."""
        if self.chance(0.4):
            return ()
        return (self.size() if self.chance(0.3) else 1 + self.below(3),)

    def afford(self, *factors):
        """Bounds a call's steps. Hollow calls are exempt: they must not take huge numbers."""
        limit = {"small": 2**19, "large": 2**24, "hollow": math.inf}[self.scale]
        if math.prod(factors) > limit:
            raise Redraw

    def _fit(self, shape):
        if math.prod(shape) > (2**20 if self.scale == "large" else 2**14):
            raise Redraw

    def array(self, shape, dtype, make):
        if 0 in shape:
            return empty(shape, dtype)
        self._fit(shape)
        with np.errstate(all="ignore"):
            return np.asarray(make()).astype(dtype)

    def values(self, shape, dtype):
        if dtype in FEATURE_TYPES:
            return self.array(shape, dtype, lambda: self._floats(shape, dtype))
        return self.array(shape, dtype, lambda: self.rng.integers(-(2**63), 2**63, shape) >> 1)

    def _floats(self, shape, dtype):
        values, odd = self.rng.standard_normal(shape), odd_floats(dtype)
        style = self.below(10)
        if style == 0:  # ties and duplicates
            values = np.round(values * self.pick(0, 0.4, 2))
        elif style == 1:
            values = values * self.pick(*odd[np.isfinite(odd)])
        elif style == 2:  # far from the origin
            values = values + 6e6
        if self.chance(0.3):
            spoiled = self.rng.random(shape) < self.pick(0.01, 0.1, 0.5, 1)
            values = np.where(spoiled, odd[self.rng.integers(0, len(odd), shape)], values)
        return values

    def indices(self, shape, sources):
        def make():
            end = min(sources, 2**31 - 1)
            if end == 0:
                return np.full(shape, -1)
            indices = self.rng.integers(self.pick(0, 0, 0, end - 1), end, shape)
            return np.where(self.rng.random(shape) < self.pick(0, 0, 0.2, 0.2, 1), -1, indices)

        return self.array(shape, np.int32, make)

    def row_splits(self, clouds, total):
        def make():
            return [0, *np.sort(self.rng.integers(0, total, clouds - 1, endpoint=True)), total]

        if clouds == 0 and total > 0:
            raise Redraw
        return self.array((clouds + 1,), np.int64, make if clouds else lambda: [0])

    def ragged(self, batch, rows, sources, size=None):
        """Lists of any lengths, and their splits. Some entries may belong to no list."""
        size, shape = self.size() if size is None else size, (*batch, rows + 1)
        if rows + 1 >= 2**63:
            raise Redraw

        def make():
            splits = self.rng.integers(0, size, math.prod(shape), endpoint=True)
            return np.sort(splits).reshape(shape)

        return self.indices((size,), sources), self.array(shape, np.int64, make)

    def inverse(self, neighbors, sources, by_slot=False):
        """The inverse of dense lists, or at times well-formed lists that do not match them."""
        *batch, rows, width = neighbors.shape
        if isinstance(neighbors, Empty) or sources > 2**20 or self.chance(0.3):
            return self.ragged(batch, sources, rows * width if by_slot else rows)
        self._fit((*batch, sources + 1))
        return inverse_of(neighbors, sources, by_slot)

    def ragged_inverse(self, neighbors, splits, sources, by_slot=False):
        """The same for ragged lists. Those of a batch never match."""
        (size,), (*batch, ends) = neighbors.shape, splits.shape
        if batch or size == 0 or sources > 2**20 or self.chance(0.3):
            return self.ragged(batch, sources, size if by_slot else ends - 1, size)
        self._fit((sources + 1,))
        if by_slot:
            return inverse_of(neighbors[:, None], sources)
        rows = np.searchsorted(splits, np.arange(size), "right") - 1
        listed = np.where((rows >= 0) & (rows < ends - 1), neighbors, -1)
        slots, inverse_splits = inverse_of(listed[:, None], sources)
        return np.int32(np.where(slots < 0, -1, rows[slots])), inverse_splits
