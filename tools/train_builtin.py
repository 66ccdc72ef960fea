"""Trains the built-in model again: `make builtin`. docs/builtin.md describes the data."""

import argparse
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np

import tf_flexops as fx
from tf_flexops.segmentation import Labelled
from tf_flexops.segmentation.targets import ClassMap

ROOT = Path(__file__).resolve().parents[1]
STEPS, STEPS_WITH_PLANTS = 12_000, 2_500
# Bridges are neither ground nor buildings, and nor are masts and wires (IGN's 64).
IGN: ClassMap = {17: 1, 64: 1}
# These producers leave vegetation unclassified.
COARSE: ClassMap = {1: (1, 3, 4, 5), 26: 1}
# Each file, what its classes stand for, and how often it is drawn for its size.
FILES = [
    ("labelled/train_77050_627755.laz", IGN, 1.6),
    ("labelled/train_77050_627760.laz", IGN, 1.6),
    ("labelled/train_77055_627755.laz", IGN, 1.6),
    ("labelled/train_77055_627760.laz", IGN, 1.6),
    ("surveys/train/fr_sparse_0292_6833.laz", IGN, 1.0),
    ("surveys/train/fr_sparse_0382_6565.laz", IGN, 0.8),
    ("surveys/train/fr_bridge.laz", IGN, 0.5),
    ("surveys/train/fr_village_left.laz", COARSE, 1.0),
    ("surveys/train/fr_village_right.laz", COARSE, 1.0),
    ("surveys/train/nl_ahn3_town.laz", COARSE, 0.5),
]


def labelled_scenes() -> list[Labelled]:
    """Scenes with all their classes, where `generated=` teaches only ground, buildings and neither.

    Without them, a tree that looks like those of a coarse producer is left unclassified.
    """
    scenes = [
        fx.segmentation.generate_scene(1000 + n, size=(25_000 / density) ** 0.5, density=density)
        for n, density in enumerate(np.geomspace(0.3, 30, 150))
    ]
    return [Labelled(scene, weight=0.05) for scene in scenes]


def train(
    inputs: list[Labelled], steps: int, init: fx.models.LidarLabeller | None = None
) -> fx.models.LidarLabeller:
    return fx.segmentation.train(
        inputs,
        None,
        classes=range(1, 7),
        attributes=["intensity", "return_number", "number_of_returns"],
        generated=0.3,
        mark_noise=True,
        steps=steps,
        init=init,
    )


def main() -> None:
    data = os.environ.get("FLEXOPS_DATA") or ROOT.parent / "shared" / "data"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=data)
    parser.add_argument("--out", type=Path, default=ROOT / "tf_flexops/segmentation/builtin.keras")
    parser.add_argument("--steps", type=int, nargs=2, default=(STEPS, STEPS_WITH_PLANTS))
    arguments = parser.parse_args()
    files = [Labelled(arguments.data / name, codes, weight=weight) for name, codes, weight in FILES]
    first = train(files, arguments.steps[0])
    model = train(files + labelled_scenes(), arguments.steps[1], first)
    # Its record counts the real points, and both runs.
    score = model.provenance["validation_iou"]
    model.provenance = first.provenance | {"steps": sum(arguments.steps), "validation_iou": score}
    model.save(arguments.out)


if __name__ == "__main__":
    main()
