"""Boxes on the map, as `[2, 2]` arrays: the least x and y, and then the greatest."""

import numpy as np

EVERYWHERE = np.array([[-np.inf, -np.inf], [np.inf, np.inf]])


def on_all_axes(flags: np.ndarray) -> np.ndarray:
    """`flags.all(axis=1)` of `[N, 3]`, which NumPy does ten times as slowly."""
    return flags[:, 0] & flags[:, 1] & flags[:, 2]


def box_of(positions: np.ndarray) -> np.ndarray:
    """That of no points is infinitely far from every other."""
    axes = positions[:, 0], positions[:, 1]
    return np.array([[a.min(initial=np.inf), a.max(initial=-np.inf)] for a in axes]).T


def gaps(
    least: np.ndarray, greatest: np.ndarray, box: np.ndarray, stretch: tuple[float, float] = (1, 1)
) -> np.ndarray:
    """How far each of some boxes or points is from `box`, along the axis where it is farther."""
    x, y = (
        np.maximum(box[0, i] - greatest[:, i], least[:, i] - box[1, i]) * stretch[i] for i in (0, 1)
    )
    return np.maximum(np.maximum(x, y), 0)


def _area(boxes: np.ndarray) -> np.ndarray:
    sides = np.maximum(boxes[..., 1, :] - boxes[..., 0, :], 0)
    return sides[..., 0] * sides[..., 1]


def overlap(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The area that each of `boxes` shares with `box`."""
    corners = np.maximum(boxes[..., 0, :], box[0]), np.minimum(boxes[..., 1, :], box[1])
    return _area(np.stack(corners, -2))
