"""How time and memory grow with the number of points."""

import ctypes
import functools
import re
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds, pairs
from benchmarks.tables import Row, Table
from benchmarks.timing import Run
from benchmarks.workers import worker

SIZES = 10**6, 10**7


def _interpolation(points: tf.Tensor) -> Run:
    coarse = points[: len(points) // 4]
    return functools.partial(fx.knn_interpolate, tf.ones([len(coarse), 64]), coarse, points)


def _convolution(points: tf.Tensor) -> Run:
    inputs = tf.ones([len(points), 64]), points, fx.knn(points, 16).indices
    return functools.partial(fx.flex_conv, *inputs, tf.ones([3, 64, 64]), tf.ones([64, 64]))


_WORK: dict[str, Callable[[tf.Tensor], Run]] = {
    "kNN": lambda p: functools.partial(fx.knn, p, 16),
    "Radius search": lambda p: functools.partial(fx.radius_search, p, (7 / len(p)) ** (1 / 3)),
    "FPS of a quarter": lambda p: functools.partial(fx.farthest_point_sample, p, len(p) // 4),
    "Inverse-density quarter": lambda p: functools.partial(
        fx.inverse_density_sample, p, len(p) // 4, seed=[0, 0]
    ),
    "Voxel means": lambda p: functools.partial(fx.voxel_downsample, p, (10 / len(p)) ** (1 / 3)),
    "Interpolation": _interpolation,
    "Chamfer": lambda p: functools.partial(fx.chamfer_distance, *tf.split(p, 2)),
    "Normals": lambda p: functools.partial(fx.estimate_normals, p),
}


def _on_uniform(name: str, size: int) -> Run:
    return _WORK.get(name, _convolution)(tf.constant(clouds.uniform(size, 3)))


def _status_megabytes(key: str) -> float:
    [kilobytes] = re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def _on_lone_star(radius: float) -> Run:
    return functools.partial(fx.radius_search, tf.constant(clouds.lone_star()), radius)


def _peak_here(prepare: Callable[..., Run], *arguments: object) -> float:
    """How far one call raises the process's resident memory, results included."""
    run = prepare(*arguments)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status_megabytes("VmRSS")
    _result = run()
    return _status_megabytes("VmHWM") - before


def _peak_megabytes(prepare: Callable[..., Run], *arguments: object) -> float:
    # With oneDNN, TensorFlow keeps freed memory in a pool, where reuse would not show.
    return worker(TF_ENABLE_ONEDNN_OPTS="0").call(_peak_here, prepare, *arguments)


def _time(name: str) -> list[str]:
    return pairs.times(*(_on_uniform(name, size) for size in SIZES))


def _memory(name: str) -> list[str]:
    return pairs.cells("MB", *(_peak_megabytes(_on_uniform, name, size) for size in SIZES))


def _memory_by_edges() -> list[str]:
    radii = clouds.LONE_STAR_RADIUS, 3 * clouds.LONE_STAR_RADIUS
    return pairs.cells("MB", *(_peak_megabytes(_on_lone_star, radius) for radius in radii))


def _convolution_scratch() -> list[str]:
    cells = []
    for size in (250_000, 2_500_000):
        results = size * (64 + 1) * 4 / 1e6  # the output and each row's count of terms
        cells.append(f"{_peak_megabytes(_on_uniform, 'Convolution', size) - results:.1f} MB")
    return [*cells, ""]


def _rows() -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for name in _WORK:
        rows[f"{name}, time: 1M, 10M"] = functools.partial(_time, name)
        rows[f"{name}, peak memory: 1M, 10M"] = functools.partial(_memory, name)
    return rows | {
        "Radius search, peak memory: lone-star, 16M, 135M edges": _memory_by_edges,
        "Convolution, memory beyond its results: 250k, 2.5M": _convolution_scratch,
    }


GROWTH = Table(pairs.COLUMNS, _rows())
