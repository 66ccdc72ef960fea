"""Generates an airborne scan of rolling ground with houses and trees."""

import itertools

import numpy as np

from tf_flexops.io import PointCloud

GROUND, TREE, BUILDING = 2, 5, 6
PLOTS_PER_SIDE = 4
PLOT_SIZE = 16  # in metres; a plot holds one house or a few trees
POINTS_PER_SQUARE_METRE = 12
CROWN_OPACITY = 0.75  # the share of pulses that a tree stops
RANGE_NOISE = 0.03


def house_heights(offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The height of a flat or gabled roof over each offset from its centre; 0 beside it."""
    angle = rng.uniform(0, np.pi)
    along = np.abs(offsets @ [np.cos(angle), np.sin(angle)])
    across = np.abs(offsets @ [-np.sin(angle), np.cos(angle)])
    half_length, half_width = rng.uniform(4.5, 6.5), rng.uniform(3, 4.5)
    roof = rng.uniform(3, 8) + rng.choice([0, 0.5, 0.8]) * (half_width - across)
    return np.where((along < half_length) & (across < half_width), roof, 0)


def tree_heights(offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The height at which a crown stops each pulse; 0 for those that miss it or get through."""
    radius = rng.uniform(1.5, 3.5)
    half_depth = np.sqrt(np.maximum(radius**2 - np.sum(offsets**2, axis=1), 0))
    height = radius + rng.uniform(1.5, 6) + half_depth * rng.triangular(-1, 1, 1, len(offsets))
    return np.where((half_depth > 0) & (rng.random(len(offsets)) < CROWN_OPACITY), height, 0)


def generate_scene(rng: np.random.Generator) -> PointCloud:
    side = PLOTS_PER_SIDE * PLOT_SIZE
    count = POINTS_PER_SQUARE_METRE * side**2
    pulses = rng.uniform(0, side, (count, 2))
    waves, phases = rng.normal(0, 0.06, (2, 3)), rng.uniform(0, 2 * np.pi, 3)

    def terrain(places: np.ndarray) -> np.ndarray:
        return 0.7 * np.sin(places @ waves + phases).sum(axis=-1)

    z, codes = terrain(pulses), np.full(count, GROUND, np.uint8)

    def place(code: int, centre: np.ndarray) -> None:
        heights = (house_heights if code == BUILDING else tree_heights)(pulses - centre, rng)
        surface = terrain(centre) + heights
        hit = (heights > 0) & (surface > z)
        z[hit], codes[hit] = surface[hit], code

    plots = rng.permutation(list(itertools.product(range(PLOTS_PER_SIDE), repeat=2)))
    for number, centre in enumerate((plots + 0.5) * PLOT_SIZE):
        has_house = number % 2 == 0
        if has_house:
            place(BUILDING, centre + rng.uniform(-1, 1, 2))
        for _ in range(1 if has_house else rng.integers(2, 6)):
            place(TREE, centre + rng.uniform(-0.45, 0.45, 2) * PLOT_SIZE)

    positions = np.column_stack([pulses, rng.normal(z, RANGE_NOISE)])
    return PointCloud(positions.round(3), {"classification": codes})
