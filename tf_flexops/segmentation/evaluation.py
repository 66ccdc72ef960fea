"""Scores a model on classified files."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_flexops.io.files import PathLike
from tf_flexops.segmentation import devices, storage
from tf_flexops.segmentation.batch import FilesFailed, check_engine, engine_for, over_survey
from tf_flexops.segmentation.inputs import check_columns, distinct, expand, summary_of
from tf_flexops.segmentation.labelling import Job
from tf_flexops.segmentation.scanfiles import FileLabeller, Neighbors, Options
from tf_flexops.segmentation.scans import LABEL, Input, name_of
from tf_flexops.segmentation.scores import Confusion
from tf_flexops.segmentation.targets import ClassMap, check_map
from tf_flexops.segmentation.thinning import Thinned
from tf_flexops.segmentation.tiles import TILE_POINTS

_MOST_DRAWN = 6


def evaluate(
    inputs: Any,
    model: storage.Model = None,
    *,
    label: str = LABEL,
    map: ClassMap | None = None,
    units: str | None = None,
    columns: Sequence[str] | None = None,
    plot: PathLike | None = None,
    tile_points: int = TILE_POINTS,
    separate: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Scores a model on classified clouds, as `flexops evaluate` does.

    Points whose true class the model does not know are left out of the scores.

    Args:
        inputs: An `fx.io.PointCloud` or the path of a file or a folder, or a list of these.
        model: An `fx.models.LidarLabeller`, the path of one, or `None` for the built-in model.
        label: The name of the attribute that holds the true classes.
        map: A dict that renames both the true and the predicted classes, such as `{3: 1, 4: 1}`.
        units: The units of the coordinates: `"metre"`, `"foot"`, `"us-foot"` or `"degree"`. Give
            two, as in `"metre,foot"`, if z has another unit. By default, the units come from the
            file's coordinate system, and are metres if it has none.
        columns: The names of the columns of text tables, as in `fx.io.read`.
        plot: A PNG file in which to draw the truth, the prediction and the errors of the six
            inputs with the lowest scores.
        tile_points: The largest number of points that the network labels in one pass. A larger
            cloud is cut into overlapping tiles, and the overlap does not count towards the limit.
        separate: Whether to label each file by itself, ignoring the files next to it on the map.
        workers: The number of Dask worker processes to start on this machine. By default, the
            work is done in this process.
        scheduler: The address of a running Dask cluster whose workers see the same files.

    Returns:
        The dict that `flexops evaluate --json` prints. It has `"mean_iou"`, `"accuracy"` and the
        `"confusion"` matrix of all inputs together, and the same for each input under `"files"`.
        `"iou"`, `"precision"` and `"recall"` are dicts whose keys are class codes as strings.

    Raises:
        ValueError: If an argument or the only input is bad.
        FilesFailed: If some of several inputs fail. The others are scored first.

    Example:

    >>> cloud = fx.segmentation.generate_scene(seed=6, size=40)
    >>> report = fx.segmentation.evaluate(cloud, map={3: 1, 4: 1, 5: 1})
    >>> report["classes"]
    [1, 2, 6]
    >>> report["iou"]["2"] > 0.9
    True
    """
    if not (sources := distinct(expand(inputs))):
        raise ValueError("inputs must name at least one file or cloud, got none")
    names = [str(name_of(source)) for source in sources]
    check_engine(workers, scheduler)
    check_columns(columns, sources)
    options, renaming = Options(units, columns, (), label, tile_points), _single_renaming(map)
    if plot is not None:
        from tf_flexops.segmentation import picture  # Matplotlib is slow to load

        storage.check_output(plot := Path(plot), ".png")
    if scheduler is None:
        devices.describe()  # for its warnings
    labeller = storage.as_model(model)
    classes = list(dict.fromkeys(renaming.get(code, code) for code in labeller.classes))
    total, files, failures, unlabelled = Confusion(classes), {}, {}, []
    drawn: list[tuple[float, int, Any]] = []
    tasks = dict.fromkeys(range(len(sources)), (_Scoring(classes, renaming, plot is not None),))
    with engine_for(labeller, options, workers, scheduler, len(sources)) as engine:
        for index, outcome in over_survey(engine, _score, sources, tasks, separate):
            if outcome.error:
                failures[index] = outcome.error
                continue
            own, comparison = outcome.result
            if not own.counts.any():
                unlabelled.append(index)
                continue
            total.merge(own)
            files[index] = {"file": names[index], **own.as_dict()}
            drawn = sorted([*drawn, (own.mean_iou, index, comparison)])[:_MOST_DRAWN]
    if unlabelled:
        listing = summary_of([names[index] for index in sorted(unlabelled)], ", ")
        verb = "has" if len(unlabelled) == 1 else "have"
        lack = f"{listing} {verb} no labels of the classes {classes}"
        if not files and not failures:
            raise ValueError(lack)
        warnings.warn(f"{lack}, and so no part in the scores", stacklevel=2)
    if total.left_out > total.counts.sum():
        warnings.warn(
            f"most points are not scored, since they are withheld or not of the classes {classes}; "
            "if the files number their classes in another way, --map renames them",
            stacklevel=2,
        )
    if plot is not None and files:
        storage.write_bytes(plot, picture.of_comparisons([row for *_, row in drawn], classes))
    report = total.as_dict() | {"files": [files[i] for i in sorted(files)]} if files else {}
    if len(sources) == 1 and failures:
        raise ValueError(failures[0])
    if failures:
        causes = {names[index]: failures[index] for index in sorted(failures)}
        raise FilesFailed(causes, len(sources), report or None)
    return report


class _Scoring(NamedTuple):
    classes: list[int]
    renaming: dict[int, int]
    wants_picture: bool


def _score(
    labeller: FileLabeller, source: Input, neighbors: Neighbors, scoring: _Scoring
) -> tuple[Confusion, Any]:
    def truth_of(job: Job) -> np.ndarray:
        truth = _renamed(job.scan.codes(labeller.options.label), scoring.renaming)
        truth[job.flagged] = -1
        return truth

    file = labeller.open(source)
    confusion, thinned = Confusion(scoring.classes), Thinned(file.job.scan, file.stream.count)
    if not np.isin(truth_of(file.job), scoring.classes).any() and file.is_whole:
        return confusion, None
    for job, labels in labeller.label(file, neighbors):
        truth, predicted = truth_of(job), _renamed(labels.codes, scoring.renaming)
        confusion.add(truth, predicted)
        if scoring.wants_picture:
            thinned.add(job.scan, truth, predicted)
    if not scoring.wants_picture:
        return confusion, None
    from tf_flexops.segmentation.picture import Comparison

    scan, (truth, predicted) = thinned.joined()
    return confusion, Comparison.of(scan, truth, predicted, labeller.model)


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
