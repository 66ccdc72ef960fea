"""Trains the built-in model again: `make builtin`. docs/builtin.md describes the data."""

import argparse
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tf_flexops as fx
from tf_flexops.segmentation import Labelled
from tf_flexops.segmentation.targets import ClassMap

ROOT = Path(__file__).resolve().parents[1]
STEPS = 12_000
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


def main() -> None:
    data = os.environ.get("FLEXOPS_DATA") or ROOT.parent / "shared" / "data"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=data)
    parser.add_argument("--out", type=Path, default=ROOT / "tf_flexops/segmentation/builtin.keras")
    parser.add_argument("--steps", type=int, default=STEPS)
    arguments = parser.parse_args()
    fx.segmentation.train(
        [Labelled(arguments.data / name, codes, weight=weight) for name, codes, weight in FILES],
        arguments.out,
        classes=range(1, 7),
        attributes=["intensity", "return_number", "number_of_returns"],
        generated=0.3,
        mark_noise=True,
        steps=arguments.steps,
    )


if __name__ == "__main__":
    main()
