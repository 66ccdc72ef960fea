"""kNN, build and query, against kd-trees in 3-D and matrix products in 64-D."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import faiss
import napf
import numpy as np
import tensorflow as tf
from pykdtree.kdtree import KDTree

import tf_flexops as fx
from benchmarks import clouds
from benchmarks.harness import Case, Contest, Run

CORES = len(os.sched_getaffinity(0))


def _same_distances(points: np.ndarray) -> Callable[[fx.Neighbors, Any], None]:
    """Peers break ties in their own ways, so compare how far away their neighbours are."""
    batch = points.reshape(-1, *points.shape[-2:])

    def check(ours: fx.Neighbors, indices: Any) -> None:
        distances = ours.distances.numpy().reshape(*batch.shape[:2], -1)
        indices = np.reshape(indices, distances.shape)
        for cloud, theirs, expected in zip(batch, indices, distances, strict=True):
            found = np.sort(np.linalg.norm(cloud[theirs] - cloud[:, np.newaxis], axis=-1))
            np.testing.assert_allclose(found, expected, rtol=1e-5)

    return check


def _contest(points: np.ndarray, k: int, peers: dict[str, Run]) -> Contest:
    tensor = tf.constant(points)
    return Contest(lambda: fx.knn(tensor, k), peers, _same_distances(points))


def trees(points: np.ndarray, k: int) -> Contest:
    batch = points.reshape(-1, *points.shape[-2:])

    def pykdtree(cloud: np.ndarray) -> np.ndarray:
        return KDTree(cloud).query(cloud, k)[1]

    def nanoflann(cloud: np.ndarray, threads: int = 1) -> np.ndarray:
        return napf.KDT(cloud, nthread=threads).knn_search(cloud, k, nthread=threads)[1]

    peers: dict[str, Run] = {
        "pykdtree": lambda: [pykdtree(cloud) for cloud in batch],
        "napf": lambda: [nanoflann(cloud, CORES) for cloud in batch],
    }
    if len(batch) > 1:
        pool = ThreadPoolExecutor(CORES)
        peers["pykdtree, clouds in threads"] = lambda: list(pool.map(pykdtree, batch))
        peers["napf, clouds in threads"] = lambda: list(pool.map(nanoflann, batch))
    return _contest(points, k, peers)


def matrix_products(batch: np.ndarray, k: int) -> Contest:
    tensor = tf.constant(batch)

    @tf.function
    def top_k(x: tf.Tensor) -> tf.Tensor:
        half_norms = tf.reduce_sum(x * x, axis=-1)[:, tf.newaxis] / 2
        return tf.math.top_k(tf.matmul(x, x, transpose_b=True) - half_norms, k).indices

    def flat_index(cloud: np.ndarray) -> np.ndarray:
        index = faiss.IndexFlatL2(cloud.shape[1])
        index.add(cloud)
        return index.search(cloud, k)[1]

    peers: dict[str, Run] = {
        "matmul + top_k": lambda: top_k(tensor),
        "FAISS": lambda: [flat_index(cloud) for cloud in batch],
    }
    return _contest(batch, k, peers)


CASES = [
    Case("kNN k=16, lone-star", lambda: trees(clouds.lone_star(), 16), also_avx2=True),
    Case("kNN k=16, 32×1,024", lambda: trees(clouds.uniform(32, 1024, 3), 16), also_avx2=True),
    Case("kNN k=16, 1M uniform", lambda: trees(clouds.uniform(10**6, 3), 16), also_avx2=True),
    Case(
        "kNN k=20, 32×1,024, 64-D",
        lambda: matrix_products(clouds.normal(32, 1024, 64), 20),
        also_avx2=True,
    ),
    Case("kNN k=9, lone-star", lambda: trees(clouds.lone_star(), 9)),
    Case("kNN k=20, lone-star", lambda: trees(clouds.lone_star(), 20)),
    Case("kNN k=16, lone-star shuffled", lambda: trees(clouds.shuffled_lone_star(), 16)),
    Case("kNN k=16, lone-star, float64", lambda: trees(clouds.lone_star().astype(float), 16)),
]
