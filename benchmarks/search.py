"""kNN, build and query, against kd-trees in 3-D and matrix products in 64-D."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import faiss
import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds, trees
from benchmarks.contests import Case, Contest
from benchmarks.timing import CORES, Run


def _same_distances(points: np.ndarray) -> Callable[[fx.Neighbors, Any], None]:
    """Peers break ties in their own ways, so compare how far away their neighbours are."""
    batch = points.reshape(-1, *points.shape[-2:])

    def check(ours: fx.Neighbors, theirs: list[trees.Found]) -> None:
        distances = ours.distances.numpy().reshape(*batch.shape[:2], -1)
        for cloud, (indices, _), expected in zip(batch, theirs, distances, strict=True):
            offsets = cloud.take(indices, axis=0) - cloud[:, np.newaxis]
            found = np.sort(np.sqrt(np.einsum("nkd,nkd->nk", offsets, offsets)))
            np.testing.assert_allclose(found, expected, rtol=1e-5)

    return check


def _contest(points: np.ndarray, k: int, peers: dict[str, Run]) -> Contest:
    tensor = tf.constant(points)
    return Contest(lambda: fx.knn(tensor, k), peers, _same_distances(points))


def kd_trees(points: np.ndarray, k: int) -> Contest:
    batch = points.reshape(-1, *points.shape[-2:])

    def run(search: trees.Search, each: Callable[..., Any]) -> Run:
        return lambda: list(each(lambda cloud: search(cloud, cloud, k), batch))

    peers = {name: run(search, map) for name, search in trees.with_sorting().items()}
    if len(batch) > 1:
        pool = ThreadPoolExecutor(CORES)
        searches = trees.SEARCHES | {"napf": functools.partial(trees.nanoflann, threads=1)}
        for name, search in trees.with_sorting(searches).items():
            peers[f"{name}, clouds in threads"] = run(search, pool.map)
    return _contest(points, k, peers)


def matrix_products(batch: np.ndarray, k: int) -> Contest:
    tensor = tf.constant(batch)

    @tf.function
    def top_k(x: tf.Tensor) -> Any:
        half_norms = tf.reduce_sum(x * x, axis=-1)[:, tf.newaxis] / 2
        return tf.math.top_k(tf.matmul(x, x, transpose_b=True) - half_norms, k)

    def flat_index(cloud: np.ndarray) -> trees.Found:
        index = faiss.IndexFlatL2(cloud.shape[1])
        index.add(cloud)
        return index.search(cloud, k)[::-1]

    def products() -> list[trees.Found]:
        scores, indices = top_k(tensor)
        return list(zip(np.asarray(indices), np.asarray(scores), strict=True))

    products()  # traces
    peers: dict[str, Run] = {
        "matmul + top_k": products,
        "FAISS": lambda: [flat_index(cloud) for cloud in batch],
    }
    return _contest(batch, k, peers)


CASES = [
    Case("kNN k=16, lone-star", lambda: kd_trees(clouds.lone_star(), 16), also_avx2=True),
    Case("kNN k=16, 32×1,024", lambda: kd_trees(clouds.uniform(32, 1024, 3), 16), also_avx2=True),
    Case("kNN k=16, 1M uniform", lambda: kd_trees(clouds.uniform(10**6, 3), 16), also_avx2=True),
    Case(
        "kNN k=20, 32×1,024, 64-D",
        lambda: matrix_products(clouds.normal(32, 1024, 64), 20),
        also_avx2=True,
    ),
    Case("kNN k=9, lone-star", lambda: kd_trees(clouds.lone_star(), 9)),
    Case("kNN k=20, lone-star", lambda: kd_trees(clouds.lone_star(), 20)),
    Case("kNN k=16, lone-star shuffled", lambda: kd_trees(clouds.shuffled_lone_star(), 16)),
    Case("kNN k=16, lone-star, float64", lambda: kd_trees(clouds.lone_star().astype(float), 16)),
]
