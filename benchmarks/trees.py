"""Other libraries' kd-trees, each as a function that builds its tree and finds the k nearest."""

import functools
from collections.abc import Callable, Mapping

import napf
import numpy as np
from open3d import core
from pykdtree.kdtree import KDTree

from benchmarks.sorting import Sorted, take
from benchmarks.timing import CORES

Found = tuple[np.ndarray, np.ndarray]  # 32-bit indices, and squared distances
Search = Callable[[np.ndarray, np.ndarray, int], Found]  # of the points, the queries and k


def pykdtree(points: np.ndarray, queries: np.ndarray, k: int) -> Found:
    return KDTree(points).query(queries, k, sqr_dists=True)[::-1]


def nanoflann(points: np.ndarray, queries: np.ndarray, k: int, threads: int = CORES) -> Found:
    return napf.KDT(points, nthread=threads).knn_search(queries, k, nthread=threads)[::-1]


def open3d(points: np.ndarray, queries: np.ndarray, k: int) -> Found:
    index = core.nns.NearestNeighborSearch(core.Tensor.from_numpy(points), core.int32)
    index.knn_index()
    indices, squares = index.knn_search(core.Tensor.from_numpy(queries), k)
    return indices.numpy(), squares.numpy()


SEARCHES: dict[str, Search] = {"pykdtree": pykdtree, "napf": nanoflann, "Open3D": open3d}


def _after_sorting(search: Search, points: np.ndarray, queries: np.ndarray, k: int) -> Found:
    cloud = Sorted(points)
    asking = cloud if queries is points else Sorted(queries)
    indices, squares = search(cloud.points, asking.points, k)
    return asking.restored(take(cloud.order, indices)), asking.restored(squares)


def with_sorting(searches: Mapping[str, Search] = SEARCHES) -> dict[str, Search]:
    """Each search as it is, and again between sorting the points and restoring their order."""
    return dict(searches) | {
        f"{name}, points sorted": functools.partial(_after_sorting, search)
        for name, search in searches.items()
    }
