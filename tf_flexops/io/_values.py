"""Which values a stored type can hold."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

# Files are converted this many points at a time, so that a cloud is never in memory twice.
# It is a multiple of a LAZ chunk, 50,000 points, of which lazrs gives one to each core.
BLOCK = 500_000
# This many records stay in the cache while one field after another is copied.
IN_CACHE = 8192


def blocks(count: int, size: int | None = None) -> Iterator[slice]:
    for start in range(0, count, size := size or BLOCK):
        yield slice(start, min(start + size, count))


def stored_type(values: np.ndarray) -> np.dtype:
    """The values' own type, little-endian. No format has booleans or 16-bit floats."""
    wider = {"b1": "u1", "f2": "f4"}
    code = values.dtype.str[1:]
    return np.dtype("<" + wider.get(code, code))


def first_misfit(values: np.ndarray, dtype: DTypeLike, bits: int | None = None) -> float | None:
    """The first value that `dtype`, or its lowest `bits`, would change; None if all fit."""
    if values.dtype == dtype and bits is None:
        return None
    for rows in blocks(len(values)):
        block = values[rows]
        with np.errstate(invalid="ignore", over="ignore"):
            stored = block.astype(dtype)
            # The first comparison sees a wrapped sign, the second a rounded 64-bit integer.
            fits = (stored == block) & (stored.astype(block.dtype) == block)
            if stored.dtype.kind == "f":
                fits |= np.isnan(block)
        if bits is not None:
            fits &= stored < 2**bits
        if not fits.all():
            return block[~fits][0].item()
    return None


def require_fit(
    name: str, values: np.ndarray, field: str, dtype: DTypeLike, bits: int | None = None
) -> None:
    """Raises unless `field`, a place in a file described in words, holds every value exactly."""
    misfit = first_misfit(values, dtype, bits)
    if misfit is None:
        return
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        holds = f"{dtype.name} values"
    else:
        limits = np.iinfo(dtype.name)
        holds = f"whole numbers from {limits.min} to {limits.max if bits is None else 2**bits - 1}"
    raise ValueError(f"{name!r} has the value {misfit}, but {field} holds only {holds}")


def split_columns(name: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """An `[N, C]` attribute as `name_0`, `name_1` and so on, for formats without arrays."""
    if values.ndim == 1:
        return [(name, values)]
    return [(f"{name}_{i}", column) for i, column in enumerate(values.T)]


def require_distinct(names: list[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"two fields have the name {name!r}")
        seen.add(name)


def standard_spelling(text: str) -> str:
    """Text with Microsoft's `-nan(ind)`, `1.#QNAN` and `1.#INF` as other systems print them."""
    text = re.sub(r"(?i)nan\((?:ind|snan)\)|\b1\.#(?:IND|[QS]NAN)0*(?:e\+0+)?\b", "nan", text)
    return re.sub(r"(?i)\b1\.#INF0*(?:e\+0+)?\b", "inf", text)
