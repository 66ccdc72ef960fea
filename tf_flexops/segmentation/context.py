"""Gathers what lies around a region, from its own file and from the files nearby."""

from collections.abc import Sequence

import numpy as np

from tf_flexops.models import LidarLabeller
from tf_flexops.ops.search import knn
from tf_flexops.segmentation.boxes import box_of, gaps, overlap
from tf_flexops.segmentation.spool import Spool, ground_cell, lowest_points
from tf_flexops.segmentation.tiles import Context, margin_in_metres

_REACH_IN_CELLS = 200
_MOST_NEARBY = 1_000_000
_SAMPLE = 1 << 14
# Attributes whose high values differ by more than this are on different scales.
_SCALE_FACTOR = 8


def reach_of(model: LidarLabeller) -> float:
    """How far away the ground still matters, in metres or, for a model of 0.1, the file's units."""
    return max(_REACH_IN_CELLS * model.cell_size, margin_in_metres(model))


class Surroundings:
    """The first of `spools` is the file to be labelled."""

    def __init__(self, model: LidarLabeller, spools: Sequence[Spool]) -> None:
        self._model, self._spools = model, spools
        self._sample = _common_sample(spools)

    def of(self, region: np.ndarray) -> Context:
        cell = ground_cell(self._model)
        outline = _Outline(lowest_points(region["position"], cell), cell)
        nearby, radius = self._nearby(region, outline)
        ground, reach = np.zeros((0, 3)), reach_of(self._model)
        for spool in self._spools:
            for page in spool.ground.near(outline.box, reach):
                distances = outline.distances(page["position"], reach)
                far = page["position"][(distances > radius) & (distances <= reach)]
                ground = np.concatenate([ground, far])
                if len(ground) > _MOST_NEARBY:
                    ground = lowest_points(ground, cell)
        ground = lowest_points(ground, cell)
        return Context(nearby["position"], nearby["attributes"], ground, self._sample)

    def _nearby(self, region: np.ndarray, outline: "_Outline") -> tuple[np.ndarray, float]:
        """The other points within the model's margin, or a smaller radius if they are too many."""
        radius, box = margin_in_metres(self._model), box_of(region["position"])
        found, distances = [region[:0]], [np.zeros(0)]
        for index, spool in enumerate(self._spools):
            for page in spool.points.near(outline.box, radius):
                if index == 0:  # regions are boxes, so all that lies in this one is its own
                    page = page.compress(gaps(page["position"], page["position"], box) > 0)
                away = outline.distances(page["position"], radius)
                found.append(page.compress(away <= radius))
                distances.append(away[away <= radius])
                if sum(map(len, found)) > _MOST_NEARBY:
                    away = np.concatenate(distances)
                    kept = np.sort(np.argpartition(away, _MOST_NEARBY)[:_MOST_NEARBY])
                    found, distances = [np.concatenate(found).take(kept)], [away[kept]]
                    radius = float(distances[0].max())
        return np.concatenate(found), radius


class _Outline:
    """A region's shape, from a point in each of its map cells. It need not fill its box."""

    def __init__(self, marks: np.ndarray, cell: float) -> None:
        self._marks, self._slack = marks[:, :2], 2 * cell
        self.box = box_of(marks)

    def distances(self, positions: np.ndarray, limit: float) -> np.ndarray:
        """Those beyond `limit` are not exact."""
        distances = gaps(positions, positions, self.box)
        if len(rows := np.flatnonzero(distances <= limit)):
            to_marks = knn(self._marks, 1, positions[rows, :2]).distances.numpy()[:, 0]
            distances[rows] = np.maximum(distances[rows], to_marks - self._slack)
        return distances


def _common_sample(spools: Sequence[Spool]) -> np.ndarray:
    """Attributes drawn evenly from all the files, as they would be from one merged file."""
    total = sum(spool.sample.everything()["weight"].sum() for spool in spools)
    drawn, own_highs = [], None
    for spool in spools:
        if not len(sample := spool.sample.everything()):
            continue
        totals = np.cumsum(sample["weight"])
        count = int(np.ceil(_SAMPLE * totals[-1] / total))
        picks = np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])
        values = sample["attributes"]
        sizes = np.abs(np.nan_to_num(values, posinf=0, neginf=0), dtype=np.float64)
        highs = np.quantile(sizes, 0.98, axis=0)
        own_highs = highs if own_highs is None else own_highs
        alike = np.maximum(highs, own_highs) <= _SCALE_FACTOR * np.minimum(highs, own_highs)
        drawn.append(np.where(alike, values[picks], np.float32(np.nan)))
    return np.concatenate(drawn) if drawn else sample["attributes"]


def belong_together(own: Spool, other: Spool, cell: float) -> bool:
    """False for two scans of the same ground, and for two that only share their coordinates."""
    if not overlap(own.ground.box, other.ground.box) > 0:
        return True
    grounds = [spool.ground.everything()["position"] for spool in (own, other)]
    for spool, ground in zip((other, own), grounds, strict=True):
        sample = spool.sample.everything()
        covered = _in_cells_of(ground, sample["position"], cell) >= 0
        if np.average(covered, weights=sample["weight"]) > 0.5:
            return False
    partners = _in_cells_of(grounds[0], grounds[1], cell)
    steps = np.abs(grounds[0][partners, 2] - grounds[1][:, 2])[partners >= 0]
    return not len(steps) or bool(np.quantile(steps, 0.25) <= cell)


def _in_cells_of(marks: np.ndarray, positions: np.ndarray, cell: float) -> np.ndarray:
    """For each position, the row of a mark in its map cell, or -1."""
    marked, asked = (np.floor(points[:, :2] / cell) for points in (marks, positions))
    return knn(marked, 1, asked, radius=0.5).indices.numpy()[:, 0]
