"""Prints the tables of accuracy in docs/builtin.md. It trains three models, 10 minutes each."""

import argparse
import os
import subprocess
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
from sklearn.metrics import jaccard_score

import tf_flexops as fx
from benchmarks import boosted_trees
from benchmarks.clouds import DATA
from benchmarks.command import COMMAND
from benchmarks.hardships import HARDSHIPS, large_roof

CLASSES = (1, 2, 3, 4, 5, 6)
TILE = "labelled/val_77060_627755.laz"
SURVEYS = (
    TILE,
    "surveys/validate/nl_amsterdam.laz",
    "surveys/validate/fr_sparse_0299_6802.laz",
    "surveys/validate/us_nebraska_feet.las",
    "surveys/validate/us_forest.laz",
)
# Ground, buildings and the rest. Noise, water, bridges and producers' own codes are left out.
_UNSCORED = (0, 2, 6, 7, 9, 12, 17, 18, 26)


def _row(name: str, values: Iterable[Any], style: str = ".3f") -> None:
    cells = ("-" if value is None else format(value, style) for value in values)
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _header(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")


def three_groups(cloud: fx.io.PointCloud, model: Any = None) -> list[float | None]:
    """The IoU of ground, buildings and the rest. A point that is called noise is of the rest."""
    truth = cloud.attributes["classification"]
    predicted = fx.segmentation.classify(cloud, model).codes
    scored = np.isin(truth, [2, 6]) | (~np.isin(truth, _UNSCORED) & (truth < 32))
    truth, predicted = (np.where(np.isin(c, [2, 6]), c, 1)[scored] for c in (truth, predicted))
    scores = jaccard_score(truth, predicted, labels=[2, 6, 1], average=None, zero_division=0)
    return [score if code in truth else None for code, score in zip([2, 6, 1], scores, strict=True)]


def total_error(path: Path, model: Any = None) -> float:
    """The share of an ISPRS sample's points on the wrong side of ground or not."""
    table = np.loadtxt(path)
    codes = fx.segmentation.classify(fx.io.PointCloud(table[:, :3]), model).codes
    return float(np.mean((codes == 2) != (table[:, 3] == 0)))


def _surveys(model: Any) -> None:
    _header("Built-in model, IoU", "Ground", "Building", "The rest", "Mean")
    for name in SURVEYS:
        scores = three_groups(fx.io.read(DATA / name), model)
        _row(Path(name).stem, [*scores, np.mean([s for s in scores if s is not None])])
    samples = sorted(DATA.glob("surveys/isprs/samp*.txt"))
    errors = [total_error(path, model) for path in samples]
    _header("ISPRS sample", *(path.stem.removeprefix("samp") for path in samples), "Mean")
    _row("Total error", [*errors, np.mean(errors)], ".1%")


def _train(folder: Path, seed: int, minutes: float) -> Path:
    """Through the command, so that its start counts towards the time."""
    path = folder / f"seed-{seed}-{minutes:g}-minutes.keras"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        options = ["--classes", "1,2,3,4,5,6", "--minutes", minutes, "--seed", seed, "--out", path]
        words = [*COMMAND, "train", *sorted(DATA.glob("labelled/train_*")), *options]
        subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)
    return path


def _tile(models: dict[str, Any], tile: fx.io.PointCloud) -> None:
    _header("IoU on the unseen tile", "1", "2", "3", "4", "5", "6", "Mean")
    training = [fx.io.read(path) for path in sorted(DATA.glob("labelled/train_*"))]
    predicted = boosted_trees.fit(training, CLASSES).predict(boosted_trees.features(tile))
    known = np.isin(truth := tile.attributes["classification"], CLASSES)
    scores = jaccard_score(truth[known], predicted[known], labels=CLASSES, average=None)
    _row("Boosted trees", [*scores, scores.mean()])
    for name, model in models.items():
        report = fx.segmentation.evaluate(tile, model)
        steps = model.provenance["steps"]
        _row(f"{name}, {steps:,} steps", [*report["iou"].values(), report["mean_iou"]])


def _hardships(groups: dict[str, Sequence[Any]], tile: fx.io.PointCloud) -> None:
    def mean_ious(cloud: fx.io.PointCloud, units: str) -> np.ndarray:
        def score(model: Any) -> float:
            return fx.segmentation.evaluate(cloud, model, units=units)["mean_iou"]

        return np.array([np.mean(list(map(score, group))) for group in groups.values()])

    _header("The unseen tile", *groups)
    _row("Mean IoU as it is", clean := mean_ious(tile, "metre"))
    for name, change in HARDSHIPS.items():
        _row(f"Its change with {name}", mean_ious(*change(tile)) - clean, "+.3f")
    roof = large_roof()
    shares = (
        np.mean([fx.segmentation.evaluate(roof, model)["recall"]["6"] for model in group])
        for group in groups.values()
    )
    _row("Share of a 120 m roof called building", shares, ".1%")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--model", type=Path, help="scored in place of the built-in one")
    parser.add_argument("--seeds", type=int, default=3, help="0 trains nothing")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument(
        "--folder", type=Path, default="out/accuracy", help="models that are there are used again"
    )
    arguments = parser.parse_args()
    paths = [_train(arguments.folder, seed, arguments.minutes) for seed in range(arguments.seeds)]
    trained = {f"Seed {seed}": fx.segmentation.load(path) for seed, path in enumerate(paths)}
    builtin, tile = fx.segmentation.load(arguments.model), fx.io.read(DATA / TILE)
    warnings.simplefilter("ignore", UserWarning)  # of the differences that are made on purpose
    _surveys(builtin)
    _tile({**trained, "Built-in": builtin}, tile)
    groups = {"Built-in": [builtin], "Trained, mean of the seeds": list(trained.values())}
    _hardships({name: group for name, group in groups.items() if group}, tile)


if __name__ == "__main__":
    main()
