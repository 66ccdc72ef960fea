"""Trains a labeller on classified clouds."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf_flexops._version import __version__
from tf_flexops.io.files import PathLike
from tf_flexops.io.replacing import explained
from tf_flexops.models import LidarLabeller
from tf_flexops.ops._options import check_positive_int
from tf_flexops.segmentation import dataset, devices, fitting, sources, storage
from tf_flexops.segmentation.checkpoints import Checkpoint, Position
from tf_flexops.segmentation.course import DISTORTED_SHARE, Course, check_shares
from tf_flexops.segmentation.inputs import check_columns, summary_of
from tf_flexops.segmentation.interrupts import caught_signals
from tf_flexops.segmentation.keeper import STOPPED_RUN, Keeper
from tf_flexops.segmentation.progress import Progress, say
from tf_flexops.segmentation.recipe import Recipe, as_options
from tf_flexops.segmentation.scans import LABEL, listed
from tf_flexops.segmentation.targets import ClassMap, check_codes, check_map
from tf_flexops.segmentation.team import Team, assemble

_SHORTEST_WAIT_TO_WARN_OF = 30.0  # in seconds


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
    """Trains a model on classified clouds, as `flexops train` does.

    Training uses every visible GPU. If the environment variable `TF_CONFIG` names several workers,
    it uses all of them, and each worker must make this call.

    Args:
        inputs: A file, a folder, an `fx.io.PointCloud` or a `Labelled`, or a list of these.
        out: The `.keras` file to write, or `None` to write neither a model nor checkpoints.
        classes: The class codes to learn. By default, these are all the codes that occur, except
            for 0 ("never classified") in LAS files.
        attributes: The names of the attributes to learn from, besides the positions. By default,
            these are the intensity, return numbers and colours that all inputs have.
        label: The name of the attribute that holds the true classes.
        map: A dict that renames the true classes. With `{1: (1, 5)}`, a point of class 1 may be
            predicted as either 1 or 5.
        units: The units of the coordinates: `"metre"`, `"foot"`, `"us-foot"` or `"degree"`. Give
            two, as in `"metre,foot"`, if z has another unit. By default, the units come from the
            file's coordinate system, and are metres if it has none.
        columns: The names of the columns of text tables, as in `fx.io.read`.
        validate: The inputs on which to report the score. By default, patches of `inputs` are held
            out for this.
        init: A model to fine-tune, the path of one, or `"builtin"`. By default, training starts
            from random weights.
        minutes: The duration of the whole run. A resumed run takes only the time that was left.
        steps: A number of training steps, which replaces the limit of `minutes`.
        resume: Whether to continue from the checkpoint beside `out`, if there is one.
        seed: The seed for Python, NumPy and TensorFlow, as in `keras.utils.set_random_seed`.
        voxel_size: The edge of the finest voxels, in metres. By default, it is chosen from the
            spacing of the points. It cannot be given with `init`.
        generated: The share of crops that come from generated scenes. The scenes are used only
            if the inputs are airborne scans in which class 2 is the ground.
        distorted: The share of real crops that are bent, roughened and given noise. A higher share
            suits other surveys better, and a lower share gives sharper limits between the classes
            of this survey.
        mark_noise: Whether the model gives noise the classes 7 and 18.
        log_dir: A folder for TensorBoard's logs.
        verbose: Whether to print the progress.

    Returns:
        The trained `fx.models.LidarLabeller`.

    Raises:
        ValueError: If an argument or the inputs are bad. This is raised before training starts,
            unless only some inputs are bad: then the model is first trained on the others.
        KeyboardInterrupt: After Ctrl-C, SIGTERM or SIGHUP. The model is written first.

    Example:

    >>> cloud = fx.segmentation.generate_scene(seed=3, size=20)
    >>> model = fx.segmentation.train(cloud, "model.keras", steps=1, verbose=False)
    >>> model.classes
    (1, 2, 3, 4, 5, 6)
    """
    began = time.monotonic()
    _check_duration(minutes, steps)
    check_shares(generated, distorted)
    if resume and out is None:
        raise ValueError("resume needs out, since the checkpoint lies beside that file")
    if init is not None and voxel_size is not None:
        raise ValueError("--voxel-size cannot be given with --init, whose model has its own")
    team = assemble(say if verbose else lambda _: None)  # before any op runs
    tell = say if verbose and team.is_chief else lambda _: None

    with team.in_contact(), team.together():
        inputs, validate = sources.labelled(inputs), sources.labelled(validate)
        sources.check_disjoint(inputs, validate)
        check_columns(columns, [item.input for item in (*inputs, *validate)])
        start = None if init is None else storage.as_model(init)
        classes = None if classes is None else check_codes("classes", classes)
        attributes = None if attributes is None else listed(attributes)
        options = as_options(
            steps=steps,
            seed=seed,
            init=None if start is None else sources.digest_of(start.get_weights()),
            classes=classes,
            attributes=attributes,
            label=label,
            map=dict(sorted(check_map(map).items())),
            units=units,
            columns=columns,
            voxel_size=voxel_size,
            generated=float(generated),
            distorted=float(distorted),
            mark_noise=bool(mark_noise),
        )
        keeper = Keeper(Path(out), resume, options) if out is not None and team.is_chief else None
        keras.utils.set_random_seed(seed)
        device = devices.describe()
        if logs := Path(log_dir) if log_dir is not None and team.is_chief else None:
            with explained("write", logs):
                logs.mkdir(parents=True, exist_ok=True)

    with team.in_contact(), team.together():
        in_metres = start is None or start.is_robust
        reader = sources.Reader(label, map, units, columns, attributes, in_metres, tell)
        material = dataset.gather(reader, inputs, validate, classes, attributes)
        recipe = Recipe(options, *([[s.name, s.digest] for s in some] for some in material[:2]))
        if keeper:
            keeper.check(recipe)
        course = Course(
            material.training,
            material.validation,
            material.classes,
            material.attributes,
            np.random.default_rng(seed),
            init=start,
            voxel_size=voxel_size,
            generated=generated,
            distorted=distorted,
            mark_noise=mark_noise,
        )
        reader.shelf.close()

    with team.in_contact():
        earlier = _agree(team, recipe, keeper)
        _warn(course, material, team, earlier)
        tell(f"Device: {device}")
        _announce(course, material, team, tell)
        if verbose and not team.is_chief:
            say(f"Device: {device}\nWorker 0 reports the progress and writes the model.")
        position = earlier or Position(preparing=time.monotonic() - began)
        if earlier:
            tell(f"Going on from step {position.step:,}.")
        elif resume and keeper:
            tell(f"There is no checkpoint {keeper.path}, so this run starts from the beginning.")
        if not steps and position.preparing > max(30 * minutes, _SHORTEST_WAIT_TO_WARN_OF):
            warnings.warn(
                f"preparing the inputs took {position.preparing / 60:.1f} of the {minutes:.1f} "
                "minutes, which leaves little for training; give more --minutes, or --steps",
                stacklevel=2,
            )

        def keep(position: Position, arrays: list[np.ndarray]) -> None:
            if keeper:
                keeper.keep(Checkpoint(recipe, position, arrays))

        state = keeper.earlier.arrays if keeper and keeper.earlier else None
        plan = fitting.Plan(60 * minutes, steps, position, state)
        model, progress = course.model, Progress(verbose and team.is_chief, logs)
        # Until the model is safe, since a closed terminal or an impatient user sends several.
        with caught_signals() as signals:
            outcome = fitting.fit(course, plan, team, progress, keep, signals)
            model.provenance = _facts(course, material, outcome, recipe)
            with team.together():
                if keeper:
                    _save(model, keeper, outcome, tell if verbose else None)
    if signals or outcome.interrupted:
        raise KeyboardInterrupt
    if failures := material.failures:
        kept = "" if out is None else f", and the model of the others is in {out}"
        raise ValueError(
            f"{len(failures):,} of {len(inputs) + len(validate):,} inputs could not be used{kept}: "
            f"{summary_of(failures)}"
        )
    return model


def _check_duration(minutes: float, steps: int | None) -> None:
    if not 0 < minutes < math.inf:
        raise ValueError(f"minutes must be finite and above 0, got {minutes}")
    if steps is not None:
        check_positive_int("steps", steps)


def _agree(team: Team, recipe: Recipe, keeper: Keeper | None) -> Position | None:
    """Checks that all workers have the chief's run, and tells them where it goes on from."""
    chiefs = Recipe(**team.gather(vars(recipe) if team.is_chief else None)[0])
    with team.together():
        if difference := recipe.difference(chiefs):
            raise ValueError(f"all workers need the run of worker 0, but {difference}")
    with team.together():
        if keeper:
            keeper.begin()
    earlier = team.gather(vars(keeper.earlier.position) if keeper and keeper.earlier else None)[0]
    return earlier and Position(**earlier)


