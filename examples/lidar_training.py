"""Trains the network on random crops, for a given time."""

import math
import time
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from lidar_network import build_network, spatial_order
from lidar_tiles import Tile
from scipy.spatial import KDTree

CROPS_PER_BATCH = 4
POINTS_PER_CROP = 4096
PEAK_LEARNING_RATE = 0.01
WARM_UP_STEPS = 10
FEATURE_SHIFT = 0.03  # in standard deviations, drawn once for each crop
REPORTS = 10


class Schedule(keras.callbacks.Callback):
    """Lowers the learning rate to 0 over `seconds`, or over `steps` if given, then stops."""

    def __init__(self, seconds: float, steps: int | None = None) -> None:
        super().__init__()
        self.seconds, self.steps = seconds, steps

    def on_train_begin(self, logs: Any = None) -> None:
        self.start = time.monotonic()
        self.progress = 0.0
        self.reports = 0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        warm_up = min(1, (batch + 1) / WARM_UP_STEPS)
        decay = (1 + math.cos(math.pi * self.progress)) / 2
        self.model.optimizer.learning_rate = PEAK_LEARNING_RATE * warm_up * decay

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        elapsed = time.monotonic() - self.start
        self.progress = (batch + 1) / self.steps if self.steps else elapsed / self.seconds
        if int(self.progress * REPORTS) > self.reports:
            self.reports = int(self.progress * REPORTS)
            print(f"{elapsed:6.0f} s  step {batch + 1:5}  loss {logs['loss']:.3f}", flush=True)
            self.model.reset_metrics()  # so that each line covers only its own steps
        self.model.stop_training = self.progress >= 1


def class_tables(tiles: list[Tile], classes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each LAS code's class index and weight in the loss; other codes weigh nothing."""
    codes = list(classes)
    counts = np.bincount(np.concatenate([tile.codes for tile in tiles]), minlength=256)[codes]
    # The mean IoU counts rare classes fully, but full balance would predict them far too often.
    balance = 1 / np.sqrt(np.maximum(counts, 1))
    indices, weights = np.zeros(256, np.int32), np.zeros(256, np.float32)
    indices[codes] = np.arange(len(codes))
    weights[codes] = balance / np.average(balance, weights=counts)
    return indices, weights


def random_pose(rng: np.random.Generator) -> np.ndarray:
    """A matrix that turns about z, may mirror, and stretches a little."""
    angle = rng.uniform(0, 2 * np.pi)
    cos, sin = np.cos(angle), np.sin(angle)
    stretch = rng.uniform(0.85, 1.15, 3) * [rng.choice([-1, 1]), 1, 1]
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) * stretch


def random_batches(
    tiles: list[Tile], classes: tuple[int, ...], spread: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[Any, ...]]:
    """Yields ((positions, features), labels, weights) for round crops of the map, without end."""
    indices, weights = class_tables(tiles, classes)
    maps = [KDTree(tile.positions[:, :2]) for tile in tiles]
    centres = [tile.positions[weights[tile.codes] > 0, :2] for tile in tiles]
    sizes = np.array([len(points) for points in centres])

    def crop(which: int, size: int) -> tuple[np.ndarray, ...]:
        tile = tiles[which]
        rows = np.atleast_1d(maps[which].query(rng.choice(centres[which]), size)[1])
        positions = (tile.positions[rows] @ random_pose(rng)).astype(np.float32)
        order = spatial_order(positions)
        rows = rows[order]
        shift = rng.normal(0, FEATURE_SHIFT * spread).astype(np.float32)
        return positions[order], tile.features[rows] + shift, tile.codes[rows]

    while True:
        chosen = rng.choice(len(tiles), CROPS_PER_BATCH, p=sizes / sizes.sum())
        size = min(POINTS_PER_CROP, *(maps[which].n for which in chosen))
        crops = [crop(which, size) for which in chosen]
        positions, features, codes = map(np.stack, zip(*crops, strict=True))
        yield (positions, features), indices[codes], weights[codes]


def train_network(
    tiles: list[Tile], classes: tuple[int, ...], schedule: Schedule, seed: int
) -> keras.Model:
    keras.utils.set_random_seed(seed)
    features = np.concatenate([tile.features for tile in tiles], dtype=np.float64)
    spread = features.std(axis=0)
    variance = np.where(spread > 0, spread**2, 1)  # some scanners record no intensity or returns
    network = build_network(features.mean(axis=0), variance, len(classes))
    network.compile(
        optimizer=keras.optimizers.AdamW(weight_decay=0.05),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    batches = tf.data.Dataset.from_generator(
        lambda: random_batches(tiles, classes, spread, np.random.default_rng(seed)),
        output_signature=(
            tuple(tf.TensorSpec(tensor.shape) for tensor in network.inputs),
            tf.TensorSpec((None, None), tf.int32),
            tf.TensorSpec((None, None)),
        ),
    )
    # One endless epoch, which the schedule stops.
    network.fit(batches.prefetch(2), callbacks=[schedule], shuffle=False, verbose=0)
    return network
