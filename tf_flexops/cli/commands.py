"""Turns each subcommand's arguments into calls of `fx.segmentation`, and results into text."""

import json
import platform
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_flexops as fx
from tf_flexops import segmentation
from tf_flexops.cli import tables
from tf_flexops.io.replacing import explained
from tf_flexops.io.streaming import is_las
from tf_flexops.segmentation import devices
from tf_flexops.segmentation.inputs import expand

_INTERRUPTED = 130  # as a shell reports Ctrl-C
_DEMO_SCENE = {"seed": 14, "size": 110, "density": 8}
_DEMO_TRAINING_SCENES = 6
# Fewer steps than this teach too little for the result to show anything.
_FEWEST_DEMO_STEPS = 60


def _minutes_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 1e-3) / 60


def train(
    files: Sequence[Path], out: Path, deadline: float, **options: Any
) -> fx.models.LidarLabeller:
    if options.get("steps"):
        tf.config.experimental.enable_op_determinism()
    try:
        return segmentation.train(files, out, minutes=_minutes_until(deadline), **options)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def predict(model: Path | None, files: Sequence[Path], out: str, **options: Any) -> None:
    segmentation.predict(files, out, model, verbose=True, **options)


def evaluate(model: Path | None, files: Sequence[Path], as_json: bool, **options: Any) -> None:
    try:
        report = segmentation.evaluate(files, model, **options)
    except segmentation.FilesFailed as error:
        if error.result:
            _show(error.result, model, as_json, options.get("plot"))
        raise
    _show(report, model, as_json, options.get("plot"))


def _show(report: dict[str, Any], model: Path | None, as_json: bool, plot: Path | None) -> None:
    if as_json:
        print(json.dumps(report))
        return
    all_las = all(is_las(Path(file["file"])) for file in report["files"])
    print(tables.scores(report, is_asprs=all_las or model is None))
    if plot:
        print(f"Drew {plot}.")


def export(model: Path | None, folder: Path) -> None:
    labeller = segmentation.load(model)
    segmentation.export(labeller, folder)
    units = segmentation.info(labeller)["units"] or "those that it was trained in"
    attributes = ", ".join(labeller.attributes)
    if attributes and labeller.is_robust:
        attributes += "; a column of NaN stands for a missing one"
    print(
        f"Wrote {folder}. Load {fx.library_path()} with tf.load_op_library before it.\n"
        f"serve(positions: float64 [N, 3], attributes: float32 [N, {len(labeller.attributes)}])\n"
        f"  units: {units}\n"
        f"  attributes: {attributes or 'none'}\n"
        f"  gives labels: int32 [N], and logits: float32 [N, {len(labeller.classes)}], "
        f"for the classes {list(labeller.classes)}"
    )


def info(sources: Sequence[str] = (), **options: Any) -> None:
    for index, source in enumerate(expand(sources)):
        print(
            "\n" * (index > 0)
            + tables.description(str(source), segmentation.info(source, **options))
        )
    if sources:
        return
    present = [device.name.partition(":")[2] for device in tf.config.list_physical_devices()]
    try:
        in_use = devices.describe()
    except ValueError as error:  # the other rows are then needed most
        warnings.warn(str(error), stacklevel=2)
        in_use = "none"
    rows = {
        "tf_flexops": fx.__version__,
        "TensorFlow": tf.__version__,
        "Keras": keras.__version__,
        "NumPy": np.__version__,
        "Python": platform.python_version(),
        "Devices": ", ".join(present),
        "Device in use": in_use,
        "Instruction set": fx.simd_level(),
        "CUDA built in": "yes" if fx.built_with_cuda() else "no",
        "Op library": fx.library_path(),
    }
    print(tables.fields(rows))


def demo(out: Path, deadline: float | None) -> None:
    """Shows the built-in model or, given a deadline, one that is trained until then."""
    print("This demo uses generated scenes of ground, trees and buildings, not real scans.")
    with explained("write", out):
        out.mkdir(parents=True, exist_ok=True)
    fx.io.write(unseen := out / "unseen.laz", segmentation.generate_scene(**_DEMO_SCENE))
    model = None
    if deadline is not None:
        files = [out / f"train_{n}.laz" for n in range(1, _DEMO_TRAINING_SCENES + 1)]
        for seed, path in enumerate(files, 1):
            fx.io.write(path, segmentation.generate_scene(seed, size=70, density=8))
        steps = train(files, model := out / "model.keras", deadline).provenance["steps"]
        if steps < _FEWEST_DEMO_STEPS:
            warnings.warn(
                f"the time allowed only {steps} of the {_FEWEST_DEMO_STEPS} steps that a useful "
                "model needs, so the scores below are poor. Give more --minutes, or none to see "
                "the built-in model",
                stacklevel=2,
            )
    print(f"Classifying {unseen} with {model or 'the built-in model'}.\n")
    evaluate(model, [unseen], as_json=False, plot=out / "segmentation.png")