def _facts(
    course: Course, material: dataset.Material, outcome: fitting.Outcome, recipe: Recipe
) -> dict[str, Any]:
    """What `flexops info` shows, and what new files are compared with."""
    return {
        "version": __version__,
        "inputs": len(material.training),
        "points": int(course.label_counts.sum()),
        "class_points": course.label_counts[: len(course.model.classes)].tolist(),
        "is_las": all(source.is_las for source in material.training),
        "spacing": [min(course.spacings), max(course.spacings)],
        "generated": course.generated,
        "fine_tuned": course.is_fine_tuning,
        "steps": outcome.steps,
        "validation_iou": outcome.mean_iou,
    } | ({STOPPED_RUN: recipe.digest} if outcome.interrupted else {})


def _warn(course: Course, material: dataset.Material, team: Team, earlier: Position | None) -> None:
    messages = [f"{failure}; training goes on without it" for failure in material.failures]
    if not course.model.is_robust:
        messages.append(
            "the model to start from is of version 0.1, so the result too will know no units and "
            "will suffer from noise and from other sensors; --init builtin avoids that"
        )
    if earlier and (before := len(earlier.streams)) != team.size:
        messages.append(
            f"the number of devices was {before} and is now {team.size}, so the model will differ "
            "from that of an unbroken run"
        )
    for message in messages:
        warnings.warn(message, stacklevel=3)


