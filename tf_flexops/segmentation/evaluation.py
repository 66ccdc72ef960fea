"""Scores a model on classified files."""

from pathlib import Path
from typing import Any

import numpy as np

from tf_flexops.io.files import PathLike
from tf_flexops.segmentation import devices, storage
from tf_flexops.segmentation.labelling import Job
from tf_flexops.segmentation.scans import LABEL, Scan, listed
from tf_flexops.segmentation.scores import Confusion
from tf_flexops.segmentation.targets import ClassMap, check_map
from tf_flexops.segmentation.tiles import TILE_POINTS

_MOST_DRAWN = 6


def evaluate(
    inputs: Any,
    model: storage.Model = None,
    *,
    label: str = LABEL,
    map: ClassMap | None = None,
    units: str | None = None,
    plot: PathLike | None = None,
    tile_points: int = TILE_POINTS,
) -> dict[str, Any]:
    """Does what `flexops evaluate` does, and returns what its `--json` prints.

    Args:
        inputs: a path or a `PointCloud`, or several of them.
        model, units, tile_points: as in `classify`.
        label: the attribute with the true classes.
        map: renames both the true and the predicted classes, as in `{3: 1, 4: 1}`.
        plot: a PNG file to draw truth, prediction and errors in, for the six worst inputs.

    Returns:
        The scores of all inputs together, and under "files" those of each. As in JSON, the keys
        of "iou", "precision" and "recall" are the class codes as strings.
    """
    if not (inputs := listed(inputs)):
        raise ValueError("inputs must name at least one file or cloud, got none")
    renaming = _single_renaming(map)
    if plot is not None:
        from tf_flexops.segmentation import picture  # Matplotlib is slow to load

        storage.check_output(plot := Path(plot), ".png")
    devices.describe()  # for its warnings
    labeller = storage.as_model(model)
    classes = list(dict.fromkeys(renaming.get(code, code) for code in labeller.classes))
    total, files = Confusion(classes), []
    drawn: list[tuple[float, Any]] = []
    for source in inputs:
        scan = Scan.read(source, units)
        truth = _renamed(scan.codes(label), renaming)
        job = Job(scan, labeller, (), tile_points, label)
        truth[job.flagged] = -1
        if not np.isin(truth, classes).any():
            raise ValueError(f"{scan.path} has no labels of the classes {classes}")
        predicted, own = _renamed(job.run().codes, renaming), Confusion(classes)
        for confusion in (own, total):
            confusion.add(truth, predicted)
        files.append({"file": str(scan.path), **own.as_dict()})
        if plot is not None:
            drawn.append((own.mean_iou, picture.Comparison.of(scan, truth, predicted, labeller)))
            drawn = sorted(drawn, key=lambda pair: pair[0])[:_MOST_DRAWN]
    if plot is not None:
        storage.write_bytes(plot, picture.of_comparisons([row for _, row in drawn], classes))
    return total.as_dict() | {"files": files}


def _single_renaming(class_map: ClassMap | None) -> dict[int, int]:
    renaming = check_map(class_map)
    for old, new in renaming.items():
        if len(new) != 1:
            raise ValueError(f"for a score, map must give {old} one new class, got {list(new)}")
    return {old: new for old, (new,) in renaming.items()}


def _renamed(codes: np.ndarray, renaming: dict[int, int]) -> np.ndarray:
    result = codes.copy()
    for old, new in renaming.items():
        result[codes == old] = new
    return result
