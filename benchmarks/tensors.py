"""Running sums, one-hot codes and filter layouts, against TensorFlow's own ops."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks import clouds
from benchmarks.contests import Case, Contest
from benchmarks.timing import CORES, Run

_POOL = ThreadPoolExecutor(CORES)


def _write(shape: tuple[int, ...], source: np.ndarray | None = None) -> Run:
    """The floor: all cores copy `source` into a new float32 array, or else fill it."""

    def run() -> np.ndarray:
        array = np.empty(shape, np.float32)
        parts = np.array_split(array.reshape(-1), CORES)
        if source is None:
            list(_POOL.map(lambda part: part.view(np.uint8).fill(0), parts))
        else:
            list(_POOL.map(np.copyto, parts, np.array_split(source.reshape(-1), CORES)))
        return array

    return run


def _traced(function: Callable[..., tf.Tensor], x: np.ndarray) -> Run:
    return functools.partial(tf.function(function), tf.constant(x))


def _equal(ours: tf.Tensor, theirs: tf.Tensor) -> None:
    np.testing.assert_array_equal(ours, theirs, strict=True)


def cumsum(shape: tuple[int, ...], axis: int) -> Contest:
    # Whole numbers, which tf.cumsum adds exactly in float32.
    x = np.random.default_rng(0).integers(-8, 9, shape).astype(np.float32)
    return Contest(
        _traced(lambda x: fx.cumsum(x, axis), x),
        {"tf.cumsum": _traced(lambda x: tf.cumsum(x, axis), x)},
        _equal,
        _write(shape, x),
    )


def one_hot(count: int, depth: int, axis: int) -> Contest:
    labels = np.random.default_rng(0).integers(0, depth, count, np.int32)
    return Contest(
        _traced(lambda x: fx.one_hot(x, depth, axis=axis), labels),
        {"tf.one_hot": _traced(lambda x: tf.one_hot(x, depth, axis=axis), labels)},
        _equal,
        _write((count, depth)),
    )


def filter_encode(shape: tuple[int, ...], layout: str) -> Contest:
    x = clouds.normal(*shape)
    order = [layout.index(letter) for letter in "OHWI"]
    return Contest(
        _traced(lambda x: fx.filter_encode(x, layout), x),
        {"tf.transpose": _traced(lambda x: tf.transpose(x, order), x)},
        _equal,
        _write(shape, x),
    )


CASES = [
    Case("Cumsum, 2²⁴ values", lambda: cumsum((2**24,), 0)),
    Case("Cumsum, 4,096×4,096, axis 0", lambda: cumsum((4096, 4096), 0)),
    Case("Cumsum, 4,096×4,096, axis 1", lambda: cumsum((4096, 4096), 1)),
    Case("One-hot, 1M labels, depth 20", lambda: one_hot(10**6, 20, -1)),
    Case("One-hot, 1M labels, depth 20, classes first", lambda: one_hot(10**6, 20, 0)),
    Case("Filter encode, 3×3×512×512 HWIO", lambda: filter_encode((3, 3, 512, 512), "HWIO")),
    Case("Filter encode, 512×512×3×3 OIHW", lambda: filter_encode((512, 512, 3, 3), "OIHW")),
]
