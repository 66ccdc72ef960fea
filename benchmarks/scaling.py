"""How time and memory grow, and what awkward clouds cost. These have no peer."""

import ctypes
import functools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pypcd4
import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds
from benchmarks.harness import Run, median_seconds

HEADER = "| Measure | First | Second | Ratio | Target |\n|---|--:|--:|--:|--:|"


def _status_megabytes(key: str) -> float:
    [kilobytes] = re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def peak_megabytes(run: Run) -> float:
    """How far one call raises the process's resident memory, results included."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status_megabytes("VmRSS")
    _result = run()
    return _status_megabytes("VmHWM") - before


def _row(name: str, unit: str, first: float, second: float, target: str) -> str:
    return (
        f"| {name} | {first:.1f} {unit} | {second:.1f} {unit} | {second / first:.2f}× | {target} |"
    )


def _knn(points: np.ndarray) -> Run:
    return functools.partial(fx.knn, tf.constant(points), 16)


def _time_row(name: str, first: Run, second: Run, target: str) -> str:
    seconds = median_seconds({"first": first, "second": second})
    return _row(name, "ms", 1e3 * seconds["first"], 1e3 * seconds["second"], target)


def _convolution_scratch(size: int) -> float:
    positions = tf.constant(clouds.uniform(size, 3))
    inputs = tf.ones([size, 64]), positions, fx.knn(positions, 16).indices
    weights = tf.ones([3, 64, 64]), tf.ones([64, 64])
    results = size * (64 + 1) * 4 / 1e6  # the output and each row's count of terms
    return peak_megabytes(lambda: fx.flex_conv(*inputs, *weights)) - results


def _scan(name: str) -> np.ndarray:
    return pypcd4.PointCloud.from_path(clouds.DATA / "scans" / name).numpy(("x", "y", "z"))


def rows() -> Iterator[str]:
    small, large = _knn(clouds.uniform(10**6, 3)), _knn(clouds.uniform(10**7, 3))
    yield _time_row("kNN time: 1M, 10M uniform points", small, large, "≤ 13×")
    peaks = peak_megabytes(small), peak_megabytes(large)
    yield _row("kNN peak memory: 1M, 10M", "MB", *peaks, "about 10×")
    scratch = [f"{_convolution_scratch(size):.1f} MB" for size in (250_000, 2_500_000)]
    yield f"| Convolution memory beyond its results: 250k, 2.5M | {' | '.join(scratch)} | | flat |"

    distinct = clouds.uniform(200_000, 3)
    equal = np.ones_like(distinct)
    yield _time_row("kNN time: 200k distinct, 200k equal", _knn(distinct), _knn(equal), "≤ 3×")
    room = _scan("room_scan1.pcd")
    jittered = room + 1e-3 * clouds.normal(*room.shape)
    name = "kNN time: room scan jittered, as it is (half duplicates)"
    yield _time_row(name, _knn(jittered), _knn(room), "≤ 3×")
    stereo = _scan("table_scene_mug_stereo_textured.pcd")
    finite = stereo[np.isfinite(stereo).all(axis=1)]
    name = "kNN time: stereo scan without, with its non-finite points"
    yield _time_row(name, _knn(finite), _knn(stereo), "about 1×")
