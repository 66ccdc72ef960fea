"""Sampling, voxels, interpolation, Chamfer distance and normals."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import fpsample
import numpy as np
import open3d
import tensorflow as tf
from pykdtree.kdtree import KDTree

import tf_flexops as fx
from benchmarks import clouds, trees
from benchmarks.contests import Case, Contest
from benchmarks.sorting import Sorted
from benchmarks.timing import CORES, Run

Cloud = Callable[[], np.ndarray]
Sampler = Callable[..., np.ndarray]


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
    methods: dict[str, Sampler] = {
        f"fpsample kdline, h={h}": functools.partial(fpsample.bucket_fps_kdline_sampling, h=h)
        for h in heights
    }
    methods["fpsample kdtree"] = fpsample.bucket_fps_kdtree_sampling
    pool = ThreadPoolExecutor(CORES)

    def after_sorting(method: Sampler, points: np.ndarray, count: int, start_idx: int) -> Any:
        cloud = Sorted(points)
        return cloud.order[method(cloud.points, count, start_idx=int(cloud.places[start_idx]))]

    for name, method in list(methods.items()):
        methods[f"{name}, points sorted"] = functools.partial(after_sorting, method)

    def run(method: Sampler, each: Callable[..., Any]) -> Run:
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
    low, high, tenth = 1e-3, 1e1, len(_real(points)) / 10
    for _ in range(10):
        size = (low * high) ** 0.5
        too_small = len(fx.voxel_downsample(points, size).points) > tenth
        low, high = (size, high) if too_small else (low, size)
    return size


def _legacy_cloud(points: np.ndarray) -> Any:
    return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points.astype(float)))


def _tensor_cloud(points: np.ndarray) -> Any:
    return open3d.t.geometry.PointCloud(open3d.core.Tensor.from_numpy(points))


def voxels(points: np.ndarray) -> Contest:
    """Open3D is let off the voxel of each point, which the others also return."""
    tensor, real, size = tf.constant(points), _real(points), voxel_size(points)
    # The legacy grid begins half a voxel below the lowest point, so one more point aligns it.
    legacy = _legacy_cloud(np.vstack([real, (real.min(axis=0).astype(float) // size - 0.5) * size]))

    def unique() -> np.ndarray:
        cells = np.floor(real / np.float32(size)).astype(np.int64) + 2**20
        keys = cells[:, 0] << 42 | cells[:, 1] << 21 | cells[:, 2]
        _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return np.stack([np.bincount(inverse, axis) / counts for axis in real.T], 1)

    def check(ours: fx.Voxels, theirs: Any) -> None:
        # Peers round in their own ways, so a point on a voxel's face may go to either side.
        means = ours.points.numpy()
        np.testing.assert_allclose(len(theirs), len(means), rtol=0.01)
        _mostly(KDTree(means).query(np.asarray(theirs, np.float32))[0] < 1e-3 * size)

    peers: dict[str, Run] = {
        "np.unique": unique,
        "Open3D": lambda: _tensor_cloud(real).voxel_down_sample(size).point.positions.numpy(),
        "Open3D legacy": lambda: legacy.voxel_down_sample(size).points,
    }
    return Contest(lambda: fx.voxel_downsample(tensor, size), peers, check)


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

    def peer(search: trees.Search, function: Callable[..., tf.Tensor]) -> tf.Tensor:
        indices, squares = search(coarse, real, 3)
        return function(indices.view(np.int32), squares)

    peers: dict[str, Run] = {}
    for suffix, jit in ("gather", False), ("gather with XLA", True):
        function = tf.function(gather, jit_compile=jit)
        peer(trees.pykdtree, function)  # compiles
        for name, search in trees.with_sorting().items():
            peers[f"{name} + {suffix}"] = functools.partial(peer, search, function)

    def check(ours: tf.Tensor, theirs: tf.Tensor) -> None:
        # Coordinates are quantised, so a few queries have a tie for third place.
        _mostly(np.abs(ours.numpy()[is_real] - theirs).max(axis=1) < 1e-4)

    return Contest(lambda: fx.knn_interpolate(features, *tensors), peers, check)


def _mostly(agree: np.ndarray) -> None:
    if not agree.mean() > 0.99:
        raise AssertionError(f"only {agree.mean():.1%} of the rows agree")


def chamfer(a: np.ndarray, b: np.ndarray) -> Contest:
    tensors, pair = (tf.constant(a), tf.constant(b)), (_real(a), _real(b))

    def two_searches(search: trees.Search, sort: bool) -> float:
        """A mean has no order to restore."""
        x, y = (Sorted(points).points if sort else points for points in pair)
        return search(x, y, 1)[1].mean() + search(y, x, 1)[1].mean()

    peers = {
        name + ", points sorted" * sort: functools.partial(two_searches, search, sort)
        for name, search in trees.SEARCHES.items()
        for sort in (False, True)
    }
    return Contest(lambda: fx.chamfer_distance(*tensors), peers)


def _eigenvectors(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    near = points.take(trees.pykdtree(points, points, 16)[0], axis=0)
    near -= near.mean(axis=1, keepdims=True)
    return np.linalg.eigh(near.transpose(0, 2, 1) @ near)


def _tensor_normals(points: np.ndarray) -> np.ndarray:
    cloud = _tensor_cloud(points)
    cloud.estimate_normals(16)
    return cloud.point.normals.numpy()


def _legacy_normals(points: np.ndarray) -> np.ndarray:
    cloud = _legacy_cloud(points)
    cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(16))
    return np.asarray(cloud.normals)


def normals(points: np.ndarray) -> Contest:
    tensor, real, is_real = tf.constant(points), _real(points), np.isfinite(points).all(axis=1)
    values = _eigenvectors(real)[0]
    planar = values[:, 1] - values[:, 0] > 1e-2 * values[:, 2]  # else any normal will do

    def after_sorting(estimate: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        cloud = Sorted(real)
        return cloud.restored(estimate(cloud.points))

    def check(ours: tf.Tensor, theirs: np.ndarray) -> None:
        _mostly(np.abs((ours.numpy()[is_real] * theirs).sum(axis=1))[planar] > 0.999)

    methods: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "pykdtree + eigh": lambda points: _eigenvectors(points)[1][..., 0],
        "Open3D": _tensor_normals,
        "Open3D legacy": _legacy_normals,
    }
    peers: dict[str, Run] = {}
    for name, estimate in methods.items():
        peers[name] = functools.partial(estimate, real)
        peers[f"{name}, points sorted"] = functools.partial(after_sorting, estimate)
    return Contest(lambda: fx.estimate_normals(tensor), peers, check)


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
    Case("Voxel means, to a tenth, airborne 100k", lambda: voxels(clouds.airborne(100_000))),
    Case("Voxel means, to a tenth, airborne 1M", lambda: voxels(clouds.airborne(10**6))),
    Case("Voxel means, to a tenth, airborne 5M", lambda: voxels(clouds.airborne(5 * 10**6))),
]
