"""How time and memory grow, and what awkward clouds cost. These have no peer."""

import ctypes
import functools
import multiprocessing
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds, neighborhoods
from benchmarks.harness import Run, median_seconds

HEADER = "| Measure | First | Second | Second ÷ first |\n|---|--:|--:|--:|"
SIZES = 10**6, 10**7


def _knn(points: np.ndarray) -> Run:
    return functools.partial(fx.knn, tf.constant(points), 16)


def _interpolation(points: tf.Tensor) -> Run:
    coarse = points[: len(points) // 4]
    return functools.partial(fx.knn_interpolate, tf.ones([len(coarse), 64]), coarse, points)


def _convolution(points: tf.Tensor) -> Run:
    inputs = tf.ones([len(points), 64]), points, fx.knn(points, 16).indices
    return functools.partial(fx.flex_conv, *inputs, tf.ones([3, 64, 64]), tf.ones([64, 64]))


_WORK: dict[str, Callable[[tf.Tensor], Run]] = {
    "kNN": _knn,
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


def _peak_megabytes(prepare: Callable[..., Run], *arguments: object) -> float:
    """How far one call raises the process's resident memory, results included."""
    run = prepare(*arguments)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status_megabytes("VmRSS")
    _result = run()
    return _status_megabytes("VmHWM") - before


def _row(name: str, unit: str, first: float, second: float) -> str:
    return f"| {name} | {first:.1f} {unit} | {second:.1f} {unit} | {second / first:.2f}× |"


def _time_row(name: str, first: Run, second: Run) -> str:
    seconds = median_seconds({"first": first, "second": second})
    return _row(name, "ms", 1e3 * seconds["first"], 1e3 * seconds["second"])


def _growth_rows(wanted: Callable[[str], object]) -> Iterator[str]:
    # With oneDNN, TensorFlow keeps freed memory in a pool, where reuse would not show.
    with (
        mock.patch.dict(os.environ, TF_ENABLE_ONEDNN_OPTS="0"),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        for name in filter(wanted, _WORK):
            small, large = (_on_uniform(name, size) for size in SIZES)
            yield _time_row(f"{name}, time: 1M, 10M", small, large)
            first, second = process.map(_peak_megabytes, [_on_uniform] * 2, [name] * 2, SIZES)
            yield _row(f"{name}, peak memory: 1M, 10M", "MB", first, second)
        if wanted("Radius search"):
            radii = clouds.LONE_STAR_RADIUS, 3 * clouds.LONE_STAR_RADIUS
            edges = [int(tf.size(_on_lone_star(radius)().indices)) / 1e6 for radius in radii]
            first, second = process.map(_peak_megabytes, [_on_lone_star] * 2, radii)
            name = f"Radius search, peak memory: lone-star, {edges[0]:.0f}M, {edges[1]:.0f}M edges"
            yield _row(name, "MB", first, second)
        if wanted("Convolution"):
            cells = []
            for size in (250_000, 2_500_000):
                results = size * (64 + 1) * 4 / 1e6  # the output and each row's count of terms
                peak = process.submit(_peak_megabytes, _on_uniform, "Convolution", size).result()
                cells.append(f"{peak - results:.1f} MB")
            name = "Convolution, memory beyond its results: 250k, 2.5M"
            yield f"| {name} | {' | '.join(cells)} | |"


def _awkward_rows() -> Iterator[str]:
    distinct = clouds.uniform(200_000, 3)
    equal = np.ones_like(distinct)
    yield _time_row("kNN, time: 200k distinct, 200k equal", _knn(distinct), _knn(equal))
    jittered = clouds.room() + 1e-3 * clouds.normal(*clouds.room().shape)
    name = "kNN, time: room scan jittered, as it is"
    yield _time_row(name, _knn(jittered), _knn(clouds.room()))
    finite = clouds.stereo()[np.isfinite(clouds.stereo()).all(axis=1)]
    name = "kNN, time: stereo scan without, with its non-finite points"
    yield _time_row(name, _knn(finite), _knn(clouds.stereo()))


def _ragged_rows() -> Iterator[str]:
    for channels in (16, 64):
        for work, gradients in ("forward", False), ("with gradients", True):
            name = f"Convolution {work}, {channels}→{channels}, time: dense, ragged lists"
            yield _time_row(name, *neighborhoods.dense_and_ragged(channels, gradients))


def rows(pattern: re.Pattern[str]) -> Iterator[str]:
    """The rows whose work, after the word "scaling: ", matches."""
    yield from _growth_rows(lambda name: pattern.search(f"scaling: {name}"))
    if pattern.search("scaling: kNN"):
        yield from _awkward_rows()
    if pattern.search("scaling: Ragged convolution"):
        yield from _ragged_rows()
