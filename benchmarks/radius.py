"""Radius search, build and query, against kd-trees on all cores."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import napf
import numpy as np
import tensorflow as tf
from open3d import core
from scipy.sparse import csr_array
from scipy.spatial import KDTree

import tf_flexops as fx
from benchmarks import clouds
from benchmarks.contests import Case, Contest
from benchmarks.sorting import Sorted, take
from benchmarks.timing import CORES, Run

# Turns a peer's result into the row and the index of every edge. This is not timed.
Edges = Callable[[], tuple[np.ndarray, np.ndarray]]
Search = Callable[[np.ndarray, float], Edges]


def _edges_of(rows: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    arrays = [np.asarray(row) for row in rows]
    return np.repeat(np.arange(len(arrays)), list(map(len, arrays))), np.concatenate(arrays)


def _nanoflann(points: np.ndarray, radius: float) -> Edges:
    tree = napf.KDT(points, leaf_size=32, nthread=CORES)
    return functools.partial(_edges_of, tree.radius_search(points, radius**2, True)[0])


def _scipy(points: np.ndarray, radius: float) -> Edges:
    """It is let off the distances and their order, which it cannot give."""
    tree = KDTree(points, 32, balanced_tree=False)
    rows = tree.query_ball_point(points, radius, workers=CORES, return_sorted=False)
    return functools.partial(_edges_of, rows)


def _open3d(points: np.ndarray, radius: float) -> Edges:
    tensor = core.Tensor.from_numpy(points)
    index = core.nns.NearestNeighborSearch(tensor, core.int32)
    index.fixed_radius_index(radius)
    indices, _, splits = index.fixed_radius_search(tensor, radius, sort=True)
    return lambda: _edges_of(np.split(indices.numpy(), splits.numpy()[1:-1]))


def _after_sorting(search: Search, points: np.ndarray, radius: float, lists: csr_array) -> Edges:
    """Putting the result back in order is timed on `lists`, which are the same rows, but flat.

    The peers' own lists of lists would take far longer to reorder, in Python, than to find.
    """
    cloud = Sorted(points)
    edges = search(cloud.points, radius)
    take(cloud.order, lists[cloud.places].indices)

    def restored() -> tuple[np.ndarray, np.ndarray]:
        rows, indices = edges()
        return cloud.order[rows], cloud.order[indices]

    return restored


def _sorted_lists(points: np.ndarray, radius: float) -> csr_array:
    indices, distances = fx.radius_search(Sorted(points).points, radius)
    splits = np.int32(indices.row_splits)
    return csr_array((distances.values.numpy(), indices.values.numpy(), splits))


def contest(points: np.ndarray, radius: float) -> Contest:
    def check(ours: fx.Neighbors, theirs: Edges) -> None:
        """Peers round in their own ways, so they may differ on edges as long as the radius."""
        both = (ours.indices.value_rowids().numpy(), ours.indices.values.numpy()), theirs()
        keys = [np.int64(rows) * len(points) + indices for rows, indices in both]
        rows, indices = np.divmod(np.setxor1d(keys[0], keys[1], assume_unique=True), len(points))
        np.testing.assert_allclose(
            np.linalg.norm(points[rows] - points[indices], axis=1), radius, 1e-5
        )

    peers: dict[str, Run] = {}
    lists = _sorted_lists(points, radius)
    for name, search in {"napf": _nanoflann, "SciPy": _scipy, "Open3D": _open3d}.items():
        peers[name] = functools.partial(search, points, radius)
        peers[f"{name}, points sorted"] = functools.partial(
            _after_sorting, search, points, radius, lists
        )
    return Contest(functools.partial(fx.radius_search, tf.constant(points), radius), peers, check)


def _case(name: str, cloud: Callable[[], np.ndarray], *, also_avx2: bool = False) -> Case:
    return Case(
        f"Radius search, 30 neighbours, {name}",
        lambda: contest(cloud(), clouds.LONE_STAR_RADIUS),
        also_avx2=also_avx2,
    )


CASES = [
    _case("lone-star", clouds.lone_star, also_avx2=True),
    _case("lone-star shuffled", clouds.shuffled_lone_star),
    _case("lone-star, float64", lambda: clouds.lone_star().astype(float)),
]
