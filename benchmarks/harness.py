"""Checks that contenders agree, times them, and prints Markdown rows."""

import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

Run = Callable[[], Any]

HEADER = (
    "| Work | Ours, ms | Fastest alternative | Its time, ms | Speed-up | Lower bound, ms |\n"
    "|---|--:|---|--:|--:|--:|"
)
ROUNDS = 3
SECONDS_PER_ROUND = 0.4


def assert_close(ours: Any, theirs: Any) -> None:
    """Float32 sums in another order differ by a small part of the largest value."""
    for mine, other in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        mine, other = np.asarray(mine), np.asarray(other)
        error = np.abs(mine - other).max() / np.abs(other).max()
        if mine.shape != other.shape or not error < 1e-4:
            raise AssertionError(f"shapes {mine.shape} and {other.shape}, relative error {error}")


@dataclass
class Contest:
    ours: Run
    peers: Mapping[str, Run]
    check: Callable[[Any, Any], None] = assert_close
    floor: Run | None = None


@dataclass
class Case:
    name: str
    prepare: Callable[[], Contest]
    _: KW_ONLY
    also_avx2: bool = False  # repeats the case with AVX2 forced, where the CPU has AVX-512
    environment: Mapping[str, str] = field(default_factory=dict)


def median_seconds(runs: Mapping[str, Run]) -> dict[str, float]:
    """Takes turns, so that a slow spell of the machine falls on every contender."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(0.05)  # lets the last contender's threads stop spinning
            deadline = time.perf_counter() + SECONDS_PER_ROUND
            while (start := time.perf_counter()) < deadline:
                run()
                samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def measure(case: Case) -> str:
    with mock.patch.dict(os.environ, case.environment):
        contest = case.prepare()
        expected = contest.ours()
        for name, peer in contest.peers.items():
            with _blaming(f"{case.name}: {name} disagrees with us"):
                contest.check(expected, peer())
        del expected
        floor = {"floor": contest.floor} if contest.floor else {}
        seconds = median_seconds({"ours": contest.ours, **contest.peers, **floor})
    fastest = min(contest.peers, key=seconds.__getitem__)
    ratio = seconds[fastest] / seconds["ours"]
    cells = [
        case.name,
        f"{1e3 * seconds['ours']:.1f}",
        fastest,
        f"{1e3 * seconds[fastest]:.1f}",
        f"{ratio:.1f}×",
        f"{1e3 * seconds['floor']:.1f}" if floor else "",
    ]
    return f"| {' | '.join(cells)} |"


@contextlib.contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise SystemExit(f"{culprit}: {error}") from error


def with_and_without_xla(function: Callable[..., Any], *inputs: tf.Tensor) -> dict[str, Run]:
    plain, jitted = tf.function(function), tf.function(function, jit_compile=True)
    return {"TensorFlow": lambda: plain(*inputs), "TensorFlow, XLA": lambda: jitted(*inputs)}
