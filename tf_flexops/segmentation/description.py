"""Says what a file holds, and what a model needs and has learned."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_flexops.io import PointCloud
from tf_flexops.models import LidarLabeller
from tf_flexops.segmentation import storage
from tf_flexops.segmentation.density import spacing_of
from tf_flexops.segmentation.scans import LABEL, Input, Scan
from tf_flexops.segmentation.units import Units


def info(
    source: Input | LidarLabeller,
    *,
    units: str | None = None,
    columns: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Describes a cloud or a model, as `flexops info` does.

    Args:
        source: An `fx.io.PointCloud`, an `fx.models.LidarLabeller`, the path of either, or
            `"builtin"` for the built-in model.
        units: The units of the coordinates: `"metre"`, `"foot"`, `"us-foot"` or `"degree"`. Give
            two, as in `"metre,foot"`, if z has another unit. By default, the units come from the
            file's coordinate system, and are metres if it has none.
        columns: The names of the columns of text tables, as in `fx.io.read`.

    Returns:
        A dict whose `"kind"` is `"cloud"` or `"model"`. For a cloud, its keys include `"points"`,
        `"bounds"`, `"density"`, `"units"`, `"attributes"` and `"classes"`, which holds the number
        of points in each class. For a model, they include `"classes"`, `"attributes"`, `"units"`,
        `"voxel_size"` and `"training"`.

    Example:

    >>> cloud = fx.io.PointCloud([[0, 0, 0], [3, 4, 1]], {"classification": [2, 2]})
    >>> facts = fx.segmentation.info(cloud)
    >>> facts["points"], facts["classes"]
    (2, {2: 2})
    """
    if isinstance(source, PointCloud):
        return _of_scan(Scan.read(source, units))
    if (
        isinstance(source, LidarLabeller)
        or source == storage.BUILTIN
        or Path(source).suffix == ".keras"
    ):
        return _of_model(storage.as_model(source))
    return _of_scan(Scan.read(source, units, columns))


def _of_scan(scan: Scan) -> dict[str, Any]:
    positions = scan.cloud.positions[scan.real()]
    try:
        spacing, units, origin = spacing_of(scan.in_metres()), str(scan.units), scan.units.origin
    except ValueError as error:  # the other facts are then needed most
        warnings.warn(str(error), stacklevel=3)
        spacing, units, origin = None, "unknown", "the coordinate system cannot be used"
    codes = scan.column(LABEL) if scan.stored_name(LABEL) else np.zeros(0, int)
    counts = zip(*(part.tolist() for part in np.unique(codes, return_counts=True)), strict=True)
    return {
        "kind": "cloud",
        "points": len(scan.cloud),
        "points_without_position": len(scan.cloud) - len(positions),
        "bounds": [positions.min(0).tolist(), positions.max(0).tolist()]
        if len(positions)
        else None,
        "density": spacing and spacing**-2,
        "units": units,
        "units_origin": origin,
        "attributes": list(scan.cloud.attributes),
        "constant_attributes": [
            name for name, values in scan.cloud.attributes.items() if np.all(values == values[:1])
        ],
        "classes": dict(counts),
        "is_las": scan.is_las,
    }


def _of_model(model: LidarLabeller) -> dict[str, Any]:
    return {
        "kind": "model",
        "classes": list(model.classes),
        "marks_noise": model.mark_noise,
        "attributes": list(model.attributes),
        "needs_attributes": not model.is_robust,
        "units": str(Units(model.units[0], model.units[1])) if model.units else None,
        "network": type(model.segmenter).__name__,
        "voxel_size": model.segmenter.voxel_size if model.is_robust else None,
        "weights": model.count_params(),
        "training": model.provenance,
    }