def _announce(
    course: Course, material: dataset.Material, team: Team, tell: Callable[[str], None]
) -> None:
    model = course.model
    if team.size > 1:
        workers = f" of {team.workers} workers" * (team.workers > 1)
        tell(f"Sharing each step among {team.size} devices{workers}.")
    units = (source.units for source in material.training)
    for text in dict.fromkeys(f"{each} ({each.origin})" for each in units if each):
        tell(f"Units: {text}")
    tell(
        f"Learning the classes {list(model.classes)} of {course.label_counts.sum():,} points from "
        f"{', '.join(['positions', *model.attributes])}."
    )
    if course.generated:
        tell(f"Generated scenes of ground and buildings make up {course.generated:.0%} of it.")
    if not material.validation:
        tell("Validating on patches held out of these files; other files will score lower.")


def _save(
    model: LidarLabeller,
    keeper: Keeper,
    outcome: fitting.Outcome,
    tell: Callable[[str], None] | None,
) -> None:
    path = keeper.save(model)
    what = "the best model so far" if outcome.interrupted else "the model"
    report = f"Wrote {what} to {path} (validation IoU {outcome.mean_iou:.3f})."
    if path != keeper.out:
        report += f" The older model is still in {keeper.out}."
    if tell:
        tell(report)
        if outcome.interrupted and keeper.kept_step:
            tell(keeper.how_to_resume())
    elif path != keeper.out:
        warnings.warn(report, stacklevel=3)
