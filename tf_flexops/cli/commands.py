"""What each subcommand does. A user's mistake is a ValueError, raised before the long work."""

import json
import platform
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_flexops as fx
from tf_flexops.cli import dataset, devices, training
from tf_flexops.cli.scans import LABEL, NEVER_CLASSIFIED, Scan, class_indices, class_title
from tf_flexops.cli.scene import generate_scene
from tf_flexops.cli.scores import Confusion
from tf_flexops.cli.tiles import Predictor
from tf_flexops.io.replacing import checked_target, explained, replacing
from tf_flexops.models import LidarLabeller

_INTERRUPTED = 130  # as a shell reports Ctrl-C


def train(
    files: Sequence[Path],
    out: Path,
    deadline: float,
    validate: Sequence[Path] = (),
    classes: Sequence[int] | None = None,
    attributes: Sequence[str] | None = None,
    label: str = LABEL,
    steps: int | None = None,
    seed: int = 0,
) -> None:
    _check_output(out, ".keras")
    for path in validate:
        if any(map(path.samefile, files)):
            raise ValueError(f"{path} is given for both training and validation")
    keras.utils.set_random_seed(seed)
    if steps:
        tf.config.experimental.enable_op_determinism()
    device = devices.describe()
    rng = np.random.default_rng(seed)
    data = dataset.prepare(files, validate, classes, attributes, label, rng)
    model = data.model
    points = sum(np.sum(piece.labels >= 0) for piece in data.training)
    inputs = ", ".join(["positions", *model.attributes])
    print(f"Device: {device}")
    print(f"Learning the classes {list(model.classes)} of {points:,} points from {inputs}.")
    if not validate:
        print("Validating on patches held out of these files; other files will score lower.")

    outcome = training.fit(data, deadline, steps, rng)
    # Keras writes only to a name that ends in .keras.
    with explained("write", out), tempfile.TemporaryDirectory() as folder:
        model.save(saved := Path(folder, "model.keras"))
        _write(out, saved.read_bytes())
    print(f"Wrote the best model so far to {out} (validation IoU {outcome.mean_iou:.3f}).")
    if outcome.interrupted:
        sys.exit(_INTERRUPTED)


def predict(model: Path, file: Path, out: Path, plot: Path | None, tile_points: int) -> None:
    fx.io.check_writable(out)
    if plot:
        _check_output(plot, ".png")
    device = devices.describe()
    labeller, scan = _load(model), Scan.read(file)
    attributes = scan.attributes(labeller.attributes)
    scan.cloud.attributes.pop(scan.stored_name(LABEL) or LABEL, None)
    fx.io.check_writable(out, scan.cloud, labeller.classes)

    print(f"Device: {device}", flush=True)
    indices = Predictor(labeller, tile_points)(scan.cloud.positions, attributes)
    codes = np.array([*labeller.classes, NEVER_CLASSIFIED])  # the last is -1's
    scan.cloud.attributes[LABEL] = codes.astype(np.min_scalar_type(codes.max()))[indices]
    fx.io.write(out, scan.cloud)
    print(f"Wrote {len(indices):,} classified points to {out}.")
    if plot:
        _draw(plot, scan, labeller, {"Predicted classes": indices})


def evaluate(
    model: Path, files: Sequence[Path], as_json: bool, label: str, tile_points: int
) -> None:
    devices.describe()  # for its warnings
    labeller = _load(model)
    classify, confusion = Predictor(labeller, tile_points), Confusion(labeller.classes)
    all_las = True
    for scan in map(Scan.read, files):
        truth = class_indices(scan.codes(label), labeller.classes)
        if not np.any(truth >= 0):
            raise ValueError(f"{scan.path} has no labels of the classes {list(labeller.classes)}")
        confusion.add(truth, classify(scan.cloud.positions, scan.attributes(labeller.attributes)))
        all_las &= scan.is_las
    titles = [class_title(code, all_las) for code in labeller.classes]
    print(json.dumps(confusion.as_dict()) if as_json else confusion.as_text(titles))


def export(model: Path, folder: Path) -> None:
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "saved_model.pb").exists():
        raise ValueError(f"cannot write {folder}: it holds files other than a SavedModel")
    labeller = _load(model)
    with explained("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
        checked_target(folder / "saved_model.pb")
        labeller.export(str(folder), verbose=False)
    print(
        f"Wrote {folder}. Load {fx.library_path()} with tf.load_op_library before it.\n"
        f"serve(positions: float64 [N, 3], attributes: float32 [N, {len(labeller.attributes)}])\n"
        f"  attributes: {', '.join(labeller.attributes) or 'none'}\n"
        f"  gives labels: int32 [N], and logits: float32 [N, {len(labeller.classes)}], "
        f"for the classes {list(labeller.classes)}"
    )


def info() -> None:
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
    for name, value in rows.items():
        print(f"{name + ':':17}{value}")


def demo(out: Path, deadline: float) -> None:
    print("This demo uses generated scenes of ground, trees and buildings, not real scans.")
    with explained("write", out):
        out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    *files, unseen = (out / f"{name}.laz" for name in ("train_1", "train_2", "train_3", "unseen"))
    for path in (*files, unseen):
        fx.io.write(path, generate_scene(rng))
    train(files, out / "model.keras", deadline)

    labeller, scan = _load(out / "model.keras"), Scan.read(unseen)
    truth = class_indices(scan.codes(LABEL), labeller.classes)
    predicted = Predictor(labeller, len(truth))(scan.cloud.positions, scan.attributes([]))
    confusion = Confusion(labeller.classes)
    confusion.add(truth, predicted)
    print(f"\n{confusion.as_text([class_title(code, True) for code in labeller.classes])}")
    _draw(out / "segmentation.png", scan, labeller, {"Truth": truth, "Prediction": predicted})


def _load(path: Path) -> LidarLabeller:
    advice = f"{path} is not a model that `flexops train` wrote"
    try:
        model = keras.saving.load_model(path, compile=False)
    except Exception as error:  # a damaged archive can fail in any of several libraries
        raise ValueError(f"{advice}: {str(error).splitlines()[0]}") from error
    if not isinstance(model, LidarLabeller):
        raise ValueError(f"{advice}: it is a {type(model).__name__}, not a LidarLabeller")
    return model


def _check_output(path: Path, suffix: str) -> None:
    with explained("write", path):
        # Keras reads its own extension only in lower case.
        if suffix != (path.suffix if suffix == ".keras" else path.suffix.lower()):
            raise ValueError(f"the extension must be {suffix}, got {path.suffix!r}")
        checked_target(path)


def _write(path: Path, content: bytes) -> None:
    with replacing(checked_target(path)) as file:
        file.write(content)


def _draw(path: Path, scan: Scan, model: LidarLabeller, rows: dict[str, np.ndarray]) -> None:
    from tf_flexops.cli.picture import draw  # Matplotlib is slow to load

    with explained("write", path):
        _write(path, draw(scan, model.classes, rows))
    print(f"Drew {path}.")
