"""Fills the standard fields of a new LAS file from a cloud that was made elsewhere."""

import laspy
import numpy as np

from tf_flexops.io._values import first_misfit
from tf_flexops.io.names import stored_name

COLORS = ("red", "green", "blue", "nir")
_RETURN, _RETURNS = "return_number", "number_of_returns"
_MATCHED = ("intensity", _RETURN, _RETURNS, "classification", "gps_time", *COLORS)
_EVERY_FIELD = laspy.PointFormat(8)


def standardized(attributes: dict[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
    renamed = {
        stored: name
        for name in _MATCHED
        if (stored := stored_name(name, attributes)) and _fits(name, attributes[stored])
    }
    result = {renamed.get(name, name): values for name, values in attributes.items()}

    # Returns count from 1. A constant number of returns tells nothing, which is all that is known.
    numbers = result.setdefault(_RETURN, np.ones(count, np.uint8))
    if _RETURNS not in result:
        result[_RETURNS] = np.full(count, numbers.max(initial=1))

    # The specification has 8-bit colour multiplied by 256.
    colors = {name: result[name] for name in COLORS if name in result}
    if all(v.dtype != np.uint16 and first_misfit(v, np.uint8) is None for v in colors.values()):
        result |= {name: values.astype(np.uint16) * 256 for name, values in colors.items()}
    return result


def _fits(name: str, values: np.ndarray) -> bool:
    """Other values keep their own name, in extra bytes."""
    field = _EVERY_FIELD.dimension_by_name(name)
    limits = (np.uint8, field.num_bits) if field.dtype is None else (field.dtype, None)
    return values.ndim == 1 and first_misfit(values, *limits) is None
