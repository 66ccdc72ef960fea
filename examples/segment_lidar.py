"""Trains `FlexSegmenter` on classified LiDAR with `model.fit`, and labels a tile it has not seen.

    python examples/segment_lidar.py --train train_*.laz --validate val.laz --out out/lidar

It shows the model at work in a program of your own; `flexops train` does more for accuracy.
Coordinates must be in metres, with z up. Without files, it uses generated scenes.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_flexops as fx
from tf_flexops.cli.picture import draw
from tf_flexops.cli.scans import Scan, class_indices
from tf_flexops.cli.scene import generate_scene

CLASSES = (1, 2, 3, 4, 5, 6)
CROP_POINTS = 4096
STEPS_PER_ROUND = 20

Tile = tuple[np.ndarray, np.ndarray, np.ndarray]


def as_tile(scan: Scan) -> Tile:
    """Positions, features and labels, with -1 for a class that is not learnt."""
    # Centre while still in float64: at map coordinates, float32 has steps of half a metre.
    positions = scan.cloud.positions - scan.cloud.positions.mean(axis=0)
    heights = []
    for size in (1, 4, 16):
        cells = fx.voxel_downsample(positions[:, :2], size).inverse
        lowest = tf.math.unsorted_segment_min(positions[:, 2], cells, len(positions))
        heights.append(np.log1p(4 * (positions[:, 2] - fx.group(lowest, cells))))
    labels = class_indices(scan.codes("classification"), CLASSES)
    return positions.astype(np.float32), np.stack(heights, 1, dtype=np.float32), labels


def crops(tiles: list[Tile]) -> Iterator[tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray]]:
    """Yields turned discs of the map, with weights that lift the rare classes."""
    rng = np.random.default_rng(0)
    counts = np.bincount(np.concatenate([labels + 1 for _, _, labels in tiles]))
    weights = np.sqrt(counts.max() / np.maximum(counts, 1)).astype(np.float32)
    size = min(CROP_POINTS, *(len(labels) for _, _, labels in tiles))
    while True:
        positions, features, labels = tiles[rng.integers(len(tiles))]
        offsets = positions - rng.choice(positions)
        rows = np.argpartition(np.hypot(*offsets.T[:2]), size - 1)[:size]
        turn = np.eye(3, dtype=np.float32)
        turn[:2, :2] = np.linalg.qr(rng.normal(size=(2, 2)))[0]
        yield (offsets[rows] @ turn, features[rows]), labels[rows], weights[labels[rows] + 1]


def train(tiles: list[Tile], seconds: float) -> keras.Model:
    model = fx.models.FlexSegmenter(len(CLASSES), length_scale=0.5)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    rows = tf.TensorSpec((None, 3))
    signature = (rows, rows), tf.TensorSpec((None,), tf.int32), tf.TensorSpec((None,))
    stream = crops(tiles)
    batches = tf.data.Dataset.from_generator(lambda: stream, output_signature=signature).batch(4)
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        model.optimizer.learning_rate = 0.003 * left / seconds
        model.fit(batches, steps_per_epoch=STEPS_PER_ROUND, shuffle=False, verbose=2)
    return model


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
    if arguments.train:
        try:
            *training, unseen = map(Scan.read, [*arguments.train, arguments.validate])
        except ValueError as error:
            parser.error(str(error))
    else:
        print("No files given, so this run uses generated scenes.")
        rng = np.random.default_rng(0)
        *training, unseen = (Scan(Path("generated.laz"), generate_scene(rng)) for _ in range(4))

    model = train(list(map(as_tile, training)), 60 * arguments.minutes)
    model.export(arguments.out / "saved_model", verbose=False)

    positions, features, truth = as_tile(unseen)
    reloaded = tf.saved_model.load(arguments.out / "saved_model")
    predicted = np.argmax(reloaded.serve([positions[None], features[None]])[0], axis=-1)
    iou = keras.metrics.MeanIoU(len(CLASSES), ignore_class=-1)
    print(f"Mean IoU on {unseen.path.name}: {iou(truth, predicted):.3f}")
    picture = draw(unseen, CLASSES, {"Truth": truth, "Prediction": predicted})
    (arguments.out / "segmentation.png").write_bytes(picture)


if __name__ == "__main__":
    main()
