"""The baseline for accuracy: gradient-boosted trees on hand-made features, with none of our ops."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.ensemble import HistGradientBoostingClassifier

from tf_flexops.io import PointCloud

_NEIGHBORS = (10, 32, 96)
_WINDOWS = (1, 3, 5, 9, 15, 25)  # in metres
_ATTRIBUTES = ("intensity", "return_number", "number_of_returns")


def _shapes(offsets: np.ndarray) -> list[np.ndarray]:
    """From the eigenvalues of the covariance of `[N, K, 3]` neighbours."""
    centred = offsets - offsets.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(centred.transpose(0, 2, 1) @ centred / offsets.shape[1])
    least, middle, most = np.maximum(values, 1e-12).T
    z = offsets[..., 2]
    linear, planar, scattered = (most - middle) / most, (middle - least) / most, least / most
    return [
        linear,
        planar,
        scattered,
        least,
        most,
        np.abs(vectors[:, 2, 0]),
        z.min(1),
        z.max(1),
        z.std(1),
    ]


def features(cloud: PointCloud) -> np.ndarray:
    points = (cloud.positions - cloud.positions.min(axis=0)).astype(np.float32)
    columns = [cloud.attributes[name] for name in _ATTRIBUTES]
    _, around = KDTree(points).query(points, max(_NEIGHBORS), workers=-1)
    for k in _NEIGHBORS:
        columns += _shapes(points[around[:, :k]] - points[:, np.newaxis])
    cells = tuple(points[:, :2].astype(int).T)
    lowest = np.full([axis.max() + 1 for axis in cells], np.inf)
    np.minimum.at(lowest, cells, points[:, 2])
    columns += [points[:, 2] - ndimage.minimum_filter(lowest, size)[cells] for size in _WINDOWS]
    return np.column_stack(columns)


def fit(clouds: Sequence[PointCloud], classes: Sequence[int]) -> HistGradientBoostingClassifier:
    inputs = np.concatenate(list(map(features, clouds)))
    codes = np.concatenate([cloud.attributes["classification"] for cloud in clouds])
    known = np.isin(codes, classes)
    trees = HistGradientBoostingClassifier(max_iter=200, early_stopping=False, random_state=0)
    return trees.fit(inputs[known], codes[known])
