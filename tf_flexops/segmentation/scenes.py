"""Generates airborne scans, with what real training data often lacks: steep land, large roofs."""

import numpy as np

from tf_flexops.io import PointCloud
from tf_flexops.segmentation import landforms
from tf_flexops.segmentation._site import (
    BUILDING,
    GROUND,
    HIGH_PLANT,
    LOW_PLANT,
    OTHER,
    Site,
)
from tf_flexops.segmentation.landforms import direction, log_uniform

_PLANT_HEIGHTS = (0.5, 1.5)  # between low, medium and high vegetation
_SURROUNDING_PULSES = 10_000
_BRIGHTNESS = np.array([0, 900, 1200, 1100, 900, 800, 1000])  # by class


def generate_scene(
    seed: int | np.random.Generator = 0,
    *,
    size: float = 100.0,
    density: float = 8.0,
    surroundings: float = 0.0,
) -> PointCloud:
    """Generates a random airborne scan of terrain, buildings, plants and cars.

    Args:
        seed: An integer seed, or a `np.random.Generator` to draw from.
        size: The side of the square that is scanned, in metres.
        density: The number of laser pulses for each square metre. A pulse that meets vegetation
            can give several points.
        surroundings: The side of a larger square around the first, which is scanned sparsely. By
            default, there is none.

    Returns:
        An `fx.io.PointCloud` in metres, classified with the LAS codes 1 to 6.

    Example:

    >>> cloud = fx.segmentation.generate_scene(size=40, density=2)
    >>> sorted(cloud.attributes)
    ['classification', 'intensity', 'number_of_returns', 'return_number']
    """
    if not (0 < size < np.inf and 0 < density < np.inf and 0 <= surroundings < np.inf):
        raise ValueError(
            "size and density must be above 0, and surroundings 0 or more; "
            f"got {size}, {density} and {surroundings}"
        )
    rng = np.random.default_rng(seed)
    pulses = _pulses(size, density, rng)
    if surroundings > size:
        outer = _pulses(surroundings, _SURROUNDING_PULSES / surroundings**2, rng)
        pulses = np.concatenate([pulses, outer[np.abs(outer).max(1) > size / 2]])
    site = Site(pulses, _terrain(max(size, surroundings) / 2, rng), rng)
    _furnish(site, size, rng)
    return _scan(site, rng)


def _pulses(size: float, density: float, rng: np.random.Generator) -> np.ndarray:
    """Scan lines, which are more or less regular."""
    steps = np.array([1, -1]) * rng.uniform(0, 0.5)
    steps = np.exp(steps) / np.sqrt(density)
    x, y = np.meshgrid(*(np.arange(-size / 2, size / 2, step) for step in steps))
    pulses = np.column_stack([x.ravel(), y.ravel()])
    return pulses + rng.uniform(0, 1, pulses.shape) * steps * rng.choice([0.05, 0.3, 1, 2.5])


def _terrain(reach: float, rng: np.random.Generator) -> landforms.Field:
    bumps, roughness = landforms.waves(rng, 3, 40, 8), log_uniform(rng, 0.003, 0.3)
    parts = [lambda xy: roughness * bumps(xy)]
    if rng.random() < 0.75:
        hills, strength = landforms.hills(rng), rng.choice([0.1, 0.3, 1, 1])
        parts.append(lambda xy: strength * hills(xy))
    if rng.random() < 0.65:
        parts.append(landforms.breaks(rng, reach))
    return lambda xy: np.sum([part(xy) for part in parts], axis=0)


