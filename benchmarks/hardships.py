"""The same scan as other surveys would deliver it, and a scene with a very large roof."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyproj

from tf_flexops.io import PointCloud


class Variant(NamedTuple):
    """A changed cloud, with 0 for the class of points that are not to be scored."""

    cloud: PointCloud
    units: str = "metre"


def _changed(cloud: PointCloud, positions: np.ndarray, **attributes: np.ndarray) -> PointCloud:
    return PointCloud(positions, cloud.attributes | attributes)


def _rows(cloud: PointCloud, rows: np.ndarray) -> PointCloud:
    return PointCloud(
        cloud.positions[rows], {name: v[rows] for name, v in cloud.attributes.items()}
    )


def noise(cloud: PointCloud, sign: int, largest_clump: int = 1) -> Variant:
    """Adds a thousandth more points, 5 to 30 m under or over real ones."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(min(2, largest_clump), largest_clump + 1, len(cloud) // 1000)
    sizes = sizes[: np.searchsorted(np.cumsum(sizes), len(sizes)) + 1]
    added = np.repeat(rng.choice(len(cloud), len(sizes)), sizes)
    noisy = _rows(cloud, np.concatenate([np.arange(len(cloud)), added]))
    noisy.positions[len(cloud) :, 2] += sign * np.repeat(rng.uniform(5, 30, len(sizes)), sizes)
    noisy.positions[len(cloud) :] += rng.normal(0, 0.3, (len(added), 3))
    noisy.attributes["classification"][len(cloud) :] = 0
    return Variant(noisy)


def no_data(cloud: PointCloud) -> Variant:
    """Adds a thousandth more points at z = -9999, and one with the least float32 throughout."""
    extended = _rows(cloud, np.r_[: len(cloud), : len(cloud) : 1000, 0])
    extended.positions[len(cloud) :, 2], extended.positions[-1] = -9999, np.finfo(np.float32).min
    extended.attributes["classification"][len(cloud) :] = 0
    return Variant(extended)


def in_degrees(cloud: PointCloud) -> Variant:
    """Puts the cloud in France, wherever it was."""
    x, y, z = (cloud.positions - [*cloud.positions[:, :2].min(axis=0), 0]).T
    to_degrees = pyproj.Transformer.from_crs(2154, 4326, always_xy=True)
    positions = np.column_stack([*to_degrees.transform(x + 770_000, y + 6_277_000), z])
    return Variant(_changed(cloud, positions), "degree")


def _raised(cloud: PointCloud, height: Callable[[np.ndarray], np.ndarray]) -> Variant:
    x = cloud.positions[:, 0] - np.median(cloud.positions[:, 0])
    return Variant(_changed(cloud, cloud.positions + np.outer(height(x), [0, 0, 1])))


def _without(cloud: PointCloud, *names: str) -> Variant:
    kept = {name: values for name, values in cloud.attributes.items() if name not in names}
    return Variant(PointCloud(cloud.positions, kept))


def _thinned(cloud: PointCloud) -> Variant:
    return Variant(_rows(cloud, np.random.default_rng(0).random(len(cloud)) < 0.1))


HARDSHIPS: dict[str, Callable[[PointCloud], Variant]] = {
    "low noise": lambda cloud: noise(cloud, -1),
    "high noise": lambda cloud: noise(cloud, 1),
    "clumps of low noise": lambda cloud: noise(cloud, -1, 20),
    "no-data values": no_data,
    "feet": lambda cloud: Variant(_changed(cloud, cloud.positions / 0.3048), "foot"),
    "degrees": in_degrees,
    "intensity ÷ 16": lambda cloud: Variant(
        _changed(cloud, cloud.positions, intensity=cloud.attributes["intensity"] // 16)
    ),
    "every point twice": lambda cloud: Variant(_rows(cloud, np.tile(np.arange(len(cloud)), 2))),
    "no intensity": lambda cloud: _without(cloud, "intensity"),
    "no return numbers": lambda cloud: _without(cloud, "return_number", "number_of_returns"),
    "a 50% slope": lambda cloud: _raised(cloud, lambda x: 0.5 * x),
    "a 10 m cliff": lambda cloud: _raised(cloud, lambda x: 10.0 * (x > 0)),
    "terraces, 2 m high and 10 m wide": lambda cloud: _raised(cloud, lambda x: 2 * (x // 10)),
    "a tenth of the points": _thinned,
}


def large_roof(density: float = 10.0) -> PointCloud:
    """A 120 m square, 8 m above flat ground, with no points on its walls and no attributes."""
    rng = np.random.default_rng(0)
    plan = rng.uniform(-100, 100, (round(density * 200**2), 2))
    on_roof = np.all(np.abs(plan) < 60, axis=1)
    positions = np.column_stack([plan, rng.normal(8.0 * on_roof, 0.03)])
    return PointCloud(positions, {"classification": np.where(on_roof, 6, 2)})
