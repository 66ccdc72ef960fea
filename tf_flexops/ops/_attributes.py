"""Checks axes and flags, which become attributes of an op."""

import operator
from typing import Any

import numpy as np


def check_axis(axis: Any) -> int:
    """The op's shape rule compares it with the rank."""
    try:
        index = None if isinstance(axis, bool) else operator.index(axis)
    except TypeError:
        index = None
    if index is None:
        raise TypeError(f"axis must be an integer that is known before the op runs, got {axis!r}")
    if abs(index) >= 2**31:
        raise ValueError(f"axis must be in [-rank, rank), got {index}")
    return index


def check_flag(name: str, value: Any) -> bool:
    """Takes 0 and 1 too, as ONNX has them."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)
