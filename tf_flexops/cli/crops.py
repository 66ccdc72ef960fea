"""Draws augmented crops of labelled clouds, to train on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flexops.models import LidarLabeller

CROPS_PER_BATCH = 4
POINTS_PER_CROP = 4096
_VIEWS = 8  # held at once, so memory does not grow with the data
_PASSES_PER_VIEW = 2  # surveying a view then costs a few percent of training on it
_STRETCH = (0.2, 0.2, 0.05)  # little in z, since classes are often defined by height
_SLOPE = 0.05
_FEWEST_KEPT = 0.6
_ATTRIBUTE_SHIFT = 0.2  # in standard deviations


class Piece(NamedTuple):
    """Finite points with their attributes, and their class indices or -1."""

    positions: np.ndarray
    attributes: np.ndarray
    labels: np.ndarray


def _random_pose(rng: np.random.Generator) -> np.ndarray:
    """A matrix that turns about z, may mirror, stretches, and tilts the ground."""
    angle = rng.uniform(0, 2 * np.pi)
    cos, sin = np.cos(angle), np.sin(angle)
    turn = np.array([[cos, -sin, rng.normal(0, _SLOPE)], [sin, cos, 0], [0, 0, 1]])
    return turn * (1 + rng.uniform(-1, 1, 3) * _STRETCH) * [rng.choice([-1, 1]), 1, 1]


def _crops_of_a_view(
    piece: Piece, model: LidarLabeller, weights: np.ndarray, size: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Poses and thins a whole piece, so that its crops' heights come from far around them."""
    kept = rng.random(len(piece.labels)) < rng.uniform(_FEWEST_KEPT, 1.2)
    kept[np.argmax(piece.labels)] = True
    positions, attributes, labels = (values[kept] for values in piece)
    positions = (positions - positions[rng.integers(len(positions))]) @ _random_pose(rng)
    points = tf.constant(positions)
    features = model.standardize(model.measure(points, attributes, model.survey(points))).numpy()
    positions = positions.astype(np.float32)
    x, y, _ = np.ascontiguousarray(positions.T)

    labelled = np.flatnonzero(labels >= 0)
    chances = weights[labels[labelled]].astype(np.float64)
    count = -(-_PASSES_PER_VIEW * len(labelled) // size)
    for centre in rng.choice(labelled, count, p=chances / chances.sum()):
        distances = (x - x[centre]) ** 2 + (y - y[centre]) ** 2
        rows = np.argpartition(distances, min(size, len(x)) - 1)[:size]
        cropped = features[rows]
        shift = rng.normal(0, _ATTRIBUTE_SHIFT, len(model.attributes))
        cropped[:, cropped.shape[1] - len(shift) :] += shift
        padding = (0, size - len(rows))
        yield (
            np.pad(positions[rows], (padding, (0, 0)), constant_values=np.nan),
            np.pad(cropped, (padding, (0, 0))),
            np.pad(labels[rows], padding, constant_values=-1),
        )


def batches(
    pieces: Sequence[Piece], model: LidarLabeller, weights: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields (positions, features, labels) without end. Crops centre on classes by `weights`."""
    size = min(POINTS_PER_CROP, max(len(piece.labels) for piece in pieces))

    def crops() -> Iterator[tuple[np.ndarray, ...]]:
        while True:
            for index in rng.permutation(len(pieces)):
                yield from _crops_of_a_view(pieces[index], model, weights, size, rng)

    sources = [crops() for _ in range(_VIEWS)]
    while True:
        chosen = [next(sources[i]) for i in rng.choice(_VIEWS, CROPS_PER_BATCH, replace=False)]
        yield tuple(map(np.stack, zip(*chosen, strict=True)))
