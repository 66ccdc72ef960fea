"""Trains `FlexSegmenter` on classified LiDAR with `model.fit`, and labels a tile it has not seen.

    python examples/segment_lidar.py --train train_*.laz --validate val.laz --out out/lidar

It shows how a network of your own can learn from `fx.segmentation.Crops`; `flexops train` does
more for accuracy. Without files, it uses generated scenes.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from lidar_training import CLASSES, Countdown, class_weights, labels_of, mean_iou, parser_of, read
from matplotlib.figure import Figure

import tf_flexops as fx

LEARNING_RATE = 0.003


def train(crops: fx.segmentation.Crops, seconds: float) -> keras.Model:
    model = fx.models.FlexSegmenter(len(CLASSES), length_scale=0.5)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(LEARNING_RATE), loss)
    # One call of `fit`, since each new pass over the crops first has to prepare the tiles again.
    model.fit(
        crops.dataset().batch(4),
        class_weight=class_weights(crops),
        callbacks=[Countdown(LEARNING_RATE, seconds)],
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
    parser = parser_of(__doc__, minutes=1.0)
    parser.add_argument("--out", type=Path, default="out", metavar="DIR")
    arguments = parser.parse_args()
    keras.utils.set_random_seed(0)
    # A short run learns more from many small, plain crops.
    crops, unseen = read(parser, arguments, points=2048, distorted=0)

    model = train(crops, 60 * arguments.minutes)
    model.export(arguments.out / "saved_model", verbose=False)

    positions, features = crops.prepare(unseen)
    reloaded = tf.saved_model.load(arguments.out / "saved_model")
    predicted = np.argmax(reloaded.serve([positions[None], features[None]])[0], axis=-1)
    truth = labels_of(unseen)
    print(f"Mean IoU on the unseen tile: {mean_iou(truth, predicted):.3f}")
    draw(positions, {"Truth": truth, "Prediction": predicted}, arguments.out / "segmentation.png")


if __name__ == "__main__":
    main()
