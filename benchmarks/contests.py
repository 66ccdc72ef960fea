"""Checks that other libraries agree with us, and finds the fastest of them."""

import dataclasses
import functools
import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import tensorflow as tf

import tf_flexops as fx
from benchmarks.tables import Table, milliseconds
from benchmarks.timing import ROUNDS, Run, take_turn

COLUMNS = ["Work", "Ours, ms", "Fastest alternative", "Its time, ms", "Speed-up"]
_FAR_BEHIND = 1.5  # times the fastest peer, which is more than a shared machine's noise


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


class Result(NamedTuple):
    """Median seconds, of us, of the fastest peer and of the floor."""

    ours: float
    peer: str
    theirs: float
    floor: float | None

    def cells(self) -> list[str]:
        speed_up = f"{self.theirs / self.ours:.1f}×"
        return [milliseconds(self.ours), self.peer, milliseconds(self.theirs), speed_up]


def measure(case: Case, rounds: int = ROUNDS) -> Result:
    """Takes turns, so that a slow spell of the machine falls on every contender."""
    with mock.patch.dict(os.environ, case.environment):
        contest = case.prepare()
        peers = _first_round(case.name, contest)
        runs = {"ours": contest.ours} | ({"floor": contest.floor} if contest.floor else {})
        samples = {name: take_turn(run)[0] for name, run in runs.items()} | peers
        runs |= {name: contest.peers[name] for name in peers}
        for _ in range(rounds - 1):
            for name, run in runs.items():
                samples[name] += take_turn(run)[0]
    seconds = {name: statistics.median(times) for name, times in samples.items()}
    fastest = min(peers, key=seconds.__getitem__)
    return Result(seconds["ours"], fastest, seconds[fastest], seconds.get("floor"))


def _first_round(work: str, contest: Contest) -> dict[str, list[float]]:
    """Returns the times of the two fastest peers, or of one if it is far ahead, and checks them."""
    leaders: list[tuple[list[float], Any, str]] = []
    for name, peer in contest.peers.items():
        leaders.append((*take_turn(peer), name))
        leaders = sorted(leaders, key=lambda leader: min(leader[0]))[:2]
    if min(leaders[-1][0]) > _FAR_BEHIND * min(leaders[0][0]):
        leaders.pop()
    expected = contest.ours()
    for _, result, name in leaders:
        try:
            contest.check(expected, result)
        except AssertionError as error:
            # Not SystemExit, which can lose its message and status on the way from a worker.
            raise RuntimeError(f"{work}: {name} disagrees with us: {error}") from error
    return {name: seconds for seconds, _, name in leaders}


def with_avx2(cases: Sequence[Case]) -> list[Case]:
    """Adds the cases that are to be repeated with AVX2, if that is not what they ran with."""
    forced = {"FLEXOPS_SIMD": "avx2"}
    return list(cases) + [
        dataclasses.replace(case, name=f"{case.name}, AVX2 forced", environment=forced)
        for case in cases
        if case.also_avx2 and fx.simd_level() == "avx512"
    ]


def table(cases: Sequence[Case], *, floors: bool = False) -> Table:
    def row(case: Case) -> list[str]:
        result = measure(case)
        return result.cells() + ([] if result.floor is None else [milliseconds(result.floor)])

    rows = {case.name: functools.partial(row, case) for case in with_avx2(cases)}
    return Table(COLUMNS + ["Lower bound, ms"] * floors, rows)


def with_and_without_xla(
    function: Callable[..., Any], *inputs: tf.Tensor, xla: bool = True
) -> dict[str, Run]:
    """Each has been called once, so that compiling cannot put it out of the first round."""
    peers = {"TensorFlow": functools.partial(tf.function(function), *inputs)}
    if xla:
        jitted = tf.function(function, jit_compile=True)
        peers["TensorFlow, XLA"] = functools.partial(jitted, *inputs)
    for peer in peers.values():
        peer()
    return dict(peers)
