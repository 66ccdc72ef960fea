"""Trains a labeller on classified clouds."""

import math
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf_flexops._version import __version__
from tf_flexops.io.files import PathLike
from tf_flexops.io.replacing import explained
from tf_flexops.models import LidarLabeller
from tf_flexops.ops._arguments import check_positive_int
from tf_flexops.segmentation import dataset, devices, fitting, storage
from tf_flexops.segmentation.course import DISTORTED_SHARE, Course
from tf_flexops.segmentation.progress import Progress
from tf_flexops.segmentation.scans import LABEL, listed
from tf_flexops.segmentation.targets import ClassMap


def train(
    inputs: Any,
    out: PathLike | None,
    *,
    classes: Sequence[int] | None = None,
    attributes: Sequence[str] | None = None,
    label: str = LABEL,
    map: ClassMap | None = None,
    units: str | None = None,
    columns: Sequence[str] | None = None,
    validate: Any = (),
    init: storage.Model = None,
    minutes: float = 10.0,
    steps: int | None = None,
    resume: bool = False,
    seed: int = 0,
    voxel_size: float | None = None,
    generated: float = 0.125,
    distorted: float = DISTORTED_SHARE,
    mark_noise: bool = False,
    log_dir: PathLike | None = None,
    verbose: bool = True,
) -> LidarLabeller:
    """Does what `flexops train` does, and returns the model.

    Args:
        inputs: a path, a `PointCloud` or a `Labelled`, or several of them.
        out: the `.keras` file to write, or None for no file.
        classes: the codes to learn; by default all that occur, except LAS's 0.
        attributes: the inputs besides positions; by default the usual ones that all inputs have.
        label: the attribute with the true classes.
        map: renames the true classes. `{1: (1, 5)}` lets class 1 stand for either.
        units: the inputs' units, in place of those of their coordinate systems.
        columns: the names of the columns of text files.
        validate: inputs to report the score on; by default, patches of `inputs` are held out.
        init: a model to start from, its path, or "builtin".
        minutes: the time to take.
        steps: a number of steps to make, in place of `minutes`.
        resume: goes on from the checkpoint beside `out`, if there is one.
        seed: seeds Python, NumPy and TensorFlow, as `keras.utils.set_random_seed` does.
        voxel_size: the finest voxels' edge in metres; by default it follows the points' spacing.
        generated: the share of crops from generated scenes, if these are airborne and 2 is ground.
        distorted: the share of real crops that are bent, roughened and given noise. More of them
            suit other surveys, and fewer give finer limits between classes on this one.
        mark_noise: makes the model give noise the classes 7 and 18.
        log_dir: a folder for TensorBoard's logs.
        verbose: prints the progress.

    Raises:
        ValueError: for a mistake in the arguments or the inputs, before training starts.
        KeyboardInterrupt: after Ctrl-C or SIGTERM, once the model so far is written.
    """
    deadline = time.monotonic() + 60 * minutes
    inputs, validate = listed(inputs), listed(validate)
    _check_duration(minutes, steps)
    dataset.check_disjoint(inputs, validate)
    if out is not None:
        storage.check_output(out := Path(out), ".keras")
    start = None if init is None else storage.as_model(init)
    if start is not None and voxel_size is not None:
        raise ValueError("--voxel-size cannot be given with --init, whose model has its own")
    keras.utils.set_random_seed(seed)
    device = devices.describe()

    sources, checks = (dataset.read_sources(some, label, map, units) for some in (inputs, validate))
    classes = dataset.choose_classes(sources, classes, label)
    course = Course(
        sources,
        checks,
        classes,
        dataset.choose_attributes(sources, attributes, label),
        np.random.default_rng(seed),
        init=start,
        voxel_size=voxel_size,
        generated=generated,
        distorted=distorted,
        mark_noise=mark_noise,
    )
    model = course.model
    if not model.is_robust:
        warnings.warn(
            "the model to start from is of version 0.1, so the result too will know no units and "
            "will suffer from noise and from other sensors; --init builtin avoids that",
            stacklevel=2,
        )
    if log_dir is not None:
        with explained("write", log_dir := Path(log_dir)):
            log_dir.mkdir(parents=True, exist_ok=True)
    facts = _facts(course, sources, start)
    if verbose:
        print(f"Device: {device}")
        _announce(course, sources, bool(checks))
    del sources, checks

    outcome = fitting.fit(course, deadline, steps, Progress(verbose, log_dir))
    model.provenance = facts | {"steps": outcome.steps, "validation_iou": outcome.mean_iou}
    if out is not None:
        storage.save(model, out)
        if verbose:
            what = "the best model so far" if outcome.interrupted else "the model"
            print(f"Wrote {what} to {out} (validation IoU {outcome.mean_iou:.3f}).")
    if outcome.interrupted:
        raise KeyboardInterrupt
    return model


def _check_duration(minutes: float, steps: int | None) -> None:
    if not 0 < minutes < math.inf:
        raise ValueError(f"minutes must be finite and above 0, got {minutes}")
    if steps is not None:
        check_positive_int("steps", steps)


def _facts(
    course: Course, sources: Sequence[dataset.Source], start: LidarLabeller | None
) -> dict[str, Any]:
    """What `flexops info` shows, and what new files are compared with."""
    return {
        "version": __version__,
        "inputs": len(sources),
        "points": int(course.label_counts.sum()),
        "class_points": course.label_counts[: len(course.model.classes)].tolist(),
        "is_las": all(source.scan.is_las for source in sources),
        "spacing": [min(course.spacings), max(course.spacings)],
        "generated": course.generated,
        "fine_tuned": start is not None,
    }


def _announce(course: Course, sources: Sequence[dataset.Source], has_validation: bool) -> None:
    model = course.model
    if model.is_robust:
        for text in dict.fromkeys(f"{s.scan.units} ({s.scan.units.origin})" for s in sources):
            print(f"Units: {text}")
    print(
        f"Learning the classes {list(model.classes)} of {course.label_counts.sum():,} points from "
        f"{', '.join(['positions', *model.attributes])}."
    )
    if course.generated:
        print(f"Generated scenes of ground and buildings make up {course.generated:.0%} of it.")
    if not has_validation:
        print("Validating on patches held out of these files; other files will score lower.")
