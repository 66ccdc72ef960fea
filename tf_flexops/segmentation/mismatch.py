"""Warns where a scan is unlike those that a model learned from."""

import warnings
from collections.abc import Iterator

import numpy as np

from tf_flexops.models import LidarLabeller
from tf_flexops.models._sensor import RANKED, RETURNS
from tf_flexops.segmentation.density import spacing_of
from tf_flexops.segmentation.scans import Scan, usual_values

_SPACING_FACTOR = 2.5  # less than that between feet and metres
_FEWEST_POINTS = 50  # for a spacing, or a constant attribute, to mean anything
_DEVIATIONS = 3.0
_SAMPLE = 100_000


def warn_of_differences(
    scan: Scan, model: LidarLabeller, metres: np.ndarray, attributes: np.ndarray
) -> None:
    if len(scan.cloud):
        for message in (*_of_space(scan, model, metres), *_of_attributes(scan, model, attributes)):
            warnings.warn(message, stacklevel=4)


def _of_space(scan: Scan, model: LidarLabeller, metres: np.ndarray) -> Iterator[str]:
    if not model.is_robust:
        try:
            units = scan.units
        except ValueError:  # this model does not need them
            return
        if scan.given_units or units.angular or (units.horizontal, units.vertical) != (1, 1):
            yield (
                f"the units of {scan.path} are {units}, but this model does not know its own, so "
                "nothing is rescaled; it is right only if it was trained in the same units"
            )
        return
    spacing = spacing_of(metres) if len(metres) >= _FEWEST_POINTS else None
    least, most = model.provenance.get("spacing", (0, np.inf))
    if spacing and not least / _SPACING_FACTOR <= spacing <= most * _SPACING_FACTOR:
        learned = " to ".join(dict.fromkeys(f"{value:.2g}" for value in (least, most)))
        yield (
            f"the point spacing of {scan.path} is {spacing:.2g} m (a density of {spacing**-2:.3g} "
            f"points/m²), but the model learned from {learned} m, so it may do worse. Its units "
            f"were taken to be {scan.units}; --units gives others"
            + ", and --columns names other columns as x, y and z"
            * ("column_4" in scan.cloud.attributes)
        )


def _of_attributes(scan: Scan, model: LidarLabeller, attributes: np.ndarray) -> Iterator[str]:
    missing, constant = [], []
    scaling = (weight.numpy()[-len(model.attributes) :] for weight in (model.mean, model.deviation))
    sample = attributes[:: len(attributes) // _SAMPLE + 1]
    for name, column, mean, deviation in zip(model.attributes, sample.T, *scaling, strict=False):
        values = column[np.isfinite(column)]
        if not len(values):
            missing.append(name)
        elif len(values) >= _FEWEST_POINTS and values.min() == values.max():
            constant.append(name)
        elif not (model.is_robust and name.lower() in RANKED + RETURNS):
            usual = usual_values(values).mean()
            if abs(usual - mean) > _DEVIATIONS * deviation:
                yield (
                    f"{name!r} of {scan.path} is about {usual:.3g}, but the model learned from "
                    f"{mean:.3g} ± {deviation:.3g}, so it may do worse"
                )
    if missing:
        yield f"{scan.path} has no {_quoted(missing)}, so the model does without and may do worse"
    if constant:
        verb = "is" if len(constant) == 1 else "are"
        yield f"{_quoted(constant)} of {scan.path} {verb} constant, so the model may do worse"


def _quoted(names: list[str]) -> str:
    *others, last = map(repr, names)
    return f"{', '.join(others)} and {last}" if others else last
