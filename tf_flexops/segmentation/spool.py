"""One file's points as a model sees them, kept on disk for itself and for its neighbours."""

from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from tf_flexops.io._values import blocks
from tf_flexops.models import LidarLabeller
from tf_flexops.models._strays import find_support
from tf_flexops.models._survey import FARTHEST
from tf_flexops.ops.voxels import voxel_downsample
from tf_flexops.segmentation.boxes import EVERYWHERE, on_all_axes
from tf_flexops.segmentation.labelling import Job
from tf_flexops.segmentation.pages import Pages
from tf_flexops.segmentation.scans import usable_rows
from tf_flexops.segmentation.shelf import Shelf

_SAMPLE = 2048  # points of each block
_POSITION = ("position", np.float64, (3,))


def ground_cell(model: LidarLabeller) -> float:
    """The finest map cell that a model looks across when it estimates the ground."""
    return 2 * model.cell_size


def lowest_points(positions: np.ndarray, cell: float) -> np.ndarray:
    """One for each map cell, without no-data values."""
    usable = usable_rows(positions)
    positions = positions if usable.all() else positions.compress(usable, 0)
    voxels = voxel_downsample(np.column_stack([positions[:, 0], positions[:, 1]]), cell)
    # `minimum.at` is fast only on contiguous arrays of these types.
    cells, heights = voxels.inverse.numpy().astype(np.intp), positions[:, 2].copy()
    lowest = np.full(len(voxels.points), np.inf)
    np.minimum.at(lowest, cells, heights)
    rows, found = np.zeros(len(lowest), np.int64), np.flatnonzero(heights == lowest[cells])
    rows[cells[found]] = found
    return positions[rows]


@tf.function(input_signature=[tf.TensorSpec((None, 3), tf.float64)], autograph=False)
def _may_be_ground(cells: tf.Tensor) -> tf.Tensor:
    return find_support(tf.where(tf.abs(cells) < FARTHEST, cells, np.nan)).trusted


class Spool:
    """Made from the `Job` of each part of a file.

    Attributes:
        points: those that the model may see, with their attributes and their rows in the file.
        ground: the lowest of them in each map cell, not counting noise.
        sample: a few of them, each with the number that it stands for.
    """

    def __init__(self, model: LidarLabeller, jobs: Iterable[Job]) -> None:
        attributes = ("attributes", np.float32, (len(model.attributes),))
        self.shelf = Shelf()
        self.points = Pages(self.shelf, np.dtype([_POSITION, attributes, ("row", np.int64)]))
        self.ground = Pages(self.shelf, np.dtype([_POSITION]))
        self.sample = Pages(self.shelf, np.dtype([_POSITION, attributes, ("weight", float)]))
        start = 0
        for job in jobs:
            positions = job.visible
            for rows in blocks(len(positions)):
                self._add(model, positions[rows], job.attributes[rows], start + rows.start)
            start += len(positions)

    def _add(
        self, model: LidarLabeller, positions: np.ndarray, attributes: np.ndarray, start: int
    ) -> None:
        rows = np.flatnonzero(on_all_axes(np.isfinite(positions)))
        if not len(rows):
            return
        if len(rows) < len(positions):
            positions, attributes = positions[rows], attributes[rows]
        self.points.add(_records(self.points, positions, attributes, start + rows))
        drawn = np.random.default_rng(start).choice(len(rows), min(len(rows), _SAMPLE), False)
        weight = len(rows) / len(drawn)
        self.sample.add(_records(self.sample, positions[drawn], attributes[drawn], weight))
        if model.is_robust:
            positions = positions.compress(_may_be_ground(positions / model.cell_size).numpy(), 0)
        self.ground.add(_records(self.ground, lowest_points(positions, ground_cell(model))))

    def regions(self, most_points: int) -> Iterator[np.ndarray]:
        """The points, in boxes of up to about `most_points`, each in the order of the file."""
        sample = self.sample.everything()
        boxes = list(_divide(EVERYWHERE, sample["position"][:, :2], sample["weight"], most_points))
        del sample
        for box in boxes:
            found = [
                page.compress(_inside(page["position"], box)) for page in self.points.near(box)
            ]
            if sum(map(len, found)):
                records = np.concatenate(found)
                del found
                records = records.take(np.argsort(records["row"]))
                yield records


def _records(pages: Pages, *fields: np.ndarray | float) -> np.ndarray:
    records = np.empty(np.shape(fields[0])[0], pages.dtype)
    for name, values in zip(pages.dtype.names or (), fields, strict=True):
        records[name] = values
    return records


def _inside(positions: np.ndarray, box: np.ndarray) -> np.ndarray:
    x, y = positions[:, 0], positions[:, 1]
    return (x >= box[0, 0]) & (x < box[1, 0]) & (y >= box[0, 1]) & (y < box[1, 1])


def _divide(
    box: np.ndarray, plan: np.ndarray, weights: np.ndarray, most_points: int
) -> Iterator[np.ndarray]:
    count = -(-round(weights.sum()) // most_points)
    if count > 1:
        # By the middle half, which outliers do not widen.
        widths = np.ptp(np.quantile(plan, [0.25, 0.75], axis=0, method="nearest"), axis=0)
        axis = int(np.argmax(widths if widths.any() else np.ptp(plan, axis=0)))
        order = np.argsort(values := plan[:, axis])
        totals = np.cumsum(weights[order])
        edge = values[order[np.searchsorted(totals, totals[-1] * (count // 2) / count)]]
        if edge == values.min():
            edge = np.nextafter(edge, np.inf)
        if not (before := values < edge).all():  # or else they all stand on one spot
            for side, chosen in ((1, before), (0, ~before)):
                half = box.copy()
                half[side, axis] = edge
                yield from _divide(half, plan[chosen], weights[chosen], most_points)
            return
    yield box
