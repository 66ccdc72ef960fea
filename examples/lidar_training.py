"""What the examples that train on LiDAR tiles share: options, crops, a schedule and a score."""

import argparse
import itertools
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tf_flexops as fx

CLASSES = (1, 2, 3, 4, 5, 6)
STEPS_PER_REPORT = 100


def parser_of(description: str, minutes: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--train", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--validate", type=Path, metavar="FILE")
    parser.add_argument("--minutes", type=float, default=minutes)
    return parser


def read(
    parser: argparse.ArgumentParser, arguments: argparse.Namespace, **options: Any
) -> tuple[fx.segmentation.Crops, fx.io.PointCloud]:
    """Returns `Crops` of the training tiles with these options, and the tile that is held out."""
    if (arguments.train is None) != (arguments.validate is None) or not arguments.minutes > 0:
        parser.error("give --train and --validate together, and --minutes above 0")
    try:
        if arguments.train:
            *training, unseen = map(fx.io.read, [*arguments.train, arguments.validate])
        else:
            print("No files given, so this run uses generated scenes.")
            unseen, *training = (fx.segmentation.generate_scene(seed) for seed in range(5))
        return fx.segmentation.Crops(training, classes=CLASSES, **options), unseen
    except ValueError as error:
        parser.error(str(error))


def class_weights(crops: fx.segmentation.Crops, power: float = 0.5) -> dict[int, float]:
    """Lifts the rare classes, by a power of how rare they are in a sample of crops."""
    labels = np.concatenate([labels for _, labels in itertools.islice(crops, 32)])
    counts = np.bincount(labels[labels >= 0], minlength=len(CLASSES))
    return dict(enumerate((counts.max() / np.maximum(counts, counts.max() / 100)) ** power))


class Countdown(keras.callbacks.Callback):
    """Lowers the learning rate to 0 over `seconds`, or over `steps` if given, and then stops.

    The first step does not count, since it traces the network.
    """

    def __init__(self, rate: float, seconds: float, steps: int | None = None) -> None:
        super().__init__()
        self.rate, self.seconds, self.steps = rate, seconds, steps
        self.start = self.steps_per_second = 0.0

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        if batch == 0:
            self.start = time.perf_counter()
            return
        elapsed = time.perf_counter() - self.start
        self.steps_per_second = batch / elapsed
        done = min(batch / self.steps if self.steps else elapsed / self.seconds, 1)
        self.model.optimizer.learning_rate = self.rate * (1 - done)
        self.model.stop_training = done == 1
        if batch % STEPS_PER_REPORT == 0 or done == 1:
            print(f"Step {batch}: mean loss {logs['loss']:.3f}, {done:.0%} done", flush=True)


def labels_of(cloud: fx.io.PointCloud) -> np.ndarray:
    """Each point's index in `CLASSES`, or -1."""
    codes = cloud.attributes["classification"]
    return np.where(np.isin(codes, CLASSES), np.searchsorted(CLASSES, codes), -1)


def mean_iou(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(keras.metrics.MeanIoU(len(CLASSES), ignore_class=-1)(truth, predicted))
