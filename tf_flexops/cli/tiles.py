"""Cuts a cloud into overlapping tiles, and labels it tile by tile."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flexops.models import LidarLabeller
from tf_flexops.models.terrain import LEVELS, Terrain

# In length scales. The network sees somewhat farther, but hardly uses it.
MARGIN = 24
# A cloud far denser than the training data would otherwise put most of itself in every margin.
_SMALLEST_MARGIN_LIMIT = 100_000


class Tile(NamedTuple):
    """Indices of the tile's own points, followed by those of the points around them."""

    rows: np.ndarray
    size: int


def cut(positions: np.ndarray, most_points: int, margin: float) -> Iterator[Tile]:
    """Every finite point is exactly one tile's own."""
    own = np.flatnonzero(np.isfinite(positions).all(axis=1))
    if len(own):
        yield from _halve(positions, own, own[:0], most_points, margin)


def _halve(
    positions: np.ndarray, own: np.ndarray, nearby: np.ndarray, most_points: int, margin: float
) -> Iterator[Tile]:
    # Tiles are columns, since what lies above and below a point says most about it.
    axes = positions[own, 0], positions[own, 1]
    distances = np.zeros(len(nearby))
    for axis, values in enumerate(axes):
        others = positions[nearby, axis]
        distances = np.maximum(distances, np.maximum(values.min() - others, others - values.max()))
    limit = max(len(own), _SMALLEST_MARGIN_LIMIT)
    nearby, distances = nearby[distances <= margin], distances[distances <= margin]
    if len(nearby) > limit:
        nearby = nearby[np.argpartition(distances, limit)[:limit]]
    tiles = -(-len(own) // most_points)
    if tiles == 1:
        yield Tile(np.concatenate([own, nearby]), len(own))
        return
    count = len(own) * (tiles // 2) // tiles
    first = np.zeros(len(own), bool)
    first[np.argpartition(max(axes, key=np.ptp), count)[:count]] = True
    del axes
    for side in (first, ~first):
        others = np.concatenate([nearby, own[~side]])
        yield from _halve(positions, own[side], others, most_points, margin)


def margin_of(model: LidarLabeller) -> float:
    return MARGIN * (model.segmenter.length_scale or model.cell_size)


class Predictor:
    """Gives the index of each point's class, or -1 for a point that is not finite."""

    def __init__(self, model: LidarLabeller, tile_points: int) -> None:
        self.model, self.tile_points = model, tile_points
        specs = [
            tf.TensorSpec((None, 3), tf.float64),
            tf.TensorSpec((None, len(model.attributes))),
            Terrain(tf.TensorSpec((None, LEVELS)), tf.TensorSpec((None,), tf.int32)),
        ]
        self._classify = tf.function(
            lambda *inputs: tf.argmax(model.segment(*inputs), 1, tf.int32), specs, autograph=False
        )

    def __call__(self, positions: np.ndarray, attributes: np.ndarray) -> np.ndarray:
        terrain = self.model.survey(tf.constant(positions))
        cells = terrain.cells.numpy()
        indices = np.full(len(positions), -1, np.int32)
        for rows, size in cut(positions, self.tile_points, margin_of(self.model)):
            found = self._classify(
                positions[rows], attributes[rows], terrain._replace(cells=cells[rows])
            )
            indices[rows[:size]] = found[:size]
        return indices
