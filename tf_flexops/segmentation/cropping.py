"""Draws crops of varied pieces, with the features that the whole piece gives them."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tf_flexops.models import LidarLabeller
from tf_flexops.segmentation.augmentation import Piece, Variation, vary

POINTS_PER_CROP = 6144
_VIEWS = 8  # held at once, so memory does not grow with the data
_PASSES_PER_VIEW = 1.5  # surveying a view then costs a small part of training on it
_FEWEST_CROPS, _MOST_CROPS = 4, 12  # of one view
# A share of the points counts as nearer than it is, which gives a crop wide, thin surroundings.
_THIN_SHARE, _THIN_REACH = 0.06, 3.0

Crop = tuple[np.ndarray, np.ndarray, np.ndarray]


class Cropper:
    """Makes (positions, features, labels) of `size` points, padded with NaN, 0 and -1.

    Its pieces are in metres if the model knows its units. Noise has NaN for a position.
    """

    def __init__(self, model: LidarLabeller, size: int, rng: np.random.Generator) -> None:
        self.model, self.size, self.rng = model, size, rng
        self._units = np.repeat(model.units or (1, 1), [2, 1])
        self._prepare = tf.function(
            lambda points, values: model.prepare(points, values, model.survey(points, values)),
            [tf.TensorSpec((None, 3), tf.float64), tf.TensorSpec((None, len(model.attributes)))],
            autograph=False,
        )

    def prepare(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        points, features = self._prepare(piece.positions / self._units, piece.attributes)
        return points.numpy(), features.numpy()

    def stream(
        self, draw: Callable[[], Piece], chances: np.ndarray, variation: Callable[[], Variation]
    ) -> Iterator[Crop]:
        """Mixes the crops of several views. They centre on each label as `chances` says."""

        def views() -> Iterator[Crop]:
            while True:
                yield from self._crops_of_a_view(draw(), chances, variation())

        sources = [views() for _ in range(_VIEWS)]
        while True:
            for index in self.rng.permutation(_VIEWS):
                yield next(sources[index])

    def _crops_of_a_view(self, piece: Piece, chances: np.ndarray, how: Variation) -> Iterator[Crop]:
        view, _ = vary(piece, self.model.attributes, self.rng, self.model.cell_size, how)
        labelled = np.flatnonzero(view.labels >= 0)
        if not len(labelled):
            return
        points, features = self.prepare(view)
        x, y = np.ascontiguousarray(view.positions.T[:2], np.float32)
        nearness = np.where(self.rng.random(len(x)) < _THIN_SHARE, _THIN_REACH**-2, 1).astype(
            x.dtype
        )
        odds = chances[view.labels[labelled]].astype(np.float64)
        count = np.clip(
            round(_PASSES_PER_VIEW * len(labelled) / self.size), _FEWEST_CROPS, _MOST_CROPS
        )
        for centre in self.rng.choice(
            labelled, count if len(x) > self.size else 1, p=odds / odds.sum()
        ):
            distances = ((x - x[centre]) ** 2 + (y - y[centre]) ** 2) * nearness
            rows = np.sort(np.argpartition(distances, min(self.size, len(x)) - 1)[: self.size])
            # The features hardly depend on the heading, so each crop can have its own.
            turn = np.eye(3)
            turn[:2, :2] = np.linalg.qr(self.rng.normal(size=(2, 2)))[0] * self.rng.choice(
                [-1, 1], 2
            )
            origin = view.positions[centre] + self.rng.uniform(-9, 9, 3) * self.model.cell_size
            padding = (0, self.size - len(rows))
            yield (
                np.pad(
                    np.float32((points[rows] - origin) @ turn),
                    (padding, (0, 0)),
                    constant_values=np.nan,
                ),
                np.pad(features[rows], (padding, (0, 0))),
                np.pad(view.labels[rows], padding, constant_values=-1),
            )


def drawing(
    pieces: Sequence[Piece], weights: Sequence[float], rng: np.random.Generator
) -> Callable[[], Piece]:
    chances = np.array(weights) / np.sum(weights)
    return lambda: pieces[rng.choice(len(pieces), p=chances)]
