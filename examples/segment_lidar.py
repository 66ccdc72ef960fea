"""Trains `FlexSegmenter` on classified LiDAR with `model.fit`, and labels a tile it has not seen.

    python examples/segment_lidar.py --train train_*.laz --validate val.laz --out out/lidar

It shows how a network of your own can learn from `fx.segmentation.Crops`; `flexops train` does
more for accuracy. Without files, it uses generated scenes.
"""

import argparse
import itertools
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import tf_flexops as fx

CLASSES = (1, 2, 3, 4, 5, 6)
STEPS_PER_REPORT = 100
LEARNING_RATE = 0.003


class Countdown(keras.callbacks.Callback):
    """Lowers the learning rate to 0 over `seconds`, and then stops. Tracing does not count."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.end: float | None = None

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        self.end = self.end or time.monotonic() + self.seconds
        left = max(self.end - time.monotonic(), 0)
        self.model.optimizer.learning_rate = LEARNING_RATE * left / self.seconds
        self.model.stop_training = left == 0
        if batch % STEPS_PER_REPORT == 0:
            print(f"Step {batch}: mean loss {logs['loss']:.3f}, {left:.0f} s left", flush=True)


def class_weights(crops: fx.segmentation.Crops) -> dict[int, float]:
    """Lifts the rare classes, by the square root of how rare they are in a sample of crops."""
    labels = np.concatenate([labels for _, labels in itertools.islice(crops, 32)])
    counts = np.bincount(labels[labels >= 0], minlength=len(CLASSES))
    return dict(enumerate(np.sqrt(counts.max() / np.maximum(counts, counts.max() / 100))))


def train(crops: fx.segmentation.Crops, seconds: float) -> keras.Model:
    model = fx.models.FlexSegmenter(len(CLASSES), length_scale=0.5)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(LEARNING_RATE), loss)
    # One call of `fit`, since each new pass over the crops first has to prepare the tiles again.
    model.fit(
        crops.dataset().batch(4),
        class_weight=class_weights(crops),
        callbacks=[Countdown(seconds)],
        shuffle=False,
        verbose=0,
    )
    return model


def draw(positions: np.ndarray, labels: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(12, 6), layout="constrained")
    upwards = np.argsort(positions[:, 2])
    for axes, (title, indices) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        axes.scatter(*positions[upwards, :2].T, 1, indices[upwards], cmap="tab10", vmin=-1, vmax=8)
        axes.set(title=title, aspect="equal")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--train", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--validate", type=Path, metavar="FILE")
    parser.add_argument("--out", type=Path, default="out", metavar="DIR")
    parser.add_argument("--minutes", type=float, default=1.0)
    arguments = parser.parse_args()
    if (arguments.train is None) != (arguments.validate is None) or not arguments.minutes > 0:
        parser.error("give --train and --validate together, and --minutes above 0")
    keras.utils.set_random_seed(0)
    try:
        if arguments.train:
            *training, unseen = map(fx.io.read, [*arguments.train, arguments.validate])
        else:
            print("No files given, so this run uses generated scenes.")
            unseen, *training = (fx.segmentation.generate_scene(seed) for seed in range(5))
        # A short run learns more from many small, plain crops.
        crops = fx.segmentation.Crops(training, classes=CLASSES, points=2048, distorted=0)
    except ValueError as error:
        parser.error(str(error))

    model = train(crops, 60 * arguments.minutes)
    model.export(arguments.out / "saved_model", verbose=False)

    positions, features = crops.prepare(unseen)
    reloaded = tf.saved_model.load(arguments.out / "saved_model")
    predicted = np.argmax(reloaded.serve([positions[None], features[None]])[0], axis=-1)
    codes = unseen.attributes["classification"]
    truth = np.where(np.isin(codes, CLASSES), np.searchsorted(CLASSES, codes), -1)
    iou = keras.metrics.MeanIoU(len(CLASSES), ignore_class=-1)
    print(f"Mean IoU on the unseen tile: {iou(truth, predicted):.3f}")
    draw(positions, {"Truth": truth, "Prediction": predicted}, arguments.out / "segmentation.png")


if __name__ == "__main__":
    main()
