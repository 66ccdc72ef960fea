"""How densely a cloud covers the map."""

import numpy as np

from tf_flexops.ops.search import knn
from tf_flexops.segmentation.scans import usable_rows

_SAMPLE, _QUERIES, _NEIGHBORS = 20_000, 1000, 12


def spacing_of(positions: np.ndarray) -> float | None:
    """1 / √(points per unit of area) around the usual point; None if they cover no area."""
    rng = np.random.default_rng(0)
    rows = rng.choice(len(positions), min(len(positions), _SAMPLE), replace=False)
    sample = positions[rows]
    sample = sample[usable_rows(sample), :2]
    k = min(_NEIGHBORS, len(sample) - 1)
    if k < 1:
        return None
    radius = np.median(knn(sample, k + 1, sample[:_QUERIES]).distances[:, -1])
    return float(radius * np.sqrt(np.pi / k * len(rows) / len(positions))) or None
