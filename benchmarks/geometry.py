"""Sampling, voxels, interpolation, Chamfer distance and normals."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import fpsample
import numpy as np
import tensorflow as tf
from pykdtree.kdtree import KDTree

import tf_flexops as fx
from benchmarks import clouds
from benchmarks.harness import Case, Contest, Run, assert_close
from benchmarks.search import CORES

Cloud = Callable[[], np.ndarray]


def _real(points: np.ndarray) -> np.ndarray:
    """The peers fail on other points. They are not charged for dropping them."""
    return points[np.isfinite(points).all(axis=1)]


def _reach(batch: Any, indices: Any) -> list[float]:
    """How far each cloud's worst-served point is from the samples."""
    pairs = zip(batch, np.reshape(indices, (len(batch), -1)), strict=True)
    return [KDTree(cloud[samples]).query(_real(cloud))[0].max() for cloud, samples in pairs]


def farthest(points: np.ndarray, count: int, heights: range) -> Contest:
    tensor, whole = tf.constant(points), points.reshape(-1, *points.shape[-2:])
    batch = [_real(cloud) for cloud in whole]
    methods = {
        f"fpsample kdline, h={h}": functools.partial(fpsample.bucket_fps_kdline_sampling, h=h)
        for h in heights
    }
    methods["fpsample kdtree"] = fpsample.bucket_fps_kdtree_sampling
    pool = ThreadPoolExecutor(CORES)

    def run(method: Callable[..., np.ndarray], each: Callable[..., Any]) -> Run:
        return lambda: list(each(lambda cloud: method(cloud, count, start_idx=0), batch))

    peers = {name: run(method, map) for name, method in methods.items()}
    if len(batch) > 1:
        peers |= {f"{name}, in threads": run(method, pool.map) for name, method in methods.items()}

    def check(ours: tf.Tensor, theirs: Any) -> None:
        # Its trees start from another point, so the samples differ but must cover as well.
        np.testing.assert_allclose(_reach(batch, theirs), _reach(whole, ours), rtol=0.1)

    return Contest(lambda: fx.farthest_point_sample(tensor, count), peers, check)


def voxel_size(points: np.ndarray) -> float:
    """The size that leaves about a tenth of the points."""
    low, high = 1e-4, 1e2
    for _ in range(16):
        size = (low * high) ** 0.5
        too_small = len(fx.voxel_downsample(points, size).points) > len(_real(points)) / 10
        low, high = (size, high) if too_small else (low, size)
    return size


def voxels(points: np.ndarray) -> Contest:
    tensor, real, size = tf.constant(points), _real(points), voxel_size(points)

    def unique() -> tuple[np.ndarray, np.ndarray]:
        cells = np.floor(real / np.float32(size)).astype(np.int64) + 2**20
        keys = cells[:, 0] << 42 | cells[:, 1] << 21 | cells[:, 2]
        _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return np.stack([np.bincount(inverse, axis) / counts for axis in real.T], 1), inverse

    def check(ours: fx.Voxels, theirs: tuple[np.ndarray, np.ndarray]) -> None:
        inverse = ours.inverse.numpy()
        assert_close(ours.points.numpy()[inverse[inverse >= 0]], theirs[0][theirs[1]])

    return Contest(lambda: fx.voxel_downsample(tensor, size), {"np.unique": unique}, check)


def interpolation(points: np.ndarray) -> Contest:
    real = _real(points)
    # Distinct points, so that no peer's way of breaking ties matters.
    coarse = real[np.sort(fx.farthest_point_sample(real, len(real) // 4))]
    features = tf.constant(clouds.normal(len(coarse), 64))
    tensors, is_real = (tf.constant(coarse), tf.constant(points)), np.isfinite(points).all(axis=1)

    def gather(indices: tf.Tensor, squares: tf.Tensor) -> tf.Tensor:
        weights = 1 / tf.maximum(squares, 1e-30)
        weights /= tf.reduce_sum(weights, 1, keepdims=True)
        return tf.reduce_sum(tf.gather(features, indices) * weights[..., tf.newaxis], 1)

    def peer(jit: bool) -> Run:
        function = tf.function(gather, jit_compile=jit)

        def run() -> tf.Tensor:
            squares, indices = KDTree(coarse).query(real, 3, sqr_dists=True)
            return function(indices.view(np.int32), squares)

        return run

    def check(ours: tf.Tensor, theirs: tf.Tensor) -> None:
        # Coordinates are quantised, so a few queries have a tie for third place.
        _mostly(np.abs(ours.numpy()[is_real] - theirs).max(axis=1) < 1e-4)

    peers = {"pykdtree + gather": peer(False), "pykdtree + gather, XLA": peer(True)}
    return Contest(lambda: fx.knn_interpolate(features, *tensors), peers, check)


def _mostly(agree: np.ndarray) -> None:
    if not agree.mean() > 0.99:
        raise AssertionError(f"only {agree.mean():.1%} of the rows agree")


def chamfer(a: np.ndarray, b: np.ndarray) -> Contest:
    tensors, pair = (tf.constant(a), tf.constant(b)), (_real(a), _real(b))

    def two_searches() -> float:
        found = [KDTree(x).query(y, sqr_dists=True)[0] for x, y in (pair, pair[::-1])]
        return sum(squares.mean() for squares in found)

    return Contest(lambda: fx.chamfer_distance(*tensors), {"pykdtree": two_searches})


def normals(points: np.ndarray) -> Contest:
    tensor, real, is_real = tf.constant(points), _real(points), np.isfinite(points).all(axis=1)

    def eigh() -> tuple[np.ndarray, np.ndarray]:
        near = real[KDTree(real).query(real, 16)[1]]
        near -= near.mean(axis=1, keepdims=True)
        return np.linalg.eigh(near.transpose(0, 2, 1) @ near)

    def check(ours: tf.Tensor, theirs: tuple[np.ndarray, np.ndarray]) -> None:
        values, vectors = theirs
        planar = values[:, 1] - values[:, 0] > 1e-2 * values[:, 2]  # else any normal will do
        _mostly(np.abs((ours.numpy()[is_real] * vectors[..., 0]).sum(axis=1))[planar] > 0.999)

    return Contest(lambda: fx.estimate_normals(tensor), {"pykdtree + eigh": eigh}, check)


def _cases(name: str, cloud: Cloud, heights: range) -> list[Case]:
    work: dict[str, Callable[[], Contest]] = {
        "FPS of a quarter": lambda: farthest(cloud(), len(_real(cloud())) // 4, heights),
        "Voxel means, to a tenth": lambda: voxels(cloud()),
        "Interpolate 64 channels from a quarter": lambda: interpolation(cloud()),
        "Chamfer, even and odd points": lambda: chamfer(cloud()[::2].copy(), cloud()[1::2].copy()),
        "Normals k=16": lambda: normals(cloud()),
    }
    return [Case(f"{title}, {name}", prepare) for title, prepare in work.items()]


CASES = [
    *_cases("lone-star", clouds.lone_star, range(7, 10)),
    Case(
        "Chamfer, first and second half, lone-star",
        lambda: chamfer(*np.array_split(clouds.lone_star(), 2)),
    ),
    Case("FPS of 512, 32×4,096", lambda: farthest(clouds.uniform(32, 4096, 3), 512, range(3, 8))),
    *_cases("room scan", clouds.room, range(6, 9)),
    *_cases("stereo scan", clouds.stereo, range(6, 9)),
]
