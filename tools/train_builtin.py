"""Trains the built-in model again: `make builtin`. docs/builtin.md describes the data."""

import argparse
import itertools
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np

import tf_flexops as fx
from tf_flexops.segmentation import Labelled
from tf_flexops.segmentation.targets import ClassMap

ROOT = Path(__file__).resolve().parents[1]
STEPS = 12_000, 2_500  # of the two stages
TREE_HEIGHT = 3.0  # in metres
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


def with_trees(path: Path) -> fx.io.PointCloud:
    """Calls a coarse producer's class 1 vegetation where it is tall and splits the pulse.

    Or nothing would stop the network from leaving all such trees unclassified.
    """
    cloud = fx.io.read(path)
    codes, positions = cloud.attributes["classification"], cloud.positions
    ground = positions[codes == 2]
    below = fx.knn(ground[:, :2], 1, positions[:, :2]).indices.numpy()[:, 0]
    is_tall = positions[:, 2] > ground[below, 2] + TREE_HEIGHT
    codes[(codes == 1) & is_tall & (cloud.attributes["number_of_returns"] > 1)] = 5
    return cloud


def labelled_scenes() -> list[Labelled]:
    """Scenes with all six classes, of which `generated=` teaches three groups, and bare land."""
    seeds = itertools.count(1000)

    def scene(density: float, least_ground: float) -> Labelled:
        while True:
            size = (25_000 / density) ** 0.5
            cloud = fx.segmentation.generate_scene(next(seeds), size=size, density=density)
            if np.mean(cloud.attributes["classification"] == 2) >= least_ground:
                return Labelled(cloud, weight=0.05)

    mixed = [scene(density, 0) for density in np.geomspace(0.3, 30, 100)]
    return mixed + [scene(density, 0.95) for density in np.geomspace(0.15, 2, 100)]


def train(
    inputs: list[Labelled], steps: int, init: fx.models.LidarLabeller | None = None
) -> fx.models.LidarLabeller:
    return fx.segmentation.train(
        inputs,
        None,
        classes=range(1, 7),
        attributes=["intensity", "return_number", "number_of_returns"],
        generated=0.3,
        distorted=1,
        mark_noise=True,
        steps=steps,
        init=init,
    )


def main() -> None:
    data = os.environ.get("FLEXOPS_DATA") or ROOT.parent / "shared" / "data"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=data)
    parser.add_argument("--out", type=Path, default=ROOT / "tf_flexops/segmentation/builtin.keras")
    parser.add_argument("--steps", type=int, nargs=2, default=STEPS)
    arguments = parser.parse_args()
    listing = [(arguments.data / name, codes, weight) for name, codes, weight in FILES]
    files = [Labelled(path, codes, weight=weight) for path, codes, weight in listing]
    first = train(files, arguments.steps[0])
    finer = [
        Labelled(with_trees(path) if codes is COARSE else path, codes, weight=weight)
        for path, codes, weight in listing
    ]
    model = train(finer + labelled_scenes(), arguments.steps[1], first)
    # Its record counts the real points, and both runs.
    score = model.provenance["validation_iou"]
    model.provenance = first.provenance | {"steps": sum(arguments.steps), "validation_iou": score}
    model.save(arguments.out)


if __name__ == "__main__":
    main()
