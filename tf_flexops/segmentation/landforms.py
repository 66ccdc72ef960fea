"""Random terrain: slopes, hills, cliffs, terraces and banks. Lengths are metres."""

from collections.abc import Callable
from typing import Any

import numpy as np

Field = Callable[[np.ndarray], np.ndarray]  # from map positions [N, 2] to values [N]


def log_uniform(rng: np.random.Generator, low: float, high: float, size: int | None = None) -> Any:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def direction(rng: np.random.Generator) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)], np.float32)


def waves(rng: np.random.Generator, shortest: float, longest: float, count: int = 5) -> Field:
    """A smooth field whose slope is about 1."""
    numbers = 2 * np.pi / log_uniform(rng, shortest, longest, count)
    vectors = np.stack([direction(rng) * number for number in numbers], 1).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, count).astype(np.float32)
    heights = (np.sqrt(2 / count) / numbers).astype(np.float32)
    return lambda xy: np.sin(xy.astype(np.float32) @ vectors + phases) @ heights


def hills(rng: np.random.Generator) -> Field:
    tilt = direction(rng) * rng.uniform(0, 0.75) * (rng.random() < 0.6)
    bends, steepness = waves(rng, 40, 400), rng.uniform(0, 0.65) ** 2
    # Folding a field makes sharp ridges or gullies.
    folds, sharpness = waves(rng, 60, 400, 3), rng.uniform(-0.5, 0.5) * (rng.random() < 0.3)
    return lambda xy: xy @ tilt + steepness * bends(xy) + sharpness * np.abs(folds(xy))


def _distance_from_a_line(rng: np.random.Generator, reach: float) -> Field:
    """Signed, from a line that may wind, and that passes within `reach` of the origin."""
    normal, shift = direction(rng), rng.uniform(-0.7, 0.7) * reach
    winding, share = waves(rng, 25, 250, 4), rng.choice([0, 0.3, 0.8])
    return lambda xy: xy @ normal - shift + share * winding(xy)


def _distance_from_a_ring(rng: np.random.Generator, reach: float) -> Field:
    centre, radius = rng.uniform(-1, 1, 2) * reach, log_uniform(rng, 10, 150)
    axes = np.array([direction(rng) * rng.uniform(0.3, 1), direction(rng)])
    winding = waves(rng, 25, 250, 4)
    return lambda xy: np.linalg.norm((xy - centre) @ axes.T, axis=1) - radius + winding(xy) * 0.7


def _break(rng: np.random.Generator, reach: float) -> Field:
    # A ring makes a pit, such as a quarry. Raised, it would be a building.
    is_ring = rng.random() < 0.25
    across = (_distance_from_a_ring if is_ring else _distance_from_a_line)(rng, reach)
    kind = rng.uniform(0, 0.75 if is_ring else 1)
    steepness = rng.choice([1, 2, 4, 1000, 1000])
    if kind < 0.5:  # a cliff
        height = log_uniform(rng, 1.5, 25)
        return lambda xy: np.clip(across(xy) * steepness, 0, height)
    if kind < 0.75:  # terraces
        width, count = log_uniform(rng, 5, 70), rng.integers(2, 12)
        height = min(log_uniform(rng, 0.8, 20), 0.7 * width)

        def terraces(xy: np.ndarray) -> np.ndarray:
            whole, part = np.divmod(np.clip(across(xy) / width + count / 2, 0, count), 1)
            return whole * height + np.minimum(part * width * steepness, height)

        return terraces
    # A cutting may have walls. A bank with walls would be a building.
    height, half_width, sign = log_uniform(rng, 1, 9), log_uniform(rng, 1, 15), rng.choice([-1, 1])
    steepness = steepness if sign < 0 else rng.uniform(0.4, 1)
    return lambda xy: (
        sign * np.clip(height - (np.abs(across(xy)) - half_width) * steepness, 0, height)
    )


def breaks(rng: np.random.Generator, reach: float) -> Field:
    """Cliffs, terraces, banks and cuttings, more of them on a larger map."""
    parts = [_break(rng, reach) for _ in range(1 + rng.poisson(min(reach / 80, 5)))]
    return lambda xy: np.sum([part(xy) for part in parts], axis=0)
