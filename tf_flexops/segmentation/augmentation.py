"""Random changes to a labelled cloud that leave its labels right."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_flexops.models._sensor import RANKED, RETURNS
from tf_flexops.segmentation import landforms
from tf_flexops.segmentation.boxes import on_all_axes
from tf_flexops.segmentation.density import spacing_of
from tf_flexops.segmentation.landforms import direction, log_uniform

_MOST_THINNING = 20
_WIDEST_SPACING = 2.6  # that thinning may lead to, in metres
_FEWEST_POINTS = 500  # that thinning or cutting may leave
_COLOURS = ("red", "green", "blue")


class Variation(NamedTuple):
    """The greatest stretch along each axis, and the chance of each other change."""

    stretch: tuple[float, float, float]
    thin: float
    drop: float
    cut: float = 0.0
    hills: float = 0.0
    breaks: float = 0.0
    rough: float = 0.0
    noise: float = 0.0


# Classes are often defined by height, so distortions blur their limits. Gentle views restore them.
GENTLE = Variation((0.1, 0.1, 0.02), thin=0.35, drop=0.25)
# A generated scene has hills, cliffs and edges of its own.
UNBENT = Variation((0.2, 0.2, 0.06), thin=0.5, drop=0.25, rough=0.12, noise=0.3)
DISTORTED = UNBENT._replace(cut=0.2, hills=0.55, breaks=0.35)


class Piece(NamedTuple):
    """Finite points with their attributes, and their labels or -1."""

    positions: np.ndarray
    attributes: np.ndarray
    labels: np.ndarray

    def of(self, rows: np.ndarray) -> "Piece":
        return Piece(*(values[rows] for values in self))


def vary(
    piece: Piece, names: Sequence[str], rng: np.random.Generator, metre: float, how: Variation
) -> tuple[Piece, np.ndarray]:
    """Returns the varied piece, and the rows that it kept. Lengths are scaled by `metre`."""
    centre = piece.positions[rng.choice(np.flatnonzero(piece.labels >= 0))]
    positions = (piece.positions - centre) / metre
    rows = _choose_rows(positions, rng, how)
    positions = positions.take(rows, 0) @ _pose(rng, how)
    if rng.random() < how.hills:
        positions[:, 2] += landforms.hills(rng)(positions[:, :2])
    if rng.random() < how.breaks:
        reach = np.median(np.abs(positions[:, :2])) * 1.5
        positions[:, 2] += landforms.breaks(rng, reach)(positions[:, :2])
    positions += rng.normal(0, log_uniform(rng, 0.002, 0.02), positions.shape)
    if rng.random() < how.rough:  # an older sensor, or strips that do not quite meet
        scatter, strips = rng.normal(size=len(rows)), rng.integers(0, 2, len(rows))
        positions[:, 2] += rng.uniform(0, 0.06) * scatter + rng.uniform(0, 0.12) * strips
    labels = piece.labels[rows]
    if rng.random() < how.noise:
        moved = rng.random(len(rows)) < log_uniform(rng, 0.0002, 0.01)
        shifts = log_uniform(rng, 0.7, 30, moved.sum()) * rng.choice([-1, -1, 1], moved.sum())
        positions[moved, 2] += shifts
        labels[moved] = -1
    positions += rng.uniform(-50, 50, 3)  # or the centre would lie on a corner of every grid
    attributes = _vary_sensor(piece.attributes.take(rows, 0), names, rng, how)
    return Piece(positions * metre, attributes, labels), rows


def _choose_rows(positions: np.ndarray, rng: np.random.Generator, how: Variation) -> np.ndarray:
    """Thins the points, and may cut them off near the origin, as the edge of a file does."""
    kept = np.ones(len(positions), bool)
    if rng.random() < how.cut:
        for _ in range(rng.integers(1, 5)):
            inside = kept & (positions[:, :2] @ direction(rng) < log_uniform(rng, 4, 40))
            kept = inside if inside.sum() >= _FEWEST_POINTS else kept
    share = rng.uniform(0.65, 1.3)
    if rng.random() < how.thin:
        room = (_WIDEST_SPACING / (spacing_of(positions) or 1)) ** 2
        most = min(_MOST_THINNING, room, kept.sum() / _FEWEST_POINTS)
        share = 1 / log_uniform(rng, 1, max(most, 1))
    # The centre stays, so that some label does.
    return np.flatnonzero(kept & (rng.random(len(kept)) < share) | on_all_axes(positions == 0))


def _pose(rng: np.random.Generator, how: Variation) -> np.ndarray:
    """A matrix that turns about z, may mirror, stretches, and tilts the ground a little."""
    cos, sin = direction(rng)
    turn = np.array([[cos, -sin, rng.normal(0, 0.03)], [sin, cos, 0], [0, 0, 1]])
    return turn * (1 + rng.uniform(-1, 1, 3) * how.stretch) * [rng.choice([-1, 1]), 1, 1]


def _vary_sensor(
    values: np.ndarray, names: Sequence[str], rng: np.random.Generator, how: Variation
) -> np.ndarray:
    """Blurs some attributes, and hides others as NaN. Those that come together go together."""
    hidden: dict[object, bool] = {}
    for column, name in zip(values.T, map(str.lower, names), strict=True):
        family = RETURNS if name in RETURNS else _COLOURS if name in _COLOURS else name
        if hidden.setdefault(family, rng.random() < how.drop):
            column[:] = np.nan
        elif name in RANKED and np.any(column != column[0]):
            column *= np.exp(rng.normal(0, rng.uniform(0, 0.2), len(column)))
    return values
