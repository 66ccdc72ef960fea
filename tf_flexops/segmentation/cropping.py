"""Draws crops of varied pieces, with the features that the whole piece gives them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flexops.models import LidarLabeller
from tf_flexops.segmentation.augmentation import Piece, Variation, vary

POINTS_PER_CROP = 6144
_PASSES_PER_VIEW = 1.5  # surveying a view then costs a small part of training on it
_FEWEST_CROPS, _MOST_CROPS = 4, 12  # of one view
# A share of the points counts as nearer than it is, which gives a crop wide, thin surroundings.
_THIN_SHARE, _THIN_REACH = 0.06, 3.0

Crop = tuple[np.ndarray, np.ndarray, np.ndarray]
Draw = Callable[[np.random.Generator], Piece]


class View(NamedTuple):
    """A varied piece with its features, and the rows on which its crops will centre."""

    piece: Piece
    points: np.ndarray
    features: np.ndarray
    plan: np.ndarray
    nearness: np.ndarray
    centres: np.ndarray


class Cropper:
    """Makes (positions, features, labels) of `size` points, padded with NaN, 0 and -1.

    Its pieces are in metres if the model knows its units. Noise has NaN for a position.
    """

    def __init__(self, model: LidarLabeller, size: int) -> None:
        self.model, self.size = model, size
        self._units = np.repeat(model.units or (1, 1), [2, 1])
        self._prepare = tf.function(
            lambda points, values: model.prepare(points, values, model.survey(points, values)),
            [tf.TensorSpec((None, 3), tf.float64), tf.TensorSpec((None, len(model.attributes)))],
            autograph=False,
        )

    def prepare(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        points, features = self._prepare(piece.positions / self._units, piece.attributes)
        return points.numpy(), features.numpy()

    def view(
        self, piece: Piece, chances: np.ndarray, how: Variation, rng: np.random.Generator
    ) -> View | None:
        """Its crops centre on each label as `chances` says. None if no label is left."""
        piece, _ = vary(piece, self.model.attributes, rng, self.model.cell_size, how)
        labelled = np.flatnonzero(piece.labels >= 0)
        if not len(labelled):
            return None
        plan, total = np.ascontiguousarray(piece.positions.T[:2], np.float32), len(piece.labels)
        nearness = np.where(rng.random(total) < _THIN_SHARE, _THIN_REACH**-2, 1).astype(np.float32)
        odds = chances[piece.labels[labelled]].astype(np.float64)
        count = np.clip(
            round(_PASSES_PER_VIEW * len(labelled) / self.size), _FEWEST_CROPS, _MOST_CROPS
        )
        centres = rng.choice(labelled, count if total > self.size else 1, p=odds / odds.sum())
        return View(piece, *self.prepare(piece), plan, nearness, centres)

    def crop(self, view: View, number: int, rng: np.random.Generator) -> Crop:
        (x, y), centre = view.plan, view.centres[number]
        distances = ((x - x[centre]) ** 2 + (y - y[centre]) ** 2) * view.nearness
        rows = np.sort(np.argpartition(distances, min(self.size, len(x)) - 1)[: self.size])
        # The features hardly depend on the heading, so each crop can have its own.
        turn = np.eye(3)
        turn[:2, :2] = np.linalg.qr(rng.normal(size=(2, 2)))[0] * rng.choice([-1, 1], 2)
        origin = view.piece.positions[centre] + rng.uniform(-9, 9, 3) * self.model.cell_size
        positions = ((view.points.take(rows, 0) - origin) @ turn).astype(np.float32)
        return (
            self._padded(positions, np.nan),
            self._padded(view.features.take(rows, 0), 0),
            self._padded(view.piece.labels[rows], -1),
        )

    def _padded(self, values: np.ndarray, filler: float) -> np.ndarray:
        padding = np.full((self.size - len(values), *values.shape[1:]), filler, values.dtype)
        return np.concatenate([values, padding])
