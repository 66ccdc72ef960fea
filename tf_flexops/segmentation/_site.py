"""A piece of land under a laser scanner, and the things that can be put on it, in metres."""

from typing import NamedTuple

import numpy as np

from tf_flexops.ops.search import knn
from tf_flexops.segmentation.landforms import Field, direction, log_uniform, waves

OTHER, GROUND, LOW_PLANT, MEDIUM_PLANT, HIGH_PLANT, BUILDING = range(1, 7)


class Plots(NamedTuple):
    """A turned grid: each pulse's plot and its place in it, and the plots' centres."""

    owner: np.ndarray
    local: np.ndarray
    centres: np.ndarray


class Site:
    """Holds what each pulse ends on, and the leaves that it meets on the way."""

    def __init__(self, pulses: np.ndarray, terrain: Field, rng: np.random.Generator) -> None:
        self.pulses, self.terrain, self.rng = pulses.copy(), terrain, rng
        self.ground = terrain(pulses).astype(np.float64)
        self.z = self.ground.copy()
        self.codes = np.full(len(pulses), GROUND, np.uint8)
        self.lost = np.zeros(len(pulses), bool)
        self.echoes: list[tuple[np.ndarray, np.ndarray]] = []  # pulses and elevations
        self.reach = float(np.abs(pulses).max())

    def plots(self, size: float, turn: np.ndarray) -> Plots:
        axes = np.array([turn, [-turn[1], turn[0]]], np.float64)
        shift = self.rng.uniform(0, size, 2)
        turned = self.pulses @ axes.T + shift
        cells = np.floor(turned / size)
        _, first, index = np.unique(cells @ [1 << 16, 1], return_index=True, return_inverse=True)
        centres = ((cells[first] + 0.5) * size - shift) @ axes
        return Plots(index, turned - (cells + 0.5) * size, centres)

    def cover(self, where: np.ndarray, z: np.ndarray, code: int) -> None:
        hit = where & (z > self.z)
        self.z[hit], self.codes[hit] = z[hit], code

    def add_block(self, outside: np.ndarray, roof: np.ndarray, walls: float) -> None:
        """`outside` is each pulse's distance from the walls, and negative under the roof."""
        self.cover((outside < 0) & (roof > self.ground + 0.4), roof, BUILDING)
        on_wall = (outside >= 0) & (outside < walls) & (roof > self.ground + 1)
        height = self.rng.uniform(0.1, 1, len(roof)) * (roof - self.ground)
        self.cover(on_wall, self.ground + height, BUILDING)

    def add_houses(self, plots: Plots, size: float, built: np.ndarray, walls: float) -> None:
        rng, count, index = self.rng, len(plots.centres), plots.owner
        base, fill = self.terrain(plots.centres), rng.uniform(0.2, 0.42)
        # On a hillside, houses stand on level yards.
        yard = built & (rng.random(count) < rng.choice([0, 0.8]))
        level = yard[index] & (np.abs(plots.local).max(1) < 0.48 * size) & (self.codes == GROUND)
        level &= np.abs(base[index] - self.ground) < 3.5
        self.z[level] = self.ground[level] = base[index][level]
        usual_height, flat_share = log_uniform(rng, 3, 14), rng.random()
        for wing in range(3):
            present = built & (rng.random(count) < (1, 0.6, 0.4)[wing])
            halves = size * fill * rng.uniform(0.6, 1.4, (count, 2)) * (1, 0.7, 0.35)[wing]
            middles = rng.uniform(-1, 1, (count, 2)) * size * (0.08, 0.25, 0.35)[wing]
            halves = np.minimum(halves, size / 2 - np.abs(middles) + 0.01)
            inward = halves[index] - np.abs(plots.local - middles[index])
            pitch = rng.uniform(0.15, 1.1, count) * (rng.random(count) > flat_share)
            hipped, side = rng.random(count) < 0.35, rng.integers(0, 2, count)
            run = np.where(hipped[index], inward.min(1), inward[np.arange(len(index)), side[index]])
            eaves = np.maximum(usual_height * rng.uniform(0.5, 1.3, count) / (1 + wing / 2), 2.2)
            roof = (base + eaves)[index] + np.minimum(pitch[index] * np.maximum(run, 0), 8)
            self.add_block(np.where(present[index], -inward.min(1), np.inf), roof, walls)

    def add_hall(self, nearness: float, walls: float) -> np.ndarray:
        """Adds a large roof, about `nearness` from the origin, and returns its pulses."""
        rng, turn = self.rng, direction(self.rng)
        centre = rng.uniform(-1, 1, 2) * nearness
        local = (self.pulses - centre) @ np.array([turn, [-turn[1], turn[0]]]).T
        halves = log_uniform(rng, 15, 100) * rng.uniform(0.7, 1.3, 2)
        # Ground must show around most of it, or nothing would tell it from a field above a cliff.
        halves *= min(
            1, max(self.reach - np.abs(centre).max(), 0.3 * self.reach) / np.hypot(*halves)
        )
        outside = (np.abs(local) - halves).max(1)
        if rng.random() < 0.3:  # a courtyard, or a missing corner
            hole = np.abs(local - halves * rng.uniform(-1, 1, 2)) - halves * rng.uniform(
                0.2, 0.5, 2
            )
            outside = np.maximum(outside, -hole.max(1))
        if not np.any(under := outside < 0):
            return under
        roof = np.full(len(local), np.quantile(self.ground[under], 0.97) + log_uniform(rng, 3, 20))
        if rng.random() < 0.4:
            bay = log_uniform(rng, 6, 120)
            roof += np.abs(local[:, 0] % bay - bay / 2) * min(rng.uniform(0.02, 0.5), 8 / bay)
        self.add_block(outside, roof, walls)
        if rng.random() < 0.5:
            self.add_boxes(self.plots(9, turn), under, 0.25, (1.5, 1.5, 1.5), BUILDING)
        return under

    def add_boxes(
        self, plots: Plots, allowed: np.ndarray, share: float, size: tuple[float, ...], code: int
    ) -> None:
        """`size` is the usual half length, half width and height, on top of what is there."""
        count = len(plots.centres)
        sizes = (size * self.rng.uniform(0.8, 1.25, (count, 3)))[plots.owner]
        along, across = (np.abs(plots.local) / sizes[:, :2]).T
        inside = (
            allowed & (self.rng.random(count) < share)[plots.owner] & (along < 1) & (across < 1)
        )
        profile = np.clip(1.5 - along, 0.6, 1) * (1 - 0.3 * np.minimum(across, 1) ** 6)
        self.cover(inside, self.z + sizes[:, 2] * profile, code)

    def add_fences(self, plots: Plots, size: float, share: float, allowed: np.ndarray) -> None:
        rng, count = self.rng, len(plots.centres)
        edge = size / 2 - plots.local.max(1)
        fenced = (rng.random(count) < share)[plots.owner] & (self.codes == GROUND) & allowed
        is_hedge = (rng.random(count) < 0.5)[plots.owner]
        top = rng.uniform(0.8, 2.5, count)[plots.owner]
        z = self.ground + top * (1 - 0.8 * rng.random(len(top)) ** 3)
        self.cover(fenced & ~is_hedge & (edge < 0.15), z, OTHER)
        self.cover(fenced & is_hedge & (edge < rng.uniform(0.6, 1.6)), z, HIGH_PLANT)

    def add_bridge(self) -> None:
        turn, shift = direction(self.rng), self.rng.uniform(-0.5, 0.5, 2) * self.reach
        along, across = ((self.pulses - shift) @ np.array([turn, [-turn[1], turn[0]]]).T).T
        half_width, half_span = log_uniform(self.rng, 2, 12), self.rng.uniform(8, 40)
        height = self.rng.uniform(4, 9)
        ramp = np.clip(
            height - (np.abs(along) - half_span) * self.rng.uniform(0.05, 0.2), 0, height
        )
        bank = np.clip(ramp - 0.7 * (np.abs(across) - half_width), 0, ramp)
        banked = (np.abs(along) > half_span) & (self.codes == GROUND)
        self.z[banked] = self.ground[banked] = (self.ground + bank)[banked]
        self.cover(
            (np.abs(along) <= half_span) & (np.abs(across) < half_width),
            self.ground + height,
            OTHER,
        )

    def add_plants(self, height: float, cover: float, opacity: float, barred: np.ndarray) -> None:
        """Crowns about `height` tall, in groves that fill about the share `cover` of the map."""
        rng, radius = self.rng, 0.5 + height * self.rng.uniform(0.15, 0.4)
        spots = self.plots(1.5 * radius, direction(rng)).centres
        spots = spots + rng.uniform(-0.7, 0.7, spots.shape) * radius
        grove = waves(rng, 15, 200)(spots)
        grove = grove / (grove.std() + 1e-9) + rng.normal(0, rng.uniform(0.1, 1.5), len(spots))
        spots = spots[grove >= np.quantile(grove, 1 - cover)]
        sizes = rng.uniform(0.55, 1.3, len(spots))
        base, point = self.terrain(spots), rng.choice([1, 2, 2, 3], len(spots))
        depth, lumps = rng.uniform(0.4, 0.9, len(spots)), waves(rng, radius / 2, 2 * radius)
        bulge = rng.uniform(0.3, 1.2) * lumps(self.pulses)
        found = knn(spots, 2, self.pulses)
        for tree, distance in zip(found.indices.numpy().T, found.distances.numpy().T, strict=True):
            out = (distance + bulge) / (radius * sizes[tree])
            rows = np.flatnonzero((out < 1) & ~barred)
            tree, out = tree[rows], np.clip(out[rows], 0, 1)
            tall, shape = height * sizes[tree], (1 - out ** point[tree]) ** (1 / point[tree])
            thickness = tall * depth[tree] * shape
            top = base[tree] + tall * (1 - 0.7 * depth[tree] * (1 - shape)) + bulge[rows]
            sunk = np.zeros(len(rows))
            for _ in range(3):
                sunk += rng.exponential(0.08 + 0.4 * (1 - opacity), len(rows))
                z = top - sunk * thickness
                met = (sunk < 1.2) & (rng.random(len(rows)) < 0.3 + 0.6 * opacity)
                stops = met & (rng.random(len(rows)) < 0.7 * opacity) & (z > self.z[rows] + 0.15)
                self.z[rows[stops]], self.codes[rows[stops]] = z[stops], HIGH_PLANT
                self.echoes.append((rows[met & ~stops], z[met & ~stops]))

    def add_wires(self) -> None:
        rng, normal = self.rng, direction(self.rng)
        across = self.pulses @ normal - rng.uniform(-0.3, 0.3) * self.reach
        on_wire = (np.abs(across) < 3) & (across % 2 < 0.08) & (self.codes == GROUND)
        self.cover(on_wire, self.ground + rng.uniform(6, 25), OTHER)