def _furnish(site: Site, size: float, rng: np.random.Generator) -> None:
    walls = rng.choice([0, 0.1, 0.3])
    if size > 80 and rng.random() < 0.15:  # a part of a bridge would look like a roof
        site.add_bridge()
    halls = np.zeros(len(site.z), bool)
    for _ in range(rng.choice([0, 1, 2], p=[0.7, 0.25, 0.05]) * (site.reach > 45)):
        halls |= site.add_hall(15 + size / 6, walls)
    # Without bare fields, everything wide and smooth would be a roof.
    land_use = landforms.waves(rng, 150, 800, 3)(site.pulses)
    bare = land_use < np.quantile(land_use, rng.choice([0, 0, 0.5, 0.8, 0.98]))

    plot_size, turn = log_uniform(rng, 13, 45), direction(rng)
    plots = site.plots(plot_size, turn)
    town = landforms.waves(rng, 80, 400)(plots.centres)
    town = town / (town.std() + 1e-9) + rng.normal(0, 0.7, len(town))
    built = town > np.quantile(town, 1 - rng.choice([0, 0.05, 0.2, 0.5, 0.8]))
    built[plots.owner[halls | bare]] = False
    site.add_houses(plots, plot_size, built, walls)
    site.add_fences(plots, plot_size, rng.choice([0, 0.1, 0.5]), ~bare)
    parking, car_share = (site.codes == GROUND) & ~bare, rng.choice([0, 0.01, 0.06])
    site.add_boxes(site.plots(5.5, turn), parking, car_share, (2.2, 0.9, 1.5), OTHER)
    if rng.random() < 0.1:
        site.add_wires()

    barred, opacity = (site.codes == BUILDING) | bare, rng.uniform(0.15, 0.95)
    cover = rng.choice([0.02, 0.08, 0.2, 0.5, 0.9])
    # Crowns may hang over houses, but nothing grows in the middle of a hall.
    treeless = barred if rng.random() < 0.5 else halls | bare
    site.add_plants(log_uniform(rng, 7, 28), cover, opacity, treeless)
    site.add_plants(log_uniform(rng, 2.5, 8), cover * rng.uniform(0.05, 0.5), opacity, barred)
    site.add_plants(log_uniform(rng, 0.7, 2.5), log_uniform(rng, 0.005, 0.25), opacity, barred)
    if rng.random() < 0.3:  # water, dark roofs and gaps between strips return nothing
        gaps = landforms.waves(rng, 20, 200)(site.pulses)
        site.lost = gaps > np.quantile(gaps, rng.uniform(0.8, 0.98))


def _scan(site: Site, rng: np.random.Generator) -> PointCloud:
    """Lists each pulse's returns from the top down."""
    leaves, heights = map(np.concatenate, zip(*site.echoes, strict=True))
    seen = heights > site.z[leaves] + rng.uniform(0.5, 2.5)  # nearer echoes merge
    pulses = np.concatenate([np.arange(len(site.z)), leaves[seen]])
    z = np.concatenate([site.z, heights[seen]])
    codes = np.concatenate([site.codes, np.full(seen.sum(), HIGH_PLANT, np.uint8)])
    order = np.lexsort([-z, pulses])
    order = order[~site.lost[pulses[order]]]
    pulses, z, codes = pulses[order], z[order], codes[order]
    numbers = 1 + np.arange(len(z)) - np.searchsorted(pulses, pulses)
    totals = np.bincount(pulses)[pulses]

    plants = codes == HIGH_PLANT
    codes[plants] = LOW_PLANT + np.digitize((z - site.ground[pulses])[plants], _PLANT_HEIGHTS)
    positions = np.column_stack([site.pulses[pulses], z])
    positions[plants, :2] += rng.normal(0, 0.15, (plants.sum(), 2))
    positions += rng.normal(0, log_uniform(rng, 0.008, 0.09), positions.shape)
    kept = (numbers == 1) | (numbers == totals) | (rng.random() < 0.6)  # old sensors keep two
    attributes = {"classification": codes, "return_number": numbers, "number_of_returns": totals}
    attributes = {
        name: np.uint8(np.minimum(values[kept], 7)) for name, values in attributes.items()
    }
    intensity = (_BRIGHTNESS[codes] / totals * rng.spawn(1)[0].lognormal(0, 0.25, len(z)))[kept]
    return PointCloud(
        positions[kept].round(3), attributes | {"intensity": intensity.astype(np.uint16)}
    )
