"""Trains a Flex-Convolution network on airborne LiDAR, then labels a tile that it has not seen.

Coordinates must be in metres, with z up. Without files, it uses a generated scene.
Writes a SavedModel (saved_model), a class for each point of the validation tile, in the file's
order (labels.npy), and a picture (segmentation.png).
"""

import argparse
import math
import os
import sys
from pathlib import Path
from typing import NoReturn

import numpy as np
from lidar_scene import SCENE_CLASSES, generate_scene
from lidar_tiles import InputError, Tile, class_name, read_tile

DEFAULT_CLASSES = (1, 2, 3, 4, 5, 6)
DEFAULT_MINUTES = 4.5
SCENE_MINUTES = 0.7


class OneLineParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def class_codes(text: str) -> tuple[int, ...]:
    codes = [code.strip() for code in text.split(",")]
    if not all(code.isdecimal() and int(code) < 256 for code in codes):
        raise argparse.ArgumentTypeError(f"expected codes from 0 to 255, as in 2,5,6, got {text}")
    return tuple(sorted(set(map(int, codes))))


def parse_arguments() -> argparse.Namespace:
    parser = OneLineParser(description=__doc__)
    add = parser.add_argument
    add("--train", nargs="+", type=Path, metavar="FILE", help="classified LAS or LAZ files")
    add("--validate", type=Path, metavar="FILE", help="the file to label and score")
    add("--out", type=Path, default="out", metavar="DIR", help="default: %(default)s")
    add("--classes", type=class_codes, help="LAS codes to learn and score; default: 1,2,3,4,5,6")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--minutes", type=float, help=f"time to train; default with files: {DEFAULT_MINUTES}")
    add("--steps", type=int, help="train for this many steps instead, however long they take")
    arguments = parser.parse_args()

    if (arguments.train is None) != (arguments.validate is None):
        parser.error("--train and --validate must be given together")
    for name in ("minutes", "steps"):
        value = getattr(arguments, name)
        if value is not None and not 0 < value < math.inf:
            parser.error(f"--{name} must be finite and above 0, got {value}")
    if not 0 <= arguments.seed < 2**32:
        parser.error(f"--seed must be from 0 to {2**32 - 1}, got {arguments.seed}")
    arguments.classes = arguments.classes or (DEFAULT_CLASSES if arguments.train else SCENE_CLASSES)
    arguments.minutes = arguments.minutes or (DEFAULT_MINUTES if arguments.train else SCENE_MINUTES)
    return arguments


def load_tiles(arguments: argparse.Namespace) -> tuple[list[Tile], Tile]:
    """Returns the training tiles and the validation tile."""
    if arguments.train:
        training = [read_tile(path) for path in arguments.train]
        validation = read_tile(arguments.validate)
        if any(path.samefile(arguments.validate) for path in arguments.train):
            raise InputError(f"{arguments.validate} is given for both training and validation")
    else:
        print("No files given, so this run uses generated scenes of ground, trees and buildings.")
        rng = np.random.default_rng(arguments.seed)
        training = [generate_scene(f"generated scene {number}", rng) for number in range(1, 5)]
        validation = generate_scene("a generated scene", rng)
    for tile in (*training, validation):
        if not np.isin(tile.codes, arguments.classes).any():
            raise InputError(
                f"{tile.name} has no points of the classes {list(arguments.classes)}, "
                f"only of {np.unique(tile.codes).tolist()}"
            )
    return training, validation


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path}: {error.strerror}") from error
    if not os.access(path, os.W_OK):
        raise InputError(f"cannot write to the folder {path}")


def iou_by_class(
    truth: np.ndarray, predicted: np.ndarray, classes: tuple[int, ...]
) -> dict[int, float]:
    """Leaves out points of other classes, and classes that are neither present nor predicted."""
    scored = np.isin(truth, classes)
    truth, predicted = truth[scored], predicted[scored]
    return {
        code: np.sum((truth == code) & (predicted == code)) / union
        for code in classes
        if (union := np.sum((truth == code) | (predicted == code)))
    }


def main() -> None:
    try:
        arguments = parse_arguments()
        training, validation = load_tiles(arguments)
        make_folder(arguments.out)
    except InputError as error:
        sys.exit(f"error: {error}")
    classes, out = arguments.classes, arguments.out

    # The heavy modules load only now, so that a mistake is reported at once and on its own.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from lidar_network import export_network, predict_with_export
    from lidar_picture import draw_comparison
    from lidar_training import Schedule, train_network

    points = sum(len(tile.codes) for tile in training)
    budget = f"{arguments.steps} steps" if arguments.steps else f"{arguments.minutes:g} minutes"
    print(f"Training on {points:,} points for {budget}.", flush=True)
    schedule = Schedule(60 * arguments.minutes, arguments.steps)
    export_network(train_network(training, classes, schedule, arguments.seed), out / "saved_model")

    print(f"Labelling {len(validation.codes):,} points of {validation.name} with the SavedModel.")
    predicted = np.array(classes, np.uint8)[predict_with_export(out / "saved_model", validation)]
    np.save(out / "labels.npy", predicted)

    ious = iou_by_class(validation.codes, predicted, classes)
    print(f"\n{'class':<24}{'points':>10}{'IoU':>8}")
    for code, iou in ious.items():
        print(f"{code:>3} {class_name(code):<20}{np.sum(validation.codes == code):>10,}{iou:>8.3f}")
    print(f"{'mean IoU':<34}{np.mean(list(ious.values())):>8.3f}\n")

    draw_comparison(validation, predicted, ious, out / "segmentation.png")
    print(f"Wrote saved_model, labels.npy and segmentation.png in {out}")


if __name__ == "__main__":
    main()
