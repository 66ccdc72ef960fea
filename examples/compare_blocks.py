"""Builds one small U-Net from each kind of block, and trains them all for the same time.

    python examples/compare_blocks.py --train train_*.laz --validate val.laz --minutes 3

For each block, it prints the mean IoU on a tile that the network has not seen, and the number of
points that it trained on in a second. Without files, it uses generated scenes.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.layers import Dense
from lidar_training import CLASSES, Countdown, class_weights, labels_of, mean_iou, parser_of, read

import tf_flexops as fx

VOXEL_SIZE, GROWTH = 0.5, 2.5  # the finest voxels in metres, and the factor from level to level
WIDTHS = (32, 48, 64, 96)
CROPS_PER_BATCH, POINTS_PER_CROP = 2, 3072
LEARNING_RATE = 0.012

# A block gives each voxel new features. Its positions are in voxel edges, whatever the level.
Block = Callable[[int, Any, Any, Any], Any]


def flex_conv(width: int, features: Any, grid: Any, neighbors: Any) -> Any:
    return fx.layers.FlexConv(width, normalize=True)([features, grid.points, neighbors])


def kp_conv(width: int, features: Any, grid: Any, neighbors: Any) -> Any:
    return fx.layers.KPConv(width, radius=2.5)([features, grid.points, neighbors])


def point_transformer(width: int, features: Any, grid: Any, neighbors: Any) -> Any:
    return fx.layers.PointTransformer(width, offset_scale=3)([features, grid.points, neighbors])


def sparse_conv(width: int, features: Any, grid: Any, neighbors: Any) -> Any:
    return fx.layers.SparseConv(width)([features, grid.cells], row_splits=grid.row_splits)


BLOCKS = {
    "FlexConv": flex_conv,
    "KPConv": kp_conv,
    "PointTransformer": point_transformer,
    "SparseConv": sparse_conv,
}


def faint(width: int) -> Dense:
    """A layer that adds little at first, which lets the network train without normalisation."""
    return Dense(width, kernel_initializer=keras.initializers.VarianceScaling(0.1))


def level(block: Block, points: Any, features: Any, splits: Any, widths: tuple[int, ...]) -> Any:
    """Adds to each point's features what this level and the coarser ones find around it."""
    width, *coarser = widths
    grid = fx.layers.Voxelize(1.0)([points, features], row_splits=splits)
    neighbors = fx.layers.KNN(16, radius=3.0)(grid.points, row_splits=grid.row_splits)

    def residual(x: Any) -> Any:
        hidden = block(width, x, grid, neighbors) + Dense(width, use_bias=False)(x)
        return x + faint(width)(keras.ops.relu(hidden))

    x = residual(Dense(width)(grid.features))
    if coarser:
        x = residual(level(block, grid.points / GROWTH, x, grid.row_splits, tuple(coarser)))
    return features + fx.layers.Group()([faint(features.shape[-1])(x), grid.inverse])


def unet(block: Block, channels: int) -> keras.Model:
    """Takes a padded batch, and gives one row of logits for each of its points."""
    positions, features = keras.Input((None, 3)), keras.Input((None, channels))
    points, splits = fx.layers.Pack()(positions)
    x = Dense(WIDTHS[0], "relu")(fx.layers.Pack()(features)[0])
    x = Dense(WIDTHS[0], "relu")(level(block, points / VOXEL_SIZE, x, splits, WIDTHS))
    return keras.Model([positions, features], Dense(len(CLASSES))(x))


def loss_with(weights: np.ndarray) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """Cross-entropy with a weight for each class, plus one minus a smooth mean IoU."""

    def loss(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        truth = tf.one_hot(tf.cast(tf.reshape(labels, [-1]), tf.int32), len(CLASSES))  # -1 gives 0
        logarithms, counts = tf.nn.log_softmax(logits), tf.reduce_sum(truth, 0)
        surprise = -tf.reduce_sum(weights * tf.reduce_sum(truth * logarithms, 0))
        predicted = tf.exp(logarithms) * tf.reduce_sum(truth, 1, keepdims=True)
        hits = tf.reduce_sum(truth * predicted, 0)
        iou = (hits + 1) / (counts + tf.reduce_sum(predicted, 0) - hits + 1)
        return surprise / (tf.reduce_sum(weights * counts) + 1) + 1 - tf.reduce_mean(iou)

    return loss


def train(block: Block, crops: fx.segmentation.Crops, countdown: Countdown) -> keras.Model:
    model = unet(block, len(crops.feature_names))
    # Muon trains the matrices. It leaves the convolutions' stacks of matrices to Adam.
    optimizer = keras.optimizers.Muon(
        LEARNING_RATE,
        adam_lr_ratio=1 / 3,
        weight_decay=0.1,
        momentum=0.9,
        ns_steps=4,
        global_clipnorm=1.0,
    )
    weights = np.array([*class_weights(crops, 0.35).values()], np.float32)
    weights[0] = 1  # class 1 is a catch-all that differs from tile to tile, so it is not lifted
    model.compile(optimizer, loss_with(weights))
    batches = crops.dataset().batch(CROPS_PER_BATCH).prefetch(2)
    model.fit(batches, callbacks=[countdown], shuffle=False, verbose=0)
    return model


def main() -> None:
    parser = parser_of(__doc__, minutes=3.0)
    parser.add_argument("--block", nargs="+", choices=BLOCKS, default=list(BLOCKS))
    parser.add_argument(
        "--steps", type=int, help="train for this many steps, however long it takes"
    )
    arguments = parser.parse_args()
    if arguments.steps is not None and arguments.steps < 1:
        parser.error("--steps must be at least 1")

    for name in arguments.block:
        # Each network gets the same crops in the same order.
        keras.utils.set_random_seed(0)
        crops, unseen = read(parser, arguments, points=POINTS_PER_CROP)
        countdown = Countdown(LEARNING_RATE, 60 * arguments.minutes, arguments.steps)
        model = train(BLOCKS[name], crops, countdown)

        positions, features = crops.prepare(unseen)
        predicted = np.argmax(model([positions[None], features[None]]), axis=-1)
        speed = countdown.steps_per_second * CROPS_PER_BATCH * POINTS_PER_CROP
        score = mean_iou(labels_of(unseen), predicted)
        print(f"{name}: mean IoU {score:.3f}, {speed:,.0f} points per second", flush=True)


if __name__ == "__main__":
    main()
