"""KITTI's .bin, which is bare rows of float32, and SemanticKITTI's .label."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tf_flexops.io import _columns
from tf_flexops.io._table import bytes_left
from tf_flexops.io._values import require_distinct
from tf_flexops.io.cloud import PointCloud, Source

_COLUMNS = ("x", "y", "z", "intensity")
# Beyond any map's coordinates. Bytes of another kind soon give such a float.
_FARTHEST = 1e9


def read(file: BinaryIO, columns: Sequence[str] | None) -> PointCloud:
    names = columns or _COLUMNS
    if (size := bytes_left(file)) % (4 * len(names)):
        raise ValueError(
            f"its {size} bytes are not whole rows of {len(names)} float32 values; it is truncated, "
            f"or is not KITTI's; for other rows, {_columns.HOW_TO_NAME}"
        )
    rows = np.fromfile(file, "<f4").reshape(-1, len(names))
    with np.errstate(invalid="ignore"):
        cloud = _columns.assemble(names, list(rows.T), Source())
    # The file has no header, so only its values can show that it is something else.
    distances = np.abs(cloud.positions)
    if (distances[np.isfinite(distances)] > _FARTHEST).any():
        raise ValueError(f"it has coordinates beyond {_FARTHEST:g}, so it is not rows of float32")
    if columns is None and (cloud.attributes["intensity"] < 0).any():
        raise ValueError(
            "it has negative intensities, so its rows are not KITTI's x, y, z and intensity; "
            + _columns.HOW_TO_NAME
        )
    if path := label_path(Path(file.name)):
        labels = _read_labels(path, len(cloud))
        require_distinct([*cloud.attributes, *labels])
        cloud.attributes.update(labels)
    return cloud


def label_path(scan: Path) -> Path | None:
    """The scan's labels, beside it or in the folder `labels` beside its own."""
    beside = Path(os.path.abspath(scan)).with_suffix(".label")
    paths = (beside, beside.parent.parent / "labels" / beside.name)
    return next(filter(os.path.lexists, paths), None)


def _read_labels(path: Path, count: int) -> dict[str, np.ndarray]:
    try:
        if (size := path.stat().st_size) != 4 * count:
            raise ValueError(f"{path} has {size} bytes, but {count} points need {4 * count}")
        halves = np.fromfile(path, "<u2").reshape(-1, 2)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from error
    # A label is a uint32, whose lower half is the class.
    return {"classification": halves[:, 0].copy(), "instance": halves[:, 1].copy()}
