"""The search of a 3×3×3 sparse convolution, beside our search for the 16 nearest neighbours."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds, pairs
from benchmarks.block_inputs import K
from benchmarks.tables import Table

# Each scan, and a voxel size that leaves over 100,000 voxels.
SCANS: dict[str, tuple[Callable[[], np.ndarray], float]] = {
    "airborne": (lambda: clouds.airborne(400_000), 0.5),
    "lone-star": (clouds.lone_star, 0.1),
}


def _searches(scan: str, shuffled: bool) -> list[str]:
    """The nearest neighbours are those of the voxels' mean points, in the same order."""
    read, voxel_size = SCANS[scan]
    grid = fx.voxelize(read(), voxel_size)
    count = len(grid.cells)
    order = np.random.default_rng(0).permutation(count) if shuffled else np.arange(count)
    points, cells = tf.gather(grid.points, order), tf.gather(grid.cells, order)
    return [
        f"{count:,}",
        *pairs.times(lambda: fx.knn(points, K), lambda: fx.voxel_neighbors(cells)),
    ]


TABLE = Table(
    ["Work", "Voxels", f"{K} nearest", "3×3×3 cells", "Cells ÷ nearest"],
    {
        f"Voxel neighbours, {scan}, {order}": functools.partial(_searches, scan, shuffled)
        for scan in SCANS
        for order, shuffled in (("in the scan's order", False), ("shuffled", True))
    },
)
