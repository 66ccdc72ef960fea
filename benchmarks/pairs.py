"""The same work under two conditions: awkward clouds, ragged lists, types and cores."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds, neighborhoods
from benchmarks.tables import Row, Table
from benchmarks.timing import Run, Timer, median_seconds, warm_timer
from benchmarks.workers import worker

COLUMNS = ["Measure", "First", "Second", "Second ÷ first"]


def cells(unit: str, first: float, second: float) -> list[str]:
    return [f"{first:.1f} {unit}", f"{second:.1f} {unit}", f"{second / first:.2f}×"]


def _timed(timers: list[Timer]) -> list[str]:
    return cells("ms", *(1e3 * seconds for seconds in median_seconds(timers)))


def times(*runs: Run) -> list[str]:
    return _timed(list(map(warm_timer, runs)))


def _searches(*inputs: np.ndarray) -> list[str]:
    return times(*(functools.partial(fx.knn, tf.constant(points), 16) for points in inputs))


def _distinct_and_equal(*shape: int) -> list[str]:
    return _searches(clouds.uniform(*shape), np.ones(shape, np.float32))


AWKWARD = Table(
    COLUMNS,
    {
        "kNN, time: 200k distinct, 200k equal": lambda: _distinct_and_equal(200_000, 3),
        "kNN in 32-D, time: 20k distinct, 20k equal": lambda: _distinct_and_equal(20_000, 32),
        "kNN, time: room scan jittered, as it is": lambda: _searches(
            clouds.room() + 1e-3 * clouds.normal(*clouds.room().shape), clouds.room()
        ),
        "kNN, time: stereo scan without, with its non-finite points": lambda: _searches(
            clouds.stereo()[np.isfinite(clouds.stereo()).all(axis=1)], clouds.stereo()
        ),
    },
)


def _dense_and_ragged(channels: int, gradients: bool) -> list[str]:
    return times(*neighborhoods.dense_and_ragged(channels, gradients))


RAGGED = Table(
    COLUMNS,
    {
        f"Convolution {work}, {channels}→{channels}, time: dense, ragged lists": functools.partial(
            _dense_and_ragged, channels, gradients
        )
        for channels in (16, 64)
        for work, gradients in (("forward", False), ("with gradients", True))
    },
)


def _farthest() -> Timer:
    points = tf.constant(clouds.lone_star())
    return warm_timer(lambda: fx.farthest_point_sample(points, len(points) // 4))


def _global_pool() -> Timer:
    features = tf.constant(clouds.normal(len(clouds.lone_star()), 64))
    return warm_timer(lambda: fx.global_pool(features))


def _on_cores(prepare: Callable[[], Timer]) -> Row:
    return lambda: _timed([worker(cores=cores).timer(prepare) for cores in (2, 1)])


def _bfloat16_instructions() -> str:
    flags = set(re.findall(r"\b(avx512_bf16|amx_bf16)\b", Path("/proc/cpuinfo").read_text()))
    return f"a CPU with {' and '.join(sorted(flags)) or 'no bfloat16 instructions'}"


HARDWARE = Table(
    COLUMNS,
    {
        "FPS of a quarter, lone-star: 2 cores, 1 core": _on_cores(_farthest),
        "Global max pool, 64 channels, lone-star: 2 cores, 1 core": _on_cores(_global_pool),
        f"Convolution forward, 64→64, lone-star, on {_bfloat16_instructions()}: "
        "bfloat16, float32": lambda: times(*neighborhoods.bfloat16_and_float32()),
    },
)
