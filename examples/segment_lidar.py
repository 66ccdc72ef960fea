"""Trains `FlexSegmenter` on classified LiDAR with `model.fit`, and labels a tile it has not seen.

    python examples/segment_lidar.py --train train_*.laz --validate val.laz --out out/lidar

It shows how a network of your own can learn from `fx.segmentation.Crops`; `flexops train` does
more for accuracy. Without files, it uses generated scenes.
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import tf_flexops as fx

CLASSES = (1, 2, 3, 4, 5, 6)
STEPS_PER_ROUND = 20


def train(crops: fx.segmentation.Crops, seconds: float) -> keras.Model:
    model = fx.models.FlexSegmenter(len(CLASSES), length_scale=0.5)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    batches = crops.dataset().batch(4)
    rare = {CLASSES.index(code): 3.0 for code in (1, 3, 4)}
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        model.optimizer.learning_rate = 0.003 * left / seconds
        model.fit(
            batches, steps_per_epoch=STEPS_PER_ROUND, class_weight=rare, shuffle=False, verbose=2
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
        crops = fx.segmentation.Crops(training, classes=CLASSES)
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
