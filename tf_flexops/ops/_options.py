"""Checks options that are plain Python values: axes, flags, counts and choices."""

import math
import numbers
import operator
from collections.abc import Sequence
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


def check_positive_int(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python integer, got {value!r}")
    if not 1 <= int(value) < 2**31:
        raise ValueError(f"{name} must be at least 1 and below 2**31, got {value}")
    return int(value)


def check_number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number, got {value!r}") from None


def check_finite(name: str, value: Any) -> float:
    number = check_number(name, value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {value}")
    return number


def check_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value
